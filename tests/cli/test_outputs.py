"""An output replaces only an earlier one of its kind, is private, and obeys `capture.reasons`."""

import gzip
import json
import os
import stat
from pathlib import Path

import pytest
from reporting import venire
from support import environment, rows, settings

from venire.cli.exporting import OUTCOMES, OutputFile, write_outcomes
from venire.core import SetupError
from venire.mock import Answer, MockProvider

SECRET = "it quotes card 4111"
COMMANDS = {
    "out.jsonl": ("score", "log.jsonl", "--out"),
    "out.csv": ("score", "log.jsonl", "--out"),
    "all.jsonl": ("outcomes", "--out"),
    "all.csv": ("outcomes", "--out"),
    "page.html": ("report", "--html"),
    "export.jsonl": ("store", "export"),
    "export.jsonl.gz": ("store", "export"),
    "sheet.csv": ("label", "--export", 2, "log.jsonl", "--out"),
}
OTHER_FILES = [
    json.dumps(rows(1)[0]).encode() + b"\n",
    gzip.compress(json.dumps(rows(1)[0]).encode()),
    b"req_id,eval_ver,votes,basis,label\nr0,v,[],reported,pass\n",
    b"<!doctype html><title>Report</title>",
    b"\x1f\x8b broken",
    b"\xff\xfe\x00",
    b"\n",
]


@pytest.fixture
def provider(project, monkeypatch):
    provider = MockProvider()
    provider.script(Answer(text=json.dumps({"reason": SECRET, "pass": False})))
    project.configure()
    project.log(rows(3))
    with provider.serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        yield provider


def text_of(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode()


def test_no_output_replaces_another_kind_of_file_and_nothing_is_spent_first(project, provider):
    venire(project, "score", project.log(rows(1, start=9), "first.jsonl"))
    for name, command in COMMANDS.items():
        for content in OTHER_FILES:
            (project.folder / name).write_bytes(content)
            ran = venire(project, *command, name)
            assert (ran.returncode, f"{name} exists and" in ran.stderr) == (2, True), ran.stderr
            assert (project.folder / name).read_bytes() == content
    assert provider.bill.calls == 1


def test_an_output_is_private_and_replaces_only_its_own_kind(project, provider):
    for name, command in COMMANDS.items():
        path = project.folder / name
        assert venire(project, *command, name).returncode == 0
        path.chmod(0o644)
        if name == "sheet.csv":  # people write in it
            assert venire(project, *command, name).returncode == 2
            path.unlink()
        assert venire(project, *command, name).returncode == 0
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert venire(project, "outcomes", "--out", "export.jsonl").returncode == 2
    assert venire(project, "store", "export", "out.jsonl").returncode == 2
    assert venire(project, "report", "--html", "out.jsonl").returncode == 2


def test_no_output_has_reasons_once_they_are_not_to_be_kept(project, provider):
    quoting = {name: command for name, command in COMMANDS.items() if name != "sheet.csv"}
    for reasons in (True, False):
        project.configure(settings() | {"dashboard": {"capture": {"reasons": reasons}}})
        project.log(rows(3 if reasons else 5))
        for name, command in quoting.items():
            assert venire(project, *command, name).returncode == 0
            assert (SECRET in text_of(project.folder / name)) == reasons, name
        assert (SECRET in venire(project, "outcomes").stdout) == reasons


def test_a_bucket_is_refused_as_an_output():
    with pytest.raises(SetupError, match=r"no bucket.*upload"):
        OutputFile(Path("s3://traffic/out.parquet"), OUTCOMES, [])


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    out = OutputFile(tmp_path / "out.jsonl", OUTCOMES, [])
    out.path.write_text("mine")
    with pytest.raises(SetupError, match="exists and"):
        write_outcomes(out, [], reasons=True)
    assert [(it.name, it.read_text()) for it in tmp_path.iterdir()] == [("out.jsonl", "mine")]


@pytest.mark.skipif(os.name == "nt", reason="needs /dev/stdout")
def test_a_stream_is_written_to_and_not_replaced(project, provider):
    venire(project, "score", "log.jsonl")
    path = project.folder / "appended"
    path.write_text("earlier\n")
    with path.open("a") as stream:
        assert project.run("outcomes", "--out", "/dev/stdout", stdout=stream).returncode == 0
    assert [line[:7] for line in path.read_text().splitlines()] == ["earlier", *['{"req_i'] * 3]


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_name_that_ends_in_gz_is_compressed(project, provider, name):
    for it in (name, f"{name}.gz", f"{name}.gz"):
        assert venire(project, "score", "log.jsonl", "--out", it).returncode == 0
    packed = (project.folder / f"{name}.gz").read_bytes()
    assert gzip.decompress(packed) == (project.folder / name).read_bytes()
