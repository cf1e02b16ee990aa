import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from venire.core import SetupError
from venire.judges import Record, ToolCall, Turn
from venire.sources import Reader, Skipped, Unreadable, read_records, scratch
from venire.transports import JUDGE_MARK

QA = {"prompt": "q", "response": "a"}
MOMENT = datetime(2026, 1, 25, 9, 30, tzinfo=UTC)


def test_every_key_of_a_venire_record_is_read(one):
    row = QA | {
        "id": 7,
        "reference": ["a", "b"],
        "context": ["one", "two"],
        "tool_calls": [{"name": "f", "arguments": '{"x": 1}'}],
        "state": {"done": True},
        "model": "m",
        "ts": "2026-01-25T09:30:00",
        "case": 3,
        "tags": {"team": "x", "tier": 1},
        "output": "ignored",
    }
    assert one(row) == Record(
        "7",
        "q",
        "a",
        tool_calls=(ToolCall("f", {"x": 1}),),
        reference=["a", "b"],
        context="one\n\ntwo",
        state={"done": True},
        model="m",
        ts=MOMENT,
        case="3",
        tags=("team:x", "tier:1"),
    )


def test_the_usual_names_are_understood(one):
    record = one({"Request ID": "1", " Question ": "q", "modelOutput": "a", "EXPECTED": "r"})
    assert record == Record("1", "q", "a", reference="r")


def test_a_pair_has_two_responses(one):
    record = one({"prompt": "q", "response_a": "x", "response_b": "y"})
    assert (record.response, record.response_a, record.response_b) == (None, "x", "y")


@pytest.mark.parametrize(
    ("more", "response"), [({"response": ""}, ""), ({"response": None}, None), ({}, None)]
)
def test_an_empty_response_differs_from_a_missing_one(read, more, response):
    assert read([{"id": 1, "prompt": "q"} | more])[0].response == response


@pytest.mark.parametrize(
    "text",
    [
        "東京です & a < b",
        '{"role": "assistant",  "content": "x"}',
        '{"choices": ["a", "b"]}',
        '"quoted"',
        "[1] a citation",
        " data:image/png;base64, is how such a URL starts\n",
    ],
)
def test_a_response_is_kept_character_for_character(one, text):
    record = one({"prompt": "q", "response": text})
    assert (record.response, record.has_media) == (text, False)


@pytest.mark.parametrize("name", ["log.jsonl", "log.json"])
def test_half_an_emoji_and_nan_leave_a_record_readable(read, name):
    row = r'{"id": 1, "prompt": "q", "response": "cut \ud83d", "x": NaN, "state": [Infinity]}'
    [record] = read(row if name.endswith("l") else f"[\n{row}\n]", name)
    assert (record.response, record.state) == ("cut \ufffd", [None])


def test_python_objects_are_made_valid_too(one):
    record = one({"prompt": "\ud83d", "response": "a", "ts": MOMENT, "tags": ("x",)})
    assert (record.prompt, record.ts, record.tags) == ("\ufffd", MOMENT, ("x",))


@pytest.mark.parametrize("value", [12, 12.0, "12", " 12 ", "12.0"])
def test_numeric_ids_equal_their_text(one, value):
    assert one(QA | {"id": value}).id == "12"


def test_names_are_short_free_of_nul_and_still_distinct(one):
    a, b = (one(QA | {"id": "x" * 999 + end, "model": "m\0", "tags": ["\0" * 999]}) for end in "ab")
    assert a.id != b.id
    assert all(len(name) <= 256 and "\0" not in name for name in (a.id, a.model, *a.tags))


@pytest.mark.parametrize("tags", [["a", "b"], "a, b", "a;b", "[a, b]", '["a","b"]', "['a', 'b']"])
def test_tags_come_from_a_list_or_a_cell(one, tags):
    assert one(QA | {"tags": tags}).tags == ("a", "b")


@pytest.mark.parametrize(
    "ts",
    [
        *(int(MOMENT.timestamp()) * scale for scale in (1, 10**3, 10**6, 10**9)),
        MOMENT.timestamp(),
        str(int(MOMENT.timestamp())),
        "2026-01-25T10:30:00+01:00",
        "2026-01-25 09:30:00 UTC",
        "2026/01/25 09:30",
        "25.01.2026 09:30",
        "1/25/2026 9:30 AM",
        "Sun Jan 25 2026 11:30:00 GMT+0200 (Eastern European Standard Time)",
        "20260125093000",
        "46047.3958333",
    ],
)
def test_spellings_of_a_time_agree(one, ts):
    moment = one(QA | {"ts": ts}).ts
    assert moment == MOMENT
    assert moment.tzinfo is UTC


@pytest.mark.parametrize(
    "form", ["%d.%m.%Y %H:%M:%S.%f", "%b %d %Y %I:%M:%S.%f %p", "%H:%M:%S.%f %Y/%m/%d +00:00"]
)
def test_times_within_one_hour_stay_apart(read, form):
    moments = [MOMENT + timedelta(seconds=377.100_001 * n) for n in range(250)]
    assert [it.ts for it in read([QA | {"ts": it.strftime(form)} for it in moments])] == moments


@pytest.mark.parametrize("ts", ["09:30", "March 2026", "2026-01-25 09:30 CST", 12, "soon"])
def test_a_time_is_not_guessed(one, ts):
    assert "--map ts=" in one(QA | {"ts": ts}).why
    assert one(QA | {"ts": ts}, ts="").ts is None


def test_an_ambiguous_date_is_settled_by_the_file_or_the_user(read):
    rows = [QA | {"ts": "01/02/2026"}]
    with pytest.raises(SetupError, match=r"log.jsonl:1: the date 01/02/2026 .* --map dates=dmy"):
        read(rows)
    assert read(rows, dates="mdy")[0].ts.month == 1
    assert read([*rows, QA | {"ts": "25/02/2026"}])[0].ts.month == 2


def test_derived_ids_survive_shuffling_and_spilling_to_disk(read, monkeypatch):
    rows = [{"prompt": f"q{n % 20}", "response": "a", "model": f"m{n % 3}"} for n in range(200)]
    before = read(rows)
    random.Random(1).shuffle(rows)
    monkeypatch.setattr(scratch, "_IN_MEMORY", 7)
    assert len({record.id for record in before}) == 200
    assert set(read(rows)) == set(before)


def test_occurrences_are_counted_within_one_batch():
    reader = Reader()
    ids = [[record.id for record in reader.read({"requests": [QA, QA]}, "")] for _ in range(2)]
    assert ids[0] == ids[1]
    assert ids[0][0] != ids[0][1]


def test_bad_lines_at_the_top_cost_only_themselves_and_shapes_may_mix(read):
    chat = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "b"}]
    top = 'starting up\n{"level": "info"}\n{"prompt": "SECRET\n'
    *bad, plain, chatted = read(f"{top}{json.dumps(QA)}\n{json.dumps(chat)}\n", "app.log")
    assert [item.place.rpartition(":")[2] for item in bad] == ["1", "2", "3"]
    assert all(isinstance(item, Unreadable) and "SECRET" not in item.why for item in bad)
    assert (plain.response, chatted.response) == ("a", "b")


def test_an_unknown_shape_in_any_file_stops_the_call_itself(write):
    paths = [write([QA]), write([{"prompt": "q", "Story": "s"}], "b.jsonl")]
    with pytest.raises(SetupError, match=r"b.jsonl: .*'prompt', 'Story'.* --map response=KEY"):
        read_records(paths)


def test_an_ambiguous_shape_is_refused_until_mapped(read):
    rows = [{"question": "q", "output": "x", "answer": "y"}]
    with pytest.raises(SetupError, match=r"'output', 'answer' could each be the response"):
        read(rows)
    assert read(rows, response="answer")[0].response == "y"
    assert read(rows, reference="answer")[0].response == "x"


def test_a_map_follows_lists_dotted_keys_and_json_in_strings(read):
    rows = [{"a": {"b.c": [{"d": "q"}]}, "out": '{"texts": ["x", "y"]}'}]
    [record] = read(rows, prompt="a.b.c[0].d", response="out.texts.-1")
    assert (record.prompt, record.response) == ("q", "y")


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ({"promt": "x"}, "no field of a record: 'promt'"),
        ({"model": "nope"}, "model=nope matches nothing"),
        ({"dates": "ymd"}, "dmy"),
    ],
)
def test_a_bad_map_is_refused(read, paths, message):
    with pytest.raises(SetupError, match=message):
        read([QA], **paths)


def test_only_a_marked_system_text_is_a_judge_call(one):
    marked = f"{JUDGE_MARK} Decide."
    chat = [{"role": "user", "content": marked}, {"role": "assistant", "content": "a"}]
    assert one({"messages": chat}).turns == (Turn("user", marked),)
    for row in (
        {"messages": [{"role": "system", "content": marked}, *chat]},
        {"request": {"system": [{"type": "text", "text": marked}], "messages": chat[:1]}},
    ):
        assert one(row) == Skipped("judge_call")
