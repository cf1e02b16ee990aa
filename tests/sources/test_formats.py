import csv
import gzip
import io
import json
import tracemalloc

import pytest
from support import settings

from venire.core import SetupError
from venire.judges import Record
from venire.sources import MAX_DEPTH, CutOff, Unreadable, read_records, read_rows
from venire.sources.formats import documents, lines, tables

ROWS = [
    {"id": "1", "prompt": "Größe?", "response": 'say "a",\nthen b'},
    {"id": "2", "prompt": "q", "response": ""},
]
RECORDS = [Record(**row) for row in ROWS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
CSV = 'id,prompt,response\n1,Größe?,"say ""a"",\nthen b"\n2,q,\n'

SAVED = {
    "lines": JSONL,
    "lines-windows": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "lines-cr": JSONL.replace("\n", "\r"),
    "array": json.dumps(ROWS),
    "array-indented": "\ufeff" + json.dumps(ROWS, indent=2),
    "array-one-a-line": "[\n" + JSONL.replace("\n", ",\n", 1) + "]",
    "documents": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "envelope": json.dumps({"meta": {}, "data": ROWS}, indent=1),
    "csv": CSV,
    "csv-windows": "\ufeff" + CSV.replace("\n", "\r\n"),
    "csv-spaced": 'id, prompt, response\n1, Größe?, "say ""a"",\nthen b"\n2, q,\n',
    "csv-titled": "Export, by team\nDate,2026-01-25,\n\n" + CSV + ",,\n",
    "csv-repeated-header": CSV.replace("2,q", "id,prompt,response\n2,q"),
    "semicolons": 'sep=;\n ID ;Prompt;RESPONSE;\n1;Größe?;"say ""a"",\nthen b";\n2;q;;\n',
    "tsv": 'id\tprompt\tresponse\n1\tGröße?\t"say ""a"",\nthen b"\n2\tq\t\n',
}


@pytest.fixture
def small_limit(monkeypatch):
    for module in ("parsing", *(f"formats.{name}" for name in ("lines", "tables", "documents"))):
        monkeypatch.setattr(f"venire.sources.{module}.MAX_RECORD_BYTES", 2000)
    monkeypatch.setattr(documents, "_CHUNK", 64)


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_however_it_is_saved_it_reads_the_same(read, monkeypatch, text):
    assert read(text, "export.txt") == RECORDS
    assert read(gzip.compress(text.encode()), "export.gz") == RECORDS
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert list(read_records(["-"])) == RECORDS


def test_a_folder_gives_its_logs_in_order(write, tmp_path):
    write(ROWS[:1], "a.jsonl")
    write(gzip.compress(json.dumps(ROWS[1:]).encode()), "b/c.json.gz")
    write("notes", "README.md")
    write("{}", ".hidden/state.json")
    assert list(read_records([tmp_path])) == RECORDS


def test_a_missing_file_and_an_empty_folder_are_refused(tmp_path):
    with pytest.raises(SetupError, match="No such file"):
        read_records([tmp_path / "nope.csv"])
    with pytest.raises(SetupError, match="in this folder"):
        read_records([tmp_path])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_a_table_in_another_encoding_is_refused(read, encoding):
    with pytest.raises(SetupError, match="save the file as UTF-8"):
        read(CSV.encode(encoding), "a.csv")


@pytest.mark.parametrize("text", [JSONL, SAVED["array-one-a-line"]])
def test_a_record_in_another_encoding_is_unreadable(read, text):
    bad, good = read(text.encode("cp1252"))
    assert "UTF-8" in bad.why
    assert good == RECORDS[1]


def test_a_stray_byte_far_down_a_table_is_not_misread(read):
    items = read(b"prompt,response\n" + (b"q," + b"a" * 999 + b"\n") * 300 + b"q,\xe9\n", "a.csv")
    assert items[-1].place.endswith(":302")
    assert "UTF-8" in items[-1].why


def test_an_old_workbook_is_refused_with_the_cure(read):
    with pytest.raises(SetupError, match=r"workbook.*xlsx"):
        read(b"\xd0\xcf\x11\xe0....", "a.xls")


def test_libreoffices_own_format_is_refused_with_the_cure(read):
    head = b"PK\x03\x04" + bytes(26) + b"mimetypeapplication/vnd.oasis.opendocument.spreadsheet"
    with pytest.raises(SetupError, match=r"an \.ods workbook; save it as \.xlsx"):
        read(head, "sheet")


def test_a_cut_gzip_keeps_what_it_can_and_says_so(read):
    *records, last = read(gzip.compress(JSONL.encode())[:-4])
    assert records == RECORDS
    assert type(last) is CutOff
    assert "cut off" in last.why


@pytest.mark.parametrize("indent", [None, 2])
def test_nothing_is_guessed_after_a_broken_element(read, indent):
    text = json.dumps([ROWS[0], {"id": "0", "prompt": "HERE"}, ROWS[1]], indent=indent)
    good, bad = read(text.replace('"HERE"', "oops"), "a.json")
    assert (good, type(bad)) == (RECORDS[0], CutOff)
    assert "not valid JSON" in bad.why


@pytest.mark.parametrize("document", [ROWS, {"data": ROWS}])
def test_json_cut_at_any_point_is_a_loss_of_unknown_size(read, document):
    text = json.dumps(document)
    for end in range(1, len(text)):
        *records, last = read(text[:end], "a.json")
        assert (records, type(last)) == (RECORDS[: len(records)], CutOff)


def test_a_cut_file_fails_a_gate_that_its_readable_part_passes(project):
    rows = [{"id": n, "prompt": "q", "response": f"answer {n}"} for n in range(400)]
    whole = gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode())
    project.configure(settings({"id": "code-output-nonempty", "sample_rate": 1}))
    path = project.log([]).with_name("log.jsonl.gz")
    for data, status, cut_off in ((whole, 0, 0), (whole[:-20], 1, 1)):
        path.write_bytes(data)
        result = project.run("score", path, "--fail-under", 0.9, "--max-unscored", 0.5, "--json")
        assert (result.returncode, json.loads(result.stdout)["cut_off"]) == (status, cut_off)
    assert project.run("compare", path, path, "--max-unscored", 0.5).returncode == 1


def test_a_long_cell_is_read_and_the_callers_limit_is_left_alone(read):
    limit = csv.field_size_limit()
    [record] = read(f"prompt,response\nq,{'a' * (limit + 1)}\n", "a.csv")
    assert (len(record.response), csv.field_size_limit()) == (limit + 1, limit)


def test_badly_quoted_rows_are_reported_and_none_is_swallowed(read):
    items = read('prompt,response\nq,a, and more\nq,fine\nq,"open\nq,b\n', "a.csv")
    assert [type(item) for item in items] == [Unreadable, Record, Unreadable, Unreadable]


def test_quotes_in_unquoted_tsv_are_text(read):
    [record] = read('prompt\tresponse\nq\t"Hi" he said\n', "a.tsv")
    assert record.response == '"Hi" he said'


def test_a_repeated_heading_is_ambiguous(read):
    with pytest.raises(SetupError, match="'response', 'response#2'"):
        read("prompt,response,response\nq,a,b\n", "a.csv")
    assert (
        read("prompt,response,response\nq,a,b\n", "a.csv", response="response#2")[0].response == "b"
    )


def test_cells_spell_lists_and_missing_values(read):
    text = 'id,prompt,response,reference,state,ts\n1,q,a,"[""x""]","{""k"":1}",\n2,q,a,,,\n'
    assert read(text, "a.csv") == [
        Record("1", "q", "a", reference=["x"], state={"k": 1}),
        Record("2", "q", "a"),
    ]


@pytest.mark.usefixtures("small_limit")
@pytest.mark.parametrize("module", [lines, tables])
def test_an_oversized_record_costs_only_itself(read, module):
    big = {"id": "0", "prompt": "q", "response": "long\n" * 5000}
    text = {
        lines: f"{json.dumps(big)}\n{JSONL}",
        tables: CSV.replace("\n", f'\n0,q,"{big["response"]}"\n', 1),
    }[module]
    bad, *records = read(text, "a.txt")
    assert "larger than the limit" in bad.why
    assert records == RECORDS


@pytest.mark.usefixtures("small_limit")
def test_an_envelope_may_be_larger_than_a_record(read):
    assert read(json.dumps({"page": 1, "data": ROWS * 200}, indent=1), "a.json") == RECORDS * 200


@pytest.mark.parametrize("start", [b'{"prompt": "', b'[{"prompt": "', b"prompt,response\n"])
@pytest.mark.usefixtures("small_limit")
def test_a_gzip_bomb_is_refused_in_little_memory(write, start, monkeypatch):
    monkeypatch.setattr(documents, "_CHUNK", 2**16)
    path = write(gzip.compress(start) + gzip.compress(b"a" * 2**20) * 40, "bomb.gz")
    tracemalloc.start()
    items = list(read_records([path]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "larger than the limit" in items[0].why
    assert peak < 10 * 2**20


@pytest.mark.parametrize("depth", [MAX_DEPTH, 100_000])
def test_deep_nesting_is_refused(read, depth):
    bad, *records = read(f'{{"prompt": "q", "x": {"[" * depth}{"]" * depth}}}\n{JSONL}')
    assert "nested deeper" in bad.why
    assert records == RECORDS


def test_a_sheet_gives_rows_with_tidy_keys(write):
    path = write("My labels\n\n ID ;Label;Content Hash\n7;pass;\n", "labels.csv")
    assert list(read_rows(path)) == [
        (f"{path}:4", {"id": "7", "label": "pass", "content_hash": ""})
    ]
    row, bad = read_rows(write([{"Id": 7}, 5]))
    assert (row[1], type(bad)) == ({"id": 7}, Unreadable)


def test_a_line_below_the_table_is_not_a_response(read):
    record, footer = read("response,prompt\nYes,Well?\nExported on Monday\n", "log.csv")
    assert record.response == "Yes"
    assert (footer.place[-2:], footer.why[:8]) == (":3", "one cell")
