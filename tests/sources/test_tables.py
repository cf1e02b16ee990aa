"""Parquet, Arrow and workbooks, as the usual libraries write them."""

import gzip
import io
import json
import uuid
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from venire.core import SetupError
from venire.judges import Record
from venire.sources import MAX_RECORD_BYTES, CutOff, Unreadable, read_records, read_rows
from venire.sources.formats.arrow import values_of
from venire.sources.raw_rows import RawRows

ROWS = [
    {
        "prompt": f"Frage {n}: 東京?\nZweite Zeile",
        "response": ["Yes.", "=SUM(A1:A3)", "42", '{"a": 1}', "#N/A"][n % 5],
        "model": "gpt-6-luna",
        "latency": 800 + n,
    }
    | ({"reference": "Yes."} if n % 3 else {})
    for n in range(12)
]
PAIR = {"prompt": ["p", "q"], "response": ["r", "s"]}


def records(*paths, **mapping):
    return list(read_records(paths, mapping))


def parquet(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def edit_xml(path, *changes):
    """Makes what Excel would have saved, which openpyxl cannot write."""
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            text = old.read(name).decode()
            for before, after in changes:
                text = text.replace(before, after)
            new.writestr(name, text)


@pytest.mark.parametrize("with_ids", [True, False])
def test_the_same_rows_are_the_same_records_and_the_same_input_in_any_format(write, with_ids):
    rows = [dict(row) for row in ROWS]
    for n, row in enumerate(rows if with_ids else ()):
        row |= {"id": n, "ts": f"2026-01-31T09:30:{n:02}Z"} if n != 4 else {}
    frame = pd.DataFrame(rows, columns=[*rows[1]])  # the ids become floats, and the gaps NaN
    lines = write(rows)
    frame.to_parquet(lines.with_suffix(".parquet"))
    frame.to_feather(lines.with_suffix(".arrow"))
    frame.to_excel(lines.with_suffix(".xlsx"), index=False)
    write(gzip.compress(lines.with_suffix(".parquet").read_bytes()), "log.gz")
    read = []
    for suffix in (".jsonl", ".parquet", ".arrow", ".xlsx", ".gz"):
        raw = RawRows()
        read.append((list(read_records([lines.with_suffix(suffix)], raw=raw)), raw.files()))
    assert [it.response for it in read[0][0]] == [row["response"] for row in ROWS]
    assert all(each == read[0] for each in read[1:])


def test_polars_categories_are_text(write, tmp_path):
    frame = pl.DataFrame(ROWS).with_columns(pl.col("model").cast(pl.Categorical))
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ipc(tmp_path / "a.arrow")
    assert records(tmp_path / "a.parquet") == records(tmp_path / "a.arrow") == records(write(ROWS))


def test_a_frame_of_phoenix_spans_gives_its_call(tmp_path):
    start = pd.Timestamp(NANOSECONDS, tz="UTC")
    common = {"context.trace_id": "cc", "start_time": start, "end_time": start}
    root = {"context.span_id": "aa", "span_kind": "AGENT", "attributes.input.value": "Size?"}
    call = {"context.span_id": "bb", "parent_id": "aa", "span_kind": "LLM"} | {
        "attributes.llm.token_count.total": 9,
        "attributes.llm.input_messages": [{"message.role": "user", "message.content": "Size?"}],
        "attributes.llm.output_messages": [
            {"message.role": "assistant", "message.content": "Big."}
        ],
    }
    frame = pd.DataFrame([common | root, common | call]).set_index("context.span_id", drop=False)
    frame.to_parquet(tmp_path / "spans.parquet")
    [record] = records(tmp_path / "spans.parquet")
    assert (record.id, record.prompt, record.response) == ("bb", "Size?", "Big.")
    assert (record.trace_id, record.ts) == ("cc", start.floor("us"))


def test_structs_lose_the_keys_that_only_other_rows_had(write, tmp_path):
    def chat(arguments):
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
        asks = {"role": "assistant", "tool_calls": [call]}
        result = {"role": "tool", "tool_call_id": "c", "content": "21"}
        answer = {"role": "assistant", "content": "Warm."}
        return {"messages": [{"role": "user", "content": "Weather?"}, asks, result, answer]}

    rows = [chat({"city": "Oslo"}), chat({"zip": 10115})]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    found = records(tmp_path / "a.parquet")
    assert found == records(write(rows))
    assert [it.response for it in found] == ["Warm."] * 2


NANOSECONDS = 1_769_851_800_123_456_789


@pytest.mark.parametrize(
    ("value", "kind", "expected"),
    [
        (NANOSECONDS, pa.timestamp("ns"), "2026-01-31T09:30:00.123456"),
        (NANOSECONDS, pa.timestamp("ns", "Asia/Tokyo"), "2026-01-31T09:30:00.123456Z"),
        (
            [{"at": NANOSECONDS}],
            pa.list_(pa.struct({"at": pa.timestamp("ns", "+02:00")})),
            [{"at": "2026-01-31T09:30:00.123456Z"}],
        ),
        (1_769_851_800, pa.timestamp("s", "UTC"), "2026-01-31T09:30:00Z"),
        (1_769_851_800_123, pa.timestamp("ms"), "2026-01-31T09:30:00.123"),
        ([{"a": "x"}], pa.list_(pa.struct({"a": pa.string()})), [{"a": "x"}]),
        ([{"a": 1}, {"a": None}], pa.list_(pa.struct({"a": pa.int8()})), [{"a": 1}, {}]),
        (date(2026, 1, 31), pa.date32(), "2026-01-31"),
        (1_500_000_001, pa.duration("ns"), 1.5),
        (float("nan"), pa.float64(), None),
        ([1.5, float("inf"), None], pa.list_(pa.float64()), [1.5, None, None]),
        (0.1, pa.float32(), 0.1),
        (Decimal("12.00"), pa.decimal128(38, 2), 12),
        (Decimal("0.25"), pa.decimal128(38, 2), 0.25),
        (Decimal("12345678901234567890.01"), pa.decimal128(38, 2), "12345678901234567890.01"),
        ("é".encode(), pa.binary(), "é"),
        (b"\x00\xff", pa.binary(2), "00ff"),
        (uuid.UUID(int=1).bytes, pa.uuid(), str(uuid.UUID(int=1))),
        ([(1, "a"), (2, None)], pa.map_(pa.int8(), pa.string()), {"1": "a", "2": None}),
        ([1, 2], pa.list_(pa.int8(), 2), [1, 2]),
        ("a", pa.dictionary(pa.int8(), pa.string()), "a"),
        ('{"a": 1}', pa.json_(), '{"a": 1}'),
    ],
)
def test_each_type_gives_its_json_value(value, kind, expected):
    column = pa.array([value, None], kind)
    assert json.dumps(values_of(column, "x")) == json.dumps([expected, None])
    assert values_of(pa.concat_arrays([column] * 2).slice(1), "x") == [None, expected, None]


def test_an_index_counts_only_if_it_has_a_name(tmp_path):
    path, unused = tmp_path / "a.parquet", []
    pd.DataFrame(PAIR, index=["x", "y"]).to_parquet(path)
    assert len(list(read_records([path], on_unused=unused.extend))) == 2
    assert unused == []
    pd.DataFrame(PAIR, index=pd.RangeIndex(10, 30, 10, name="id")).to_parquet(path)
    assert pq.read_schema(path).names == ["prompt", "response"]
    assert [it.id for it in records(path)] == ["10", "20"]


def test_a_bad_cell_costs_only_its_row_and_only_if_it_is_used(tmp_path):
    columns = {
        "id": [1.0, 2.0**60, 3.0, 4.0],
        "prompt": pa.array([b"p", b"p", b"\xe9", b"p"]).view(pa.string()),
        "response": [b"r", b"r", b"r", b"caf\xe9"],
        "image": [b"\x89PNG"] * 4,
    }
    good, rounded, latin, binary = records(parquet(tmp_path / "a.parquet", columns))
    assert good == Record("1", "p", "r")
    assert (rounded.place[-2:], "save ids as text" in rounded.why) == (":2", True)
    assert (latin.place[-2:], "UTF-8" in latin.why) == (":3", True)
    assert binary.refused[0] == "incomplete"


def test_only_the_row_past_the_limit_is_unreadable(tmp_path):
    answers = pa.array(["r", "r" * (MAX_RECORD_BYTES + 1)]).dictionary_encode()
    small, large = records(parquet(tmp_path / "a.parquet", PAIR | {"response": answers}))
    assert (small.response, "16 MiB" in large.why) == ("r", True)


def test_an_arrow_data_set_has_its_partition_keys_too(tmp_path):
    (folder := tmp_path / "model=a").mkdir()
    table = pa.table(PAIR)
    with pa.ipc.new_file(folder / "part-0.arrow", table.schema) as writer:
        writer.write(table)
    assert [it.model for it in records(tmp_path)] == ["a", "a"]


def test_partition_keys_are_columns_however_the_files_are_named(tmp_path, write):
    first = parquet(tmp_path / "t/model=a%2Fb/date=2026-01-31/part-0.snappy.parquet", PAIR)
    parquet(tmp_path / "t/model=__HIVE_DEFAULT_PARTITION__/date=2026-02-01/part-0.parquet", PAIR)
    parquet(tmp_path / "t/_temporary/0/part-1.parquet", PAIR)
    for name in ("_SUCCESS", "._SUCCESS.crc", "_common_metadata"):
        write(b"\0\1", f"t/{name}")
    found = records(tmp_path / "t")
    assert [(it.model, it.ts.month) for it in found] == [(None, 2)] * 2 + [("a/b", 1)] * 2
    for pattern in ("*", "**", "**/*", "**/*.parquet", "model=*/date=2026-0[12]-??"):
        assert records(f"{tmp_path}/t/{pattern}") == found
    assert records(first) == found[2:]
    with pytest.raises(SetupError, match="no file matches"):
        records(f"{tmp_path}/t/*.parquet")
    write("{}", "t/_delta_log/0.json")
    with pytest.raises(SetupError, match=r"Delta.*deleted"):
        records(tmp_path / "t")


def test_a_saved_hugging_face_data_set_gives_its_class_names(write, tmp_path):
    features = {"label": {"names": ["pass", "fail"], "_type": "ClassLabel"}}
    notes = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"id": ["a", "b", "c"], "label": [0, 1, -1]}, metadata=notes)
    for name in ("state.json", "dataset_info.json"):
        write("{}", f"set/{name}")
    with pa.ipc.new_stream(tmp_path / "set/data-00000-of-00001.arrow", table.schema) as stream:
        stream.write(table)
    assert [row["label"] for _, row in read_rows(tmp_path / "set")] == ["pass", "fail", None]


def test_a_cut_or_damaged_file_is_a_loss_of_unknown_size(write, tmp_path):
    options = {"row_group_size": 1, "write_page_checksum": True, "compression": None}
    whole = parquet(tmp_path / "a.parquet", PAIR | {"response": ["r", "sound"]}, **options)
    book = workbook(tmp_path / "a.xlsx", a=[["prompt", "response"], ["p", "r"]])
    for path in (whole, book):
        for size in (0, 2, 4, 100, -1):
            cut = write(path.read_bytes()[:size], f"cut{path.suffix}")
            assert [type(it) for it in records(cut, path)][:2] == [CutOff, Record]
    flipped = write(whole.read_bytes().replace(b"sound", b"wound"), "b.parquet")
    assert [type(it) for it in records(flipped)] == [Record, CutOff]


def test_a_wild_length_row_number_or_zip_version_is_damage(write, tmp_path, monkeypatch):
    monkeypatch.setattr("venire.sources.formats.workbooks._LAST_ROW", 100)
    book = workbook(tmp_path / "a.xlsx", a=[["prompt", "response"], ["p", "r"]])
    newer = bytearray(book.read_bytes())
    newer[newer.index(b"PK\x01\x02") + 6] = 255
    edit_xml(book, ('<row r="2"', '<row r="1e20"'))
    table = pa.table({"prompt": ["p" * 1000], "response": ["r"]})
    with pa.ipc.new_stream(stream := io.BytesIO(), table.schema) as writer:
        writer.write(table)
    size = pa.ipc.read_message(table.to_batches()[0].serialize()).body.size.to_bytes(8, "little")
    huge = stream.getvalue().replace(size, (2**62).to_bytes(8, "little"))
    for path in (book, write(bytes(newer), "b.xlsx"), write(huge, "a.arrow")):
        assert [type(it) for it in records(path)] == [CutOff]


def test_a_writers_notes_that_do_not_fit_the_columns_are_ignored(tmp_path):
    classes = {"_type": "ClassLabel", "names": ["a"]}
    features = {"tags": classes, "response": json.dumps(classes)}
    index = {"name": "id", "start": 0, "stop": 10**30, "step": 1}
    notes = {"huggingface": {"info": {"features": features}}, "pandas": {"index_columns": [index]}}
    table = pa.table(
        PAIR | {"tags": [["t"], []]}, metadata={k: json.dumps(notes[k]) for k in notes}
    )
    pq.write_table(table, tmp_path / "a.parquet")
    found = records(tmp_path / "a.parquet")
    assert [(it.response, it.tags) for it in found] == [("r", ("t",)), ("s", ())]


@pytest.mark.parametrize("content", [b"PAR1\x15", b"PK\x03\x04"])
def test_the_missing_extra_is_named(read, monkeypatch, content):
    monkeypatch.setattr("venire.core.find_spec", lambda _: None)
    with pytest.raises(SetupError, match=r"needs the `files` extra: pip install"):
        read(content)


def test_the_one_sheet_that_holds_rows_is_found_and_two_need_a_name(tmp_path):
    table = [["Export of Monday"], [], [None, "Prompt", "Response"], [None, "p", "r"], []]
    path = workbook(tmp_path / "a.xlsx", Notes=[["Read", "me"]], Monday=table)
    assert [it.response for it in records(path)] == ["r"]
    workbook(path, Monday=table, Tuesday=[*table, [None, "q", "s"]])
    with pytest.raises(SetupError, match=r"'Monday', 'Tuesday'.*a\.xlsx#Monday"):
        records(path)
    assert [it.response for it in records(f"{path}#Tuesday")] == ["r", "s"]
    with pytest.raises(SetupError, match=r"no such sheet.*'Monday', 'Tuesday'"):
        records(f"{path}#Friday")


def test_cells_are_read_as_they_are_shown(tmp_path):
    noon = datetime(2026, 1, 31, 12, tzinfo=UTC)
    rows = [
        ["id", "prompt", "response", "ts"],
        [7.0, "Two tries", True, noon.replace(tzinfo=None)],
        ["007", None, 0.1 + 0.2],
        [8, "a_x000D_\nb", 0.25],
        [9, None, None],
        [1234567890123456789, "p", "r"],
    ]
    book = openpyxl.load_workbook(path := workbook(tmp_path / "a.xlsx", a=rows))
    book.active.merge_cells("B2:B3")
    book.active["C4"].number_format = "0%"
    book.save(path)
    edit_xml(path, ('ref="A1:D6"', 'ref="A1"'))
    *found, rounded = records(path)
    assert found == [
        Record("7", "Two tries", "true", ts=noon),
        Record("007", "Two tries", "0.3"),
        Record("8", "a\r\nb", "25%"),
        Record("9", "", ""),
    ]
    assert type(rounded) is Unreadable
    assert rounded.place.endswith("a.xlsx:6")


def test_a_formula_gives_its_result_and_an_error_is_never_judged(tmp_path):
    rows = [["prompt", "response"], ["p", "r"], ["p", "=B2"], ["p", "=oops"], ["p", '=""']]
    path = workbook(tmp_path / "a.xlsx", a=rows)
    edit_xml(
        path,
        (' fullCalcOnLoad="1"', ""),
        ("><f>B2</f>", ' t="str"><f>B2</f><v>r</v>'),
        ("><f>oops</f>", ' t="e"><f>oops</f><v>#NAME?</v>'),
        ('><f>""</f>', ' t="str"><f>""</f>'),
    )
    _, copied, error, empty = records(path)
    assert (copied.response, empty.response, error.refused[0]) == ("r", "", "incomplete")


def test_text_that_fills_a_cell_was_cut(tmp_path):
    chat = json.dumps([{"role": "user", "content": "a " * 20_000}])
    rows = [["p", "a" * 40_000, ""], [chat, "r", ""], ["p", "a" * 32_766, "b" * 40_000]]
    path = workbook(tmp_path / "a.xlsx", a=[["prompt", "response", "notes"], *rows])
    answer, question, whole = records(path)
    assert answer.refused[0] == question.refused[0] == "incomplete"
    assert "32,767" in answer.refused[1]
    assert (whole.refused, len(whole.response)) == (None, 32_766)
