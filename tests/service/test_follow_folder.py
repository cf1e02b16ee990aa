import gzip
import io
import json
from contextlib import asynccontextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from serving import in_process, until
from support import rows, settings

from venire.core import SetupError

pytestmark = pytest.mark.asyncio

CHECK = settings({"id": "code-output-nonempty", "sample_rate": 1})


def text(count, start=0):
    """Without ids, so that a line which is read twice cannot hide."""
    pairs = ({"prompt": it["prompt"], "response": it["response"]} for it in rows(count, start))
    return "".join(json.dumps(pair) + "\n" for pair in pairs).encode()


def append(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as stream:
        stream.write(data)


@pytest.fixture
def logs(project, monkeypatch):
    monkeypatch.setattr("venire.service.ingest.follow_folder.SCAN_SECONDS", 0)
    monkeypatch.setattr("venire.service.ingest.follow.POLL_SECONDS", 0.01)
    return project.folder / "logs"


@asynccontextmanager
async def following(project, logs):
    async with in_process(project, config=CHECK, follow=[logs]) as daemon:
        labels = {"door": "follow", "result": "accepted"}
        registry = daemon.service.metrics.registry

        def read():
            return registry.get_sample_value("venire_requests_total", labels) or 0

        async def has_read(count):
            await until(lambda: read() >= count, 20)
            assert read() == count

        yield has_read
        await daemon.drained()


async def test_each_line_is_read_once_through_new_files_rotations_and_restarts(project, logs):
    live = logs / "app.jsonl"
    async with following(project, logs) as has_read:  # the folder is not there yet
        append(live, text(2))
        append(logs / "pod-2/app.log", text(2, 100) + text(1, 102)[:9])
        append(logs / ".hidden.jsonl", text(1, 200))
        await has_read(4)
        append(live, text(1, 2))
        rotated = live.rename(logs / "app-20270104.jsonl")
        append(live, text(2, 3))
        await has_read(7)
        append(rotated, text(1, 5))
        append(logs / "app.jsonl.1", live.read_bytes() + text(1, 6))  # copied and truncated
        live.write_bytes(text(1, 7))
        await has_read(10)
        append(live.rename(project.folder / "elsewhere"), text(1, 8))
        await has_read(11)
    append(logs / "app-20270104.jsonl.gz", gzip.compress(rotated.read_bytes() + text(1, 9)))
    rotated.unlink()
    append(logs / "pod-2/app.log", text(1, 102)[9:])
    append(logs / "last.jsonl", text(1, 10))
    async with following(project, logs) as has_read:
        await has_read(3)
    assert len(project.outcomes()) == 14


async def test_short_files_that_begin_alike_all_count(project, logs):
    for name, more in (("a", b""), ("b", b""), ("c", text(1, 1))):
        append(logs / f"{name}.jsonl", text(1) + more)
    async with following(project, logs) as has_read:
        await has_read(4)
    append(logs / "a.jsonl", text(1, 2))
    async with following(project, logs) as has_read:
        await has_read(1)
    assert len(project.outcomes()) == 5


async def test_parquet_waits_for_its_footer_and_bad_files_hold_nothing_up(
    project, logs, caplog, monkeypatch
):
    monkeypatch.setattr("venire.service.ingest.follow_folder.LINGER_SECONDS", 0)
    pq.write_table(pa.Table.from_pylist(rows(300)), table := io.BytesIO())
    append(part := logs / "model=m/part-0.parquet", table.getvalue()[:-20])
    append(logs / "broken.jsonl.gz", b"no gzip")
    append(logs / "sheet.csv", b"a,b\n")
    append(logs / "z.jsonl", text(1, 900))
    async with following(project, logs) as has_read:
        await has_read(1)
        await until(lambda: caplog.text.count("cut off or damaged") == 2)
        append(part, table.getvalue()[-20:])
        await has_read(301)
    assert caplog.text.count("sheet.csv: It is passed over") == 1
    append(logs / "z.jsonl", text(1, 901))
    async with following(project, logs) as has_read:
        await has_read(1)
    assert len(project.outcomes()) == 302


@pytest.mark.parametrize("name", ["s3://bucket/logs", "logs/*.jsonl", "part.parquet"])
async def test_what_cannot_be_followed_is_refused(project, name):
    with pytest.raises(SetupError, match="folder"):
        async with in_process(project, follow=[Path(name)]):
            pass
