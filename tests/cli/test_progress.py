"""The line that a terminal shows while a command works."""

import json
import os
import re
import sys
import time

import pytest
from support import rows, settings, wait_for
from terminal import terminal

from venire import progress
from venire.cli import progress_line as lines
from venire.mock import MockProvider
from venire.progress import Task
from venire.sources import read_records

CHECK = {"id": "code-output-nonempty", "sample_rate": 1}


def test_it_comes_after_two_seconds_only_on_a_terminal_and_leaves_no_trace(project):
    project.configure(settings(CHECK))
    log = "".join(json.dumps(row) + "\n" for row in rows(300))
    command = ("score", "-", "--dry-run")
    with project.start(*command) as piped, terminal() as tty:
        began = time.monotonic()
        with project.start(*command, stdout=tty.device, stderr=tty.device) as shown:
            for process in (piped, shown):
                process.stdin.write(log)
                process.stdin.flush()
            wait_for(lambda: tty.written)
            assert time.monotonic() - began > 2
            wait_for(lambda: "Reading stdin" in tty.written)
        out, err = piped.communicate()
    assert (shown.returncode, err) == (0, "")
    assert out.startswith("Read 300") and tty.screen.splitlines()[0] == out.splitlines()[0]
    assert "Reading" not in tty.screen


def test_judging_shows_its_rows_and_spend(project):
    project.configure()
    provider = MockProvider()
    provider.latency = 0.3
    with provider.serve() as url, terminal() as tty:
        log = project.log(rows(20))
        run = project.run("score", log, "--json", url=url, stderr=tty.device, impatient=True)
    assert (run.returncode, json.loads(run.stdout)["read"]) == (0, 20)
    assert re.search(r"Judging  \[=+ *\]  \d+/20  \$0\.0", tty.written)
    assert not tty.screen.strip()


@pytest.mark.parametrize("stream", ["question", "pipe", "bytes"])
def test_it_keeps_off_a_screen_that_something_else_is_using(monkeypatch, stream):
    monkeypatch.setattr(lines, "QUIET_SECONDS", 0)
    monkeypatch.setattr(lines, "_REDRAW_SECONDS", 0.002)
    reader, writer = os.pipe()
    with (
        terminal() as tty,
        open(tty.device, "w", closefd=False) as stderr,
        os.fdopen(reader),
        os.fdopen(writer, "w") as stdout,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stderr", stderr)
        patch.setattr(sys, "stdout", stdout)
        with lines.progress_line("Before"):
            wait_for(lambda: "Before" in tty.written)
            if stream == "question":
                print("Which? ", end="", file=sys.stderr, flush=True)
            elif stream == "pipe":
                print("for a pager")
            else:
                sys.stdout.buffer.write(b"for a pager")
            with progress.task("After"):
                time.sleep(0.05)
    assert "After" not in tty.written
    assert tty.screen == ("Which?" if stream == "question" else "")


def test_reading_a_file_counts_its_bytes(project):
    log = project.log(rows(3000, padding=100))
    seen = {(it.name, it.done, it.total) for _ in read_records([log]) for it in progress.under_way}
    size = log.stat().st_size
    assert len(seen) > 3 and max(seen) == ("Reading log.jsonl", size, size)
    assert not progress.under_way


def test_the_line():
    task = Task("Reading \x1b[2J.csv", 80 * 10**6, progress.BYTES, 20 * 10**6, began=0)
    assert lines.describe(task, 65) == "Reading ?[2J.csv  [=====               ]  20/80 MB  1:05"
    task = Task("Pulling", 0, "traces", 1200, began=0)
    assert lines.describe(task, 3) == "Pulling  1,200 traces  0:03"
