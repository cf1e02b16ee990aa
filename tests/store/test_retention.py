"""Retention, expiry and purging."""

import json
import random
import sqlite3
from contextlib import closing

import anyio
import pytest
from clocks import TurnedClock
from serving import in_process, until
from support import JUDGE, rows, settings

from venire.mock import Answer, Failure, MockProvider
from venire.store import Store
from venire.store.admin import retention
from venire.store.admin.exporting import ROWS
from venire.store.admin.purge import RESULT_TABLES, purge
from venire.store.daemon.queue import Arrival, QueueEntry, claim_waiting, enqueue
from venire.store.daemon.span_join import CONTENT, METADATA, store_parts
from venire.store.evidence.labels import Label, gold_revision, save_labels
from venire.store.judging.rollups import roll_up

HOUR = 3600
EXPORTED = {table for table, _ in ROWS.values()} | {
    "votes",
    "outcomes",
    "bodies",
    "runs",
    "samples",
    "unsampled",
}
SECOND_LOGS = {"other_names", "unsampled"}
COUNTS = {"strata", "stream_counts", "paced"}
QUEUE_TABLES = ("queue", "queued_records")
OPEN_UNITS = {"open_units", "unit_parts"}  # the daemon erases them within a day
PURGED = {*SECOND_LOGS, *RESULT_TABLES, *QUEUE_TABLES, "votes", "tallies", "halves"} | OPEN_UNITS
PURGED |= {"themes"}
SWEPT = {
    "labels",
    "themes",
    *SECOND_LOGS,
    "strata",
    "paced",
    "stream_counts",
    "runs",
    "samples",
    "outcomes",
    "votes",
    "bodies",
    "tallies",
    "receipts",
    "owners",
    "claims",
}

# Any other table must be named below, under the reason that it is left alone.
WORK_UNDER_WAY = {"batches", "batch_calls", "batch_costs", "turns", "alerts"}
BOOKKEEPING = {"migrations", "counters", "tallied", "attended", "traffic", "bookmarks", "sessions"}
BOOKKEEPING |= {"source_positions", "source_seen", "sink_scores"}  # hashes, pruned as they are used
CONFIGURATION = {"versions"}
MADE_AGAIN_FROM_LABELS = {"promotions", "validations", "calibrations"}
LOCAL = WORK_UNDER_WAY | BOOKKEEPING | MADE_AGAIN_FROM_LABELS
MADE_AGAIN_FROM_VOTES = {"themes"}
NOT_EXPORTED = (
    LOCAL
    | OPEN_UNITS
    | MADE_AGAIN_FROM_VOTES
    | {*QUEUE_TABLES, "halves", "paced", "tallies", "receipts", "owners", "claims"}
)
NAME_NO_REQUEST = (
    LOCAL | COUNTS | {"receipts", "owners", "claims", "ledger", "attempts", "runs", "samples"}
)
NOT_SWEPT = LOCAL | OPEN_UNITS | {*QUEUE_TABLES, "halves", "picks", "attempts", "ledger"}
NAME_NO_REQUEST |= {"opened_questions"}
NOT_SWEPT |= {"opened_questions"}


def test_every_table_is_covered_or_exempt_on_purpose(tmp_path):
    with Store(tmp_path / "store.db") as store, store.reading() as db:
        tables = db.tables()
        has_ids = "SELECT 1 FROM pragma_table_info(?) WHERE name = 'req_id'"
        assert {table for table in tables if db.query(has_ids, [table])} == {
            *RESULT_TABLES,
            *QUEUE_TABLES,
        }
    assert tables - EXPORTED - NOT_EXPORTED == set()
    assert tables - PURGED - NAME_NO_REQUEST - CONFIGURATION == set()
    assert tables - SWEPT - NOT_SWEPT - CONFIGURATION == set()


def capturing(ttl="720h", retention=0):
    capture = {"request": True, "response": True, "ttl": ttl}
    return settings(outcomes={"retention": retention}) | {"dashboard": {"capture": capture}}


def quoting(clock=None):
    def quote(request):
        return Answer(True, "It says SECRET." if "SECRET" in request.text else "It says enough.")

    return MockProvider(quote, clock=clock)


def count(store, rows_of):
    with store.reading() as db:
        return db.query(f"SELECT COUNT(*) FROM {rows_of}")[0][0]


def rolled_up(store):
    with store.reading() as db:
        return db.query("SELECT SUM(n) FROM tallies WHERE grain = 'day'")[0][0]


@pytest.mark.asyncio
async def test_a_purge_leaves_nothing_of_a_request_and_all_of_the_others(project, store):
    secret = {"id": "SECRET-id", "prompt": "SECRET?", "response": "SECRET", "tags": ("SECRET",)}
    records = [*rows(20), secret, secret | {"response": "SECRET again"}]
    await project.score(quoting(), records, capturing())
    content = project.last_outcomes[-1].content_hash
    with store.writing() as db:
        roll_up(db)
        store_parts(db, METADATA, {"span": b'{"id": "SECRET-id"}', "other": b'{"id": "r1"}'})
        store_parts(db, CONTENT, {"span": b'{"id": "span", "response": "SECRET"}'})
        labels = [Label("SECRET-id", JUDGE, content_hash=content, passed=True)]
        save_labels(db, [*labels, Label("r1", JUDGE, passed=True)])
    spent = project.used_usd()
    project.configure(capturing())

    done = project.run("purge", "--id", "SECRET-id", "--id", "unknown", "--json")

    result = json.loads(done.stdout)
    assert result["erased"] == {"votes": 2, "outcomes": 2, "bodies": 2, "labels": 1, "halves": 2}
    assert result["not_found"] == ["unknown"]
    with store.reading() as db:
        everything = str([db.query(f"SELECT * FROM {table}") for table in db.tables()])
        assert gold_revision(db, JUDGE) == 3
    assert "SECRET" not in everything and content not in everything
    assert [count(store, table) for table in ("votes", "outcomes", "bodies")] == [20] * 3
    assert (count(store, "labels"), rolled_up(store), project.used_usd()) == (1, 20, spent)
    if not project.postgres:  # with the store still open, as under a daemon
        assert not any(b"SECRET" in file.read_bytes() for file in project.store.parent.iterdir())


def test_queued_text_is_erased_and_a_request_that_a_daemon_still_holds_is_named(store, monkeypatch):
    monkeypatch.setattr("venire.store.admin.purge.CLAIM_WAIT", 0)
    places = [QueueEntry(JUDGE, "v", 1), QueueEntry("other", "v", 1)]
    with store.writing() as db:
        enqueue(db, [Arrival(id, id, b"text", places) for id in ("taken", "waiting", "kept")])
        claim_waiting(db, JUDGE, 1, 600)
    assert purge(store, ["taken", "waiting"]) == ({"queue": 2}, [], ["taken"])
    with store.writing() as db:
        assert db.query("SELECT req_id FROM queued_records") == [("kept",)]
        db.execute("UPDATE queue SET claimed_until = 0")  # the daemon died
        assert len(claim_waiting(db, JUDGE, 9, 600)) == 1
        assert db.query("SELECT DISTINCT req_id FROM queue") == [("kept",)]


@pytest.mark.asyncio
async def test_a_purge_waits_for_a_judgment_under_way(project, store):
    provider = MockProvider(latency=0.5)
    async with in_process(project, capturing(), provider) as daemon:
        await daemon.post(rows(1))
        await until(lambda: provider.calls)
        purged = await anyio.to_thread.run_sync(purge, store, ["r0"])
    assert (purged.not_found, purged.being_judged) == ([], [])
    assert [count(store, table) for table in (*RESULT_TABLES, *QUEUE_TABLES, "votes")] == [0] * 7


@pytest.mark.asyncio
@pytest.mark.parametrize("failure", [503, "hang"])
async def test_a_request_purged_in_an_outage_is_never_sent(project, store, failure):
    provider = MockProvider()
    provider.script(Failure(failure), containing="<0>" if failure == "hang" else "<")
    haste = None if failure == "hang" else 50
    async with in_process(project, capturing(), provider, haste=haste, concurrency=1) as daemon:
        await daemon.post(rows(4))
        await until(lambda: provider.calls)
        purged = await anyio.to_thread.run_sync(purge, store, ["r0", "r2"])
        asked = len(provider.calls)
        provider.clear_script()
        await daemon.drained()
    assert purged == ({"queue": 2}, [], [])
    assert not any("<0>" in call.text or "<2>" in call.text for call in provider.calls[asked:])
    assert sorted(o.req_id for o in project.outcomes()) == ["r1", "r3"]
    assert [count(store, table) for table in ("bodies", "votes", *QUEUE_TABLES)] == [2, 2, 0, 0]


def test_rows_that_sqlite_has_moved_between_pages_leave_no_copy(tmp_path):
    chance = random.Random(1)
    ids = [chance.randbytes(12).hex() for _ in range(3000)]
    with Store(tmp_path / "store.db") as store:
        with store.writing() as db:
            for id in ids:
                body = json.dumps({"id": "", "response": "x" * chance.randrange(300)})
                db.execute("INSERT INTO bodies VALUES (?, 'h', 1, 1, ?)", [id, body])
        chance.shuffle(ids)
        purge(store, ids[:2000])
        store.scrub()
    stored = (tmp_path / "store.db").read_bytes()
    assert [id for id in ids if id.encode() in stored] == ids[2000:]


@pytest.mark.asyncio
async def test_a_purge_says_so_when_a_reader_keeps_traces_alive(project):
    await project.score(quoting(), [{"id": "SECRET", "prompt": "Q", "response": "A"}])
    project.configure()
    with closing(sqlite3.connect(project.store, isolation_level=None)) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM outcomes").fetchall()
        done = project.run("purge", "--id", "SECRET", impatient=True)
    assert done.returncode == 1
    assert "still hold traces" in done.stderr


@pytest.mark.asyncio
async def test_text_and_then_outcomes_go_in_their_time_in_small_steps(
    project, location, monkeypatch
):
    monkeypatch.setattr(retention, "STEP", 7)
    clock, config = TurnedClock(), capturing(ttl="2h", retention="4h")
    await project.score(quoting(clock), rows(30), config)
    clock.offset += 1.5 * HOUR
    await project.score(quoting(clock), rows(5, start=30), config)
    watched = ("outcomes", "outcomes WHERE reason IS NOT NULL OR vote_reasons IS NOT NULL")
    watched += ("votes", "votes WHERE reason IS NOT NULL", "bodies")

    async def after(hours):
        async def step(change):
            before = [count(store, rows_of) for rows_of in watched]
            result = await store.write(change)
            assert all(n - count(store, w) <= 7 for n, w in zip(before, watched, strict=True))
            return result

        clock.offset += hours * HOUR
        await retention.sweep(project.plan(config), step)
        return [count(store, rows_of) for rows_of in watched]

    with Store(location, clock) as store:
        with store.writing() as db:
            roll_up(db)
            save_labels(db, [Label(f"r{n}", JUDGE, passed=True) for n in range(8)])
        assert await after(0) == [35, 35, 35, 35, 35]
        assert await after(1) == [35, 5, 35, 5, 5]
        assert await after(2) == [8 + 5, 0, 5, 0, 0]
        assert await after(9) == [8, 0, 0, 0, 0]
        assert count(store, "labels") == rolled_up(store) == 8


@pytest.mark.asyncio
async def test_with_no_ttl_text_lasts_as_long_as_its_outcome_under_score_too(project, store):
    clock, config = TurnedClock(), capturing(ttl=0, retention="100d")
    await project.score(quoting(clock), rows(3), config)
    for days, left in ((99, 3), (2, 0)):
        clock.offset += days * 24 * HOUR
        await project.score(quoting(clock), [], config)
        assert count(store, "bodies") == count(store, "outcomes WHERE reason IS NOT NULL") == left


@pytest.mark.asyncio
async def test_the_daemon_sweeps(project, store):
    clock, config = TurnedClock(), capturing(ttl="1h")
    await project.score(quoting(clock), rows(3), config)
    assert count(store, "bodies") == 3
    clock.offset += 2 * HOUR
    async with in_process(project, config, quoting(clock)):
        await until(lambda: not count(store, "bodies"))
    assert count(store, "outcomes") == 3
