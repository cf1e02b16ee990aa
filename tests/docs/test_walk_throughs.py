"""Follows each walk-through from its own text, and checks the output that it shows.

A page shows some of a command's lines, in order. In them, `...` stands for any text.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from reporting import venire
from support import wait_for

from venire.core import SetupError
from venire.demo import shop
from venire.demo.practice import serve_stand_in, write_files

DOCS = Path(__file__).parents[2] / "docs"
ADDRESS = r"http://127\.0\.0\.1:\d+"
NEEDS_CURL = pytest.mark.skipif(not shutil.which("curl"), reason="the page uses curl")


def missing(shown, output):
    printed = (" ".join(line.split()) for line in output.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, " ".join(line.split()).split("...")))
        if not any(re.fullmatch(pattern, it) for it in printed):
            return line
    return None


class Reader:
    """Types what a page says. Servers get free ports, which replace those on the page."""

    def __init__(self, folder, stack, monkeypatch):
        self.home, self.stack, self.monkeypatch = folder, stack, monkeypatch
        self.addresses, self.status = {}, 0

    def follow(self, page):
        for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.M | re.S):
            {"console": self.type, "yaml": self.save, "text": self.await_alert}[kind](block)
        assert self.status == 0

    def type(self, block):
        for step in re.split(r"^\$ ", block, flags=re.M)[1:]:
            output = self.run(self.on_free_ports(step).splitlines()[0])
            assert missing(self.on_free_ports(step).splitlines()[1:], output) is None, output

    def on_free_ports(self, text):
        return re.sub(ADDRESS, lambda it: self.addresses.get(it[0], it[0]), text)

    def run(self, command):
        status, self.status = self.status, 0
        match shlex.split(command):
            case ["echo", "$?"]:
                return str(status)
            case _ if status:
                pytest.fail(f"the command before `{command}` exited {status}")
            case ["cd", name]:
                assert self.home / name == self.folder
            case ["export", *variables]:
                for variable in variables:
                    self.monkeypatch.setenv(*variable.split("="))
            case ["venire", "demo", "--practice", name]:
                self.folder = self.home / name
                return self.start(command, self.home, 8900)
            case ["venire", "serve"]:
                return self.start(command, self.folder, 8787)
            case ["venire", *arguments]:
                ran = venire(self, *arguments)
                self.status = ran.returncode
                assert not re.search("^warning", ran.stderr, re.M), ran.stderr
                return ran.stdout + ran.stderr
            case _:
                return subprocess.check_output(command, shell=True, cwd=self.folder, text=True)
        return ""

    def start(self, command, folder, port):
        log = self.home / f"{port}.log"
        with log.open("w") as out:
            arguments = [sys.executable, "-m", *shlex.split(command), "--port", "0"]
            process = subprocess.Popen(arguments, cwd=folder, stdout=out, stderr=out)
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        wait_for(lambda: "Listening on" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        self.addresses[f"http://127.0.0.1:{port}"] = re.search(ADDRESS, log.read_text())[0]
        return log.read_text()

    def save(self, block):
        """A whole file, named on its first line, or else one changed line of venire.yaml."""
        if named := re.match(r"# (\S+)\n", block):
            (self.folder / named[1]).write_text(block)
        else:
            config, key = self.folder / "venire.yaml", block.partition(":")[0]
            config.write_text(re.sub(f"^{key}:.*\n", block, config.read_text(), flags=re.M))

    def await_alert(self, block):
        log = self.home / "8900.log"
        wait_for(lambda: "Alert" in log.read_text())
        assert missing(block.splitlines(), log.read_text()) is None, log.read_text()
        wait_for(lambda: "waiting" not in venire(self, "report").stdout)


@pytest.mark.parametrize("name", ["ci", pytest.param("watch", marks=NEEDS_CURL), "judge"])
def test_a_walk_through_does_what_it_shows(name, tmp_path, monkeypatch):
    for variable in [it for it in os.environ if re.fullmatch("VENIRE_.*_TOKEN", it)]:
        monkeypatch.delenv(variable)
    with ExitStack() as stack:
        Reader(tmp_path, stack, monkeypatch).follow((DOCS / f"{name}.md").read_text("utf-8"))


def test_getting_started_shows_the_demos_table(tmp_path):
    (table,) = re.findall(r"```text\n(.*?)```", (DOCS / "getting-started.md").read_text(), re.S)
    output = venire(SimpleNamespace(folder=tmp_path), "demo").stdout
    assert missing(table.splitlines(), output) is None, output


def test_the_samples_replace_no_file_of_the_readers(tmp_path):
    assert write_files(tmp_path) == write_files(tmp_path)
    (tmp_path / "labels.csv").write_text("mine")
    with pytest.raises(SetupError, match=r"labels\.csv is not the sample"):
        write_files(tmp_path)
    assert (tmp_path / "labels.csv").read_text() == "mine"


def test_the_stand_in_has_no_verdict_on_other_text():
    body = {"model": "stand-in", "messages": [{"role": "user", "content": "My order is A-1000."}]}
    with serve_stand_in(0, print) as url:
        reply = httpx.post(f"{url}/v1/chat/completions", json=body)
    assert reply.status_code == 400
    assert "only the sample files" in reply.text


def test_the_stand_in_knows_the_word_policy_in_any_case():
    rows = shop.suite(datetime.now(UTC), is_broken=True)
    wrong = next(it.record for it in rows if it.fault is shop.WRONG_POLICY)
    sent = {"role": "user", "content": f"{wrong.prompt} {wrong.response}"}
    with serve_stand_in(0, print) as url:
        for criteria, is_caught in (("Does it help?", False), ("Is it the Policy?", True)):
            body = {"model": "m", "messages": [{"role": "system", "content": criteria}, sent]}
            reply = httpx.post(f"{url}/v1/chat/completions", json=body)
            assert ("says otherwise" in reply.text) is is_caught


def test_the_stand_ins_webhook_refuses_what_is_not_json():
    with serve_stand_in(0, print) as url:
        reply = httpx.post(f"{url}/alerts", content="hello")
    assert reply.status_code == 400
    assert "JSON" in reply.text
