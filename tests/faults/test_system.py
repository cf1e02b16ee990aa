"""What the machine can do to a run: each ends in a plain message, with nothing overspent."""

import resource
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from support import rows

from venire.mock import MockProvider

needs_dev_full = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")


@pytest.fixture
def provider():
    return MockProvider(record=False)


@pytest.fixture
def url(provider, project):
    project.configure()
    with provider.serve() as url:
        yield url


def files_of_at_most(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def assert_plain(run, status, *words):
    assert run.returncode == status, run.stderr
    assert "Traceback" not in run.stderr
    assert "unexpected" not in run.stderr
    for word in words:
        assert word in run.stderr


def test_a_disk_that_fills_stops_the_spending_and_a_rerun_finishes(project, provider, url):
    log = project.log(rows(3000))
    run = project.run("score", log, url=url, impatient=True, preexec_fn=files_of_at_most(1_500_000))
    assert_plain(run, 1, "disk")
    assert 0 < provider.bill.calls < 3000
    assert float(provider.bill.usd) <= project.used_usd()
    assert project.run("score", log, url=url).returncode == 0
    assert len(project.outcomes()) == 3000
    assert provider.bill.calls <= 3000 + 2 * 32


def test_no_room_for_the_sample_is_said_before_anything_is_spent(project, provider, url):
    log = project.log(rows(2000, padding=1000))
    run = project.run("score", log, url=url, preexec_fn=files_of_at_most(1_500_000))
    assert_plain(run, 1, "TMPDIR")
    assert provider.bill.calls == 0


@needs_dev_full
def test_an_output_that_cannot_be_written_loses_no_verdict(project, provider, url):
    log = project.log(rows(50))
    with Path("/dev/full").open("w") as full:
        assert_plain(project.run("score", log, "--json", url=url, stdout=full), 1, "No space")
        assert_plain(project.run("outcomes", stdout=full), 1, "No space")
    assert len(project.outcomes()) == provider.bill.calls == 50


def test_a_read_only_store_can_be_read_and_is_not_judged_into(project, provider, url):
    project.run("score", project.log(rows(3)), url=url)
    with project.store.open("r+b") as file:
        file.seek(18)  # SQLite's "write version": unlike a file's mode, this also binds root
        file.write(b"\x03")
    assert len(project.run("outcomes").stdout.splitlines()) == 3
    assert_plain(project.run("score", project.log(rows(9)), url=url), 2, "writable")
    assert provider.bill.calls == 3


def test_a_locked_store_is_waited_for_with_nothing_spent(project, provider, url):
    project.run("score", project.log(rows(3)), url=url)
    with closing(sqlite3.connect(project.store)) as other:
        other.execute("BEGIN IMMEDIATE")
        with project.start("score", project.log(rows(9)), url=url) as process:
            assert "locked" in process.stderr.readline()
            assert provider.bill.calls == 3
            other.rollback()
            process.communicate()
    assert (process.returncode, provider.bill.calls) == (0, 9)


@pytest.mark.parametrize("command", [["outcomes"], ["score", "log.jsonl", "--json"], ["spend"]])
def test_a_closed_pipe_ends_quietly(project, url, command):
    project.run("score", project.log(rows(500)), url=url)
    with project.start(*command, url=url) as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_a_closed_stderr_does_not_stop_the_judging(project, provider, url):
    log = project.log(rows(200))
    log.write_text("not a record\n" + log.read_text())
    with project.start("score", log, url=url) as process:
        process.stderr.close()
        process.stdout.read()
    assert (process.returncode, len(project.outcomes())) == (0, 200)


def test_too_few_file_descriptors_lower_the_concurrency(project, provider, url):
    provider.latency = 0.05

    def few():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    run = project.run(
        "score", project.log(rows(300)), "--concurrency", 512, url=url, preexec_fn=few
    )
    assert_plain(run, 0)
    assert provider.bill.calls == 300
