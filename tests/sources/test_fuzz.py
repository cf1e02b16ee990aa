"""Whatever comes in, only items or a SetupError come out, and every record can be stored."""

import gzip
import io
import json
import re
import runpy
import zipfile
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from pathlib import Path

import agent_spans
import msgspec
import pyarrow as pa
import pytest
from fuzzing import ODD_TEXTS, Damage, damaged_bytes, damaged_text, fuzz, in_bounded_time
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from pyarrow import parquet

from venire.core import SetupError
from venire.judges import Record
from venire.judges.account import account
from venire.sources import (
    MAX_DEPTH,
    CutOff,
    Reader,
    TooLarge,
    parse_json,
    read_records,
    read_rows,
)
from venire.sources.assembly import assemble
from venire.sources.dates import Dates

UNITS = ("call", "trace", "session")

messages, traces, streams, exports, decoding = (
    runpy.run_path(str(Path(__file__).with_name(f"test_{name}.py")))
    for name in ("messages", "traces", "streams", "exports", "decoding")
)
CHAT = {"messages": [messages["USER"]], "response": messages["COMPLETION"]}
SEEDS = [
    *({"request": asked, "response": answer} for asked, answer in messages["EXCHANGES"].values()),
    *(traces["export"](traces["span"](1, each)) for each in traces["CONVENTIONS"].values()),
    traces["logs"](*traces["MESSAGE_EVENTS"]),
    [messages["asked"]("1"), messages["answered"]("1")],
    *({"prompt": "q", "response": events} for events in streams["STREAMS"].values()),
    {
        "prompt": "q",
        "response": "a",
        "history": [["q", "a"]],
        "tools": [{"name": "f"}],
        "error": "",
    },
    traces["export"](traces["span"](1, traces["openinference"](traces["LONG"][:3], "a", "b"))),
    CHAT | {"call_type": "completion", "startTime": 1769333400, "request_tags": ["t"]},
    {"trace": {"id": "t"}, "observations": [{"id": 1, "type": "GENERATION", "input": CHAT}]},
    {"traceID": "1", "spans": [{"spanID": "1", "tags": [{"key": "gen_ai.prompt", "value": "q"}]}]},
    {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]},
    dict.fromkeys(("id", "prompt", "response", "tags", "state", "tool_calls", "reference"), "x"),
    {"prompt": "q", "response_a": "a", "response_b": CHAT["response"], "ts": "25/1/2026 9:30"},
    *exports["EXPORTS"].values(),
    *({"prompt": "q", "response": wrapped} for wrapped in decoding["WRAPPED"].values()),
    agent_spans.export(agent_spans.run("a", "s", found="A page") + agent_spans.run("b", "s", at=9)),
    agent_spans.export(agent_spans.run("a", answers=False)),
    [CHAT | {"session_id": "s", "trace_id": f"t{n}", "metadata": {"a": {"b": n}}} for n in (1, 2)],
]
DAMAGE = Damage(SEEDS)


def check(items):
    items = list(items)
    for item in items:
        if isinstance(item, Record):
            assert 0 < len(item.id) <= 256
            assert "\0" not in "".join((item.id, item.model or "", *item.tags))
            assert item.ts is None or item.ts.tzinfo
            assert msgspec.json.decode(msgspec.json.encode(item), type=Record) == item
            assert item.content_hash()
            assert item.unit == "call" or item.refused or account(item)
        else:
            assert item.why.encode()
    return items


def sound(name):
    return {"id": name, "prompt": f"Is {name} sound?", "response": "Yes."}


@fuzz(5)
def test_a_damaged_document_costs_no_other_row(chance):
    document, units = DAMAGE.any(chance), chance.choice((None, UNITS))
    with in_bounded_time((document, units)):
        rows = [("1", sound("before")), ("2", document), ("3", sound("after"))]
        items = check(Reader(units=units).read_many(rows))
        calls = [it.id for it in items if isinstance(it, Record) and it.unit == "call"]
        assert calls.count("before") == calls.count("after") == 1


@fuzz(2)
def test_each_row_is_a_record_or_skipped_or_unreadable(chance):
    columns = "prompt", "response", "messages", "tool_calls", "tools", "context", "ts", "tags"
    rows = [
        sound(f"r{n}") | {key: DAMAGE.value(chance) for key in chance.sample(columns, 2)}
        for n in range(3)
    ]
    with in_bounded_time(rows):
        assert len(check(Reader().read_many(("here", row) for row in rows))) == len(rows)


ENVELOPES = [
    *(decoding[name] for name in ("BODY", "ANSWER")),
    *(decoding["WRAPPED"][name] for name in ("ollama", "bedrock", "completion", "http")),
    exports["gemini"]("A redwood.", finishReason="STOP"),
    {"type": "message", "role": "assistant", "content": [{"type": "text", "text": "A redwood."}]},
    {"object": "response", "output": [decoding["ANSWER"] | {"type": "message"}]},
]
SPELLINGS = [
    json.dumps,
    repr,
    lambda it: json.dumps(it, indent=2),
    lambda it: f" {json.dumps(it)}\n",
]


@fuzz(2)
def test_an_envelope_is_never_judged_as_text(chance):
    """However it is spelled and ordered, whatever it gains, and wherever it is logged."""
    fields = [*chance.choice(ENVELOPES).items(), ("x_gateway", DAMAGE.value(chance))]
    value = dict(chance.sample(fields, len(fields)))
    if is_text := chance.random() < 0.8:
        value = chance.choice(SPELLINGS)(value)
        value = json.dumps(value) if chance.random() < 0.2 else value
    text = value if is_text else json.dumps(value)
    attributes = {"input.value": "Tallest tree?", "output.value": text}
    places = [
        {"prompt": "Tallest tree?", "response": value},
        {"messages": [decoding["USER"]], "output": value},
        exports["phoenix_span"]("bb", "LLM", attributes, None),
        exports["run"]("call", "llm", {"messages": [decoding["USER"]]}, value, None),
    ]
    with in_bounded_time(document := chance.choice(places)):
        items = check(Reader(units=UNITS).read(document, "here"))
        assert items
        for it in items:
            if isinstance(it, Record) and not it.refused:
                assert it.unit != "call" or it.response == "A redwood."
                assert "x_gateway" not in str(it.steps)


@fuzz()
def test_odd_times(chance):
    text = "".join(chance.choices("0123456789-/.:+ TZJanPMUTCé²", k=chance.randrange(30)))
    times = "2026-05-06T07:08:09.5+02:00", "25/1/2026 9:30 PM", "Mon, 4 Jan 2027 19:00:00 GMT"
    number = chance.uniform(-10, 10) * 10 ** chance.randrange(25)
    ts = chance.choice((text, damaged_text(chance.choice(times), chance), number, int(number)))
    with in_bounded_time(ts):
        check(Reader().read({"prompt": "q", "response": "a", "ts": ts}, "here"))


def check_file(path):
    with suppress(SetupError):
        msgspec.json.encode(list(read_rows(path)))
    with suppress(SetupError):
        return check(read_records([path]))
    return None


TOKENS = [
    *(bytes([byte]) for byte in b'{}[]",:;\t\r\n\\ 1\0\xff'),
    *(b"prompt,response\n", b'{"prompt":"q","response":"a"}', b'"data"', b"\xef\xbb\xbf", b"NaN"),
]


@fuzz()
def test_odd_bytes(write, chance):
    data = b"".join(chance.choices([*TOKENS, chance.randbytes(3)], k=chance.randrange(30)))
    data = gzip.compress(data)[: 20 + len(data)] if chance.random() < 0.5 else data
    with in_bounded_time(data):
        check_file(write(data, chance.choice(["a.jsonl", "a.json", "a.csv", "a"])))


@fuzz()
def test_a_damaged_export_however_it_is_saved(write, chance):
    rows = chance.choice(list(exports["EXPORTS"].values()))
    rows = [
        row | {key: DAMAGE.to(row[key], chance)} for row in rows for key in [chance.choice([*row])]
    ]
    content, name = chance.choice(list(exports["SAVED"].values()))(rows)
    with in_bounded_time(content):
        data = content.encode(errors="surrogatepass") if isinstance(content, str) else content
        check_file(write(data, name))


COLUMNS = [
    *([it, None] for it in (b"\xff", date.min, date.max, datetime.max.replace(tzinfo=UTC))),
    *([it, None] for it in (timedelta(-9), Decimal("1e-30"), 2.0**63, float("nan"), True, [[]])),
    *(pa.array([2**63 - 1, -(2**63)], it) for it in (pa.timestamp("s"), pa.duration("s"))),
    *(pa.array([2**31 - 1, -1], it) for it in (pa.date32(), pa.time32("s"))),
    *(pa.array([[(1, "a")], None], pa.map_(pa.int8(), pa.string())), pa.nulls(2)),
    *(
        pa.array([[1.5], None], it)
        for it in (pa.list_(pa.float16(), 1), pa.list_view(pa.float32()))
    ),
    pa.array([bytes(16), None], pa.uuid()),
    pa.array(['{"a": 1}', "{"], pa.json_()),
    pa.array(["a", None]).dictionary_encode(),
    pa.array([None, None], pa.string()).dictionary_encode(),
    pa.array([[decoding["USER"]], [{"role": None}]]),
    pa.array([(1, 2, 3), None], pa.month_day_nano_interval()),
    pa.RunEndEncodedArray.from_arrays([2], [b"\xff"]),
    pa.UnionArray.from_sparse(
        pa.array([0, 1], pa.int8()), [pa.array([1, 2]), pa.array(["a", "b"])]
    ),
]
NOTES = Damage(
    [
        {"pandas": {"index_columns": [{"name": "id", "start": 0, "stop": 2, "step": 1}]}},
        {"huggingface": {"info": {"features": {"tags": {"_type": "ClassLabel", "names": ["a"]}}}}},
    ]
)


def saved_table(table, suffix):
    file = io.BytesIO()
    writers = {"parquet": parquet.ParquetWriter, "feather": pa.ipc.new_file}
    with writers.get(suffix, pa.ipc.new_stream)(file, table.schema) as writer:
        writer.write_table(table)
    return file.getvalue()


@fuzz(2)
def test_odd_columns_lose_no_row_and_damaged_bytes_are_named(write, chance):
    names = chance.sample(["id", "ts", "tags", "context", "messages", "metadata", "response"], 2)
    columns = {"prompt": ["p", "q"], "response": ["r", "s"]}
    columns |= {name: chance.choice(COLUMNS) for name in names}
    notes = {k: json.dumps(NOTES.to(v, chance)) for k, v in chance.choice(NOTES.samples).items()}
    suffix = chance.choice(("parquet", "feather", "arrow"))
    table = pa.table(columns, metadata=notes)
    try:
        data = saved_table(table, suffix)
    except pa.ArrowException:  # Parquet lacks some types
        data = saved_table(table, suffix := "feather")
    with in_bounded_time((table.schema, notes, suffix)):
        items = check_file(write(data, f"a.{suffix}"))
        assert items is None or len(items) == 2 or isinstance(items[-1], CutOff)
    with in_bounded_time(data := damaged_bytes(data, chance)):
        check_file(write(data, f"a.{suffix}"))


@cache
def workbook_parts():
    book, file = Workbook(), io.BytesIO()
    book.active.append(["id", "prompt", "response", "ts", "tags"])
    book.active.append([1, "Tallest tree?", "=A2", date(2026, 5, 6), True])
    book.active.append([2.5, None, "a_x000D_b", timedelta(1), "#N/A"])
    book.active.merge_cells("B2:B3")
    book.calculation.fullCalcOnLoad = False
    book.save(file)
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


XML_VALUES = [*ODD_TEXTS, *"sbden", "0", "1", "99", "1e20", "A0", "XFD9", "B2:B1048576", "rId9"]


@fuzz(0.5)
def test_a_damaged_workbook(write, chance):
    parts, file = dict(workbook_parts()), io.BytesIO()
    name = chance.choice([*parts, *["xl/worksheets/sheet1.xml"] * 9])
    at = chance.choice(list(re.finditer(r'(?<==")[^"]*|(?<=>)[^<]+|<[^<>]*/>', parts[name])))
    parts[name] = (
        at.string[: at.start()] + (new := chance.choice(XML_VALUES)) + at.string[at.end() :]
    )
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for part, text in parts.items():
            archive.writestr(zipfile.ZipInfo(part), text.encode(errors="surrogatepass"))
    data = file.getvalue() if chance.random() < 0.7 else damaged_bytes(file.getvalue(), chance)
    with in_bounded_time((name, at.string[at.start() - 30 : at.end()], new)):
        check_file(write(data, "a.xlsx"))


TEXTS = st.sampled_from(
    [
        *("", "Hello", '"Quoted"', "[1]", '{"a": 1}', '{"role": "assistant", "content": "Hi"}'),
        *('{"choices": [{"message": {"content": "Hi"}}]}', f"data:image/png;base64,{'A' * 40}"),
        *("a\n</think>\nb", "[REDACTED]", "a... [truncated]", "content='a' additional_kwargs={}"),
        '{"error": {"message": "No", "code": 1}}',
    ]
)


@given(TEXTS, TEXTS, st.dictionaries(st.sampled_from(["reference", "context"]), TEXTS | st.none()))
def test_the_short_way_gives_the_same_record_as_the_long_one(prompt, response, more):
    fields = {"prompt": prompt, "response": response, **more}
    assert assemble(fields, Dates()) == assemble(fields | {"state": None}, Dates())


@pytest.mark.parametrize(("opener", "closer"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_the_limit_on_nesting_is_exact(opener, closer):
    def nested(depth):
        return b"[[]," + opener * (depth - 1) + b"1" + closer * (depth - 1) + b"]"

    assert parse_json(nested(MAX_DEPTH))
    with pytest.raises(TooLarge):
        parse_json(nested(MAX_DEPTH + 1))
