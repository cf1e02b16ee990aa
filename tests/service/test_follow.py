import gzip
import json
import os
from contextlib import asynccontextmanager, closing

import pytest
from serving import in_process, until
from support import judge, rows, settings

from venire.core import SetupError
from venire.mock import Failure, MockProvider
from venire.service.ingest.tail import Tail
from venire.sources import MAX_RECORD_BYTES

pytestmark = pytest.mark.asyncio

CHECK = {"id": "code-output-nonempty", "sample_rate": 1}


def text(count, start=0, end="\n"):
    return "".join(json.dumps(row) + end for row in rows(count, start)).encode()


def append(path, data):
    with path.open("ab") as stream:
        stream.write(data)


@pytest.fixture
def log(project):
    return project.folder / "app.jsonl"


@asynccontextmanager
async def following(project, log, new, *arguments, **options):
    """On the way out, exactly `new` records have been read."""
    async with in_process(project, *arguments, follow=[log], **options) as daemon:
        labels = {"door": "follow", "result": "accepted"}
        registry = daemon.service.metrics.registry
        daemon.read = lambda: registry.get_sample_value("venire_requests_total", labels) or 0
        yield daemon
        await until(lambda: daemon.read() >= new, 20)
        await daemon.drained()
    assert daemon.read() == new


def judged(project):
    return sorted(int(outcome.req_id[1:]) for outcome in project.outcomes())


async def test_a_half_written_line_waits_even_across_a_restart(project, location, log, caplog):
    async with following(project, log, 3):
        await until(lambda: "No such file" in caplog.text)
        append(log, b"\xef\xbb\xbf" + text(3, end="\r\n") + text(1, 3)[:20])
    append(log, text(1, 3)[20:] + text(1, 4).rstrip())
    async with following(project, log, 3) as daemon:
        await until(lambda: daemon.read() == 2)
        append(log, b"\n" + text(1, 5))
    assert judged(project) == list(range(6))
    assert "not valid JSON" not in caplog.text


async def test_a_renamed_file_is_read_to_its_end_and_late_lines_too(project, log):
    append(log, text(2))
    async with following(project, log, 7) as daemon:
        await until(lambda: daemon.read() == 2)
        append(log, text(2, 2))
        (project.folder / "old").mkdir()
        moved = log.rename(project.folder / "old" / "elsewhere")
        append(log, text(2, 4))
        await until(lambda: daemon.read() == 6)
        append(moved, text(1, 6))
    assert judged(project) == list(range(7))


async def test_a_file_truncated_just_before_a_read_is_not_read_from_its_middle(log):
    append(log, text(2))
    with closing(Tail(log, "path")) as tail:
        tail.read()
        before = tail.checkpoint()
        log.write_bytes(text(10, 4))
        assert (tail.read(), tail.checkpoint()) == (None, before)


async def test_a_file_that_is_copied_and_truncated_loses_nothing(project, log):
    append(log, text(2))
    async with following(project, log, 14) as daemon:
        await until(lambda: daemon.read() == 2)
        append(log, text(2, 2))
        log.with_name("app.jsonl.1").write_bytes(log.read_bytes())
        log.write_bytes(text(10, 4))  # longer than it was
    assert judged(project) == list(range(14))


async def test_rotations_while_it_was_down_are_caught_up(project, log):
    append(log, text(2))
    async with following(project, log, 2):
        pass
    files = {
        "app.jsonl.3.gz": gzip.compress(text(5, 100)),  # from before it was ever followed
        "app.jsonl.2.gz": gzip.compress(text(4)),
        "app-errors.jsonl": text(5, 200),
        "app.jsonl.1": text(2, 4),
        "app.jsonl": text(2, 6),
    }
    for age, (name, data) in enumerate(files.items()):
        log.with_name(name).write_bytes(data)
        os.utime(log.with_name(name), (1e9 + age, 1e9 + age))
    async with following(project, log, 6):
        pass
    async with following(project, log, 1):
        append(log, text(1, 8))
    assert judged(project) == list(range(9))


async def test_a_new_file_with_the_same_first_line_is_read_from_its_start(project, log):
    log.write_bytes(text(3))
    async with following(project, log, 3):
        pass
    log.write_bytes(text(1) + text(4, 3))
    async with following(project, log, 5):
        pass
    assert judged(project) == list(range(7))


async def test_bad_lines_are_named_and_passed_over(project, log, caplog):
    log.write_bytes(text(1) + b"secret prose\n\n" + b"x" * (MAX_RECORD_BYTES + 9) + b"\n")
    async with following(project, log, 2) as daemon:
        await until(daemon.read)
        append(log, text(1, 1))
    assert "app.jsonl:2: not valid JSON" in caplog.text
    assert "secret" not in caplog.text
    assert judged(project) == [0, 1]


async def test_a_full_backlog_pauses_the_reading(project, log):
    provider, config = MockProvider(Failure(503)), settings(judge(), backlog={"max_requests": 3})
    append(log, text(3))
    async with following(project, log, 6, config, provider, haste=200) as daemon:
        await until(lambda: daemon.read() == 3)
        append(log, text(3, 3))
        value, labels = daemon.service.metrics.registry.get_sample_value, {"door": "follow"}
        await until(lambda: value("venire_requests_total", labels | {"result": "deferred"}))
        provider.script(True)
    assert judged(project) == list(range(6))


async def test_a_file_waits_for_a_stalled_judge_though_a_check_works(project, log):
    provider = MockProvider(Failure(503))
    config = settings(judge(), CHECK, backlog={"max_requests": 3})
    append(log, text(3))
    async with following(project, log, 6, config, provider, haste=200) as daemon:
        await until(lambda: daemon.read() == 3)
        await daemon.drained(CHECK["id"])
        await daemon.daemon.heartbeat.beat()
        provider.clock.offset += 11
        await until(lambda: [s.stalled for s in daemon.service.evaluators.values()] == [1, 0])
        append(log, text(3, 3))
        value, labels = daemon.service.metrics.registry.get_sample_value, {"door": "follow"}
        await until(lambda: value("venire_requests_total", labels | {"result": "deferred"}), 20)
        provider.script(True)
    assert [o.status for o in project.outcomes()] == ["scored"] * 12


async def test_equal_lines_without_ids_each_count(project, log):
    line = b'{"prompt": "Hello?", "response": ""}\n'
    for _ in range(2):
        async with following(project, log, 3, settings(CHECK)) as daemon:
            for count in (1, 2, 3):
                append(log, line)
                await until(lambda count=count, daemon=daemon: daemon.read() == count)
    assert len(project.outcomes()) == 6


async def test_a_file_that_left_the_folder_while_it_was_down_is_named(project, log, caplog):
    for start, name in enumerate(("app.jsonl.1", "elsewhere", "app.jsonl.2")):
        append(log, text(1, start))
        async with following(project, log, 1):
            pass
        assert ("no longer in this folder" in caplog.text) == (start == 2)
        log.rename(log.with_name(name))


async def test_a_pipe_cannot_be_followed(project, log):
    os.mkfifo(log)
    with pytest.raises(SetupError, match="plain file"):
        async with in_process(project, follow=[log]):
            pass
