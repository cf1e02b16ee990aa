"""Parquet and workbooks through the commands: in, out, and back in."""

import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from reporting import venire
from support import JUDGE, environment, rows

from venire.mock import MockProvider
from venire.sources import read_records


@pytest.fixture
def provider(project, monkeypatch):
    project.configure()
    with (provider := MockProvider()).serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        yield provider


def test_the_same_rows_in_another_format_cost_nothing_and_count_once(project, provider):
    log = [{"prompt": it["prompt"], "response": it["response"], "ms": 7} for it in rows(12)]
    project.log(log)
    pd.DataFrame(log).to_parquet(project.folder / "log.parquet")
    pd.DataFrame(log).to_excel(project.folder / "log.xlsx")  # with its index, under no heading
    seen = []
    for name in ("log.jsonl", "log.parquet", "log.xlsx"):
        assert venire(project, "score", name).returncode == 0
        outcomes = map(json.loads, venire(project, "outcomes").stdout.splitlines())
        seen.append(sorted((it["req_id"], it["content_hash"], it["pass"]) for it in outcomes))
    assert seen[0] == seen[1] == seen[2]
    assert len(seen[0]) == len(provider.calls) == 12
    whole = (project.folder / "log.parquet").read_bytes()
    (project.folder / "log2.parquet").write_bytes(whole[:-9])
    cut = venire(project, "score", "log*.parquet", "--max-unscored", 1)
    assert (cut.returncode, "log2.parquet:end" in cut.stderr) == (1, True)


def test_outcomes_have_the_same_column_types_even_if_there_are_none(project, provider):
    venire(project, "score", project.log(rows(3)), "--out", "all.parquet")
    venire(project, "outcomes", "--status", "failed", "--out", "none.parquet")
    full, empty = (pq.read_table(project.folder / f"{it}.parquet") for it in ("all", "none"))
    assert (len(full), len(empty), full.schema) == (3, 0, empty.schema)
    expected = {"pass": pa.bool_(), "score": pa.int64(), "ts": pa.timestamp("us", "UTC")}
    expected |= {"value": pa.float64(), "cause": pa.string(), "tags": pa.list_(pa.string())}
    assert {name: full.schema.field(name).type for name in expected} == expected
    lines = {
        it["req_id"]: it for it in map(json.loads, venire(project, "outcomes").stdout.splitlines())
    }
    for row in full.to_pylist():
        line = lines[row["req_id"]]
        assert [*row] == [*line]
        assert (row["pass"], row["cost_usd"]) == (line["pass"], line["cost_usd"])
        assert row["votes"][0]["verdict"] == json.dumps(line["votes"][0]["verdict"])


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_table_replaces_only_earlier_outcomes(project, provider, monkeypatch, suffix):
    out = project.folder / f"out.{suffix}"
    command = ("score", project.log(rows(2)), "--out", out)
    assert [venire(project, *command).returncode for _ in range(2)] == [0, 0]
    assert venire(project, "outcomes", "--with-text", "--out", out).returncode == 2
    frame = (pd.read_parquet if suffix == "parquet" else pd.read_excel)(out).assign(label="pass")
    assert sorted(frame["req_id"]) == ["r0", "r1"]
    (frame.to_parquet if suffix == "parquet" else frame.to_excel)(out, index=False)
    assert "exists and is not an earlier" in venire(project, *command).stderr
    monkeypatch.setattr("venire.core.find_spec", lambda _: None)
    ran = venire(project, "score", project.log(rows(2, 5)), "--out", f"new.{suffix}")
    assert (ran.returncode, "`files` extra" in ran.stderr, len(provider.calls)) == (2, True, 2)


def test_an_output_may_not_match_a_glob_of_the_input(project, provider):
    pd.DataFrame(rows(2)).to_parquet(project.folder / "log.parquet")
    for pattern in ("*.parquet", "**/*.parquet", f"{project.folder}/*.parquet"):
        ran = venire(project, "score", pattern, "--out", "out.parquet")
        assert (ran.returncode, "become, an input" in ran.stderr) == (2, True)
    assert not provider.calls
    assert venire(project, "score", "log*.parquet", "--out", "out.parquet").returncode == 0


def test_a_sheet_keeps_text_as_text_and_its_labels_come_back(project, provider):
    texts = {"007": "=1+1", "=A1": "a\r\n\x1b[0m _x0041_", "12345678901234567890": "#N/A"}
    log = project.log([{"id": key, "prompt": "p", "response": it} for key, it in texts.items()])
    venire(project, "score", log)
    for name in ("sheet.xlsx", "sheet.parquet"):
        assert venire(project, "label", "--export", 3, log, "--out", name).returncode == 0
    book = openpyxl.load_workbook(project.folder / "sheet.xlsx")
    assert {it.data_type for row in book.active for it in row if it.value} == {"s"}
    for number in (2, 3, 4):
        book.active.cell(number, 2, True)
    book.save(project.folder / "done.xlsx")
    frame = pd.read_parquet(project.folder / "sheet.parquet")
    assert dict(zip(frame["id"], frame["response"], strict=True)) == texts
    frame.assign(label="pass").to_parquet(project.folder / "done.parquet")
    first, again = (
        json.loads(venire(project, "label", name, "--metric", JUDGE, "--json").stdout)
        for name in ("done.xlsx", "done.parquet")
    )
    assert (first["added"], first["not_judged_yet"], again["unchanged"]) == (3, 0, 3)
    assert {it.id: it.response for it in read_records([project.folder / "sheet.xlsx"])} == texts
