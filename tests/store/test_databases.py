"""What both databases must do alike."""

import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import anyio
import pytest
from clocks import TurnedClock
from msgspec.structs import replace
from support import rows, settings

from venire.core import SetupError
from venire.judges import Record
from venire.mock import MockProvider
from venire.store import Store, StoreUnavailable
from venire.store.db.counters import next_numbers, read_counter, read_counter_later, set_counter
from venire.store.db.text import as_key
from venire.store.judging.requests import stored_requests
from venire.store.judging.rollups import roll_up
from venire.store.judging.votes import GRACE, claim, claimed_later, renew_owner

LONG = random.Random(1).randbytes(6000).hex()  # too random to compress into an index


def test_many_can_make_one_store_and_take_turns(location):
    def take_numbers(_):
        with Store(location) as store:
            taken = []
            for _ in range(5):
                with store.writing() as db:
                    taken += next_numbers(db, "test", 1)
            return taken

    with ThreadPoolExecutor(4) as threads:
        taken = [n for some in threads.map(take_numbers, range(4)) for n in some]
    assert sorted(taken) == list(range(1, 21))


def test_reading_makes_no_tables(location):
    for _ in range(2):
        with pytest.raises(SetupError, match="no store"):
            Store(location, create=False)


def test_an_error_undoes_the_transaction_and_the_store_goes_on(store):
    with pytest.raises(ZeroDivisionError), store.writing() as db:
        set_counter(db, "test", 1)
        assert read_counter(db, "test") / 0
    with store.reading() as db:
        assert read_counter(db, "test") == 0


def test_a_reader_sees_one_moment(store, location):
    with Store(location) as other, store.reading() as db:
        assert read_counter(db, "test") == 0
        with other.writing() as writer:
            set_counter(writer, "test", 1)
        assert read_counter(db, "test") == 0


def test_values_come_back_alike(store):
    names = ["B", "a", "what?", "é", "100%", "'"]
    with store.writing() as db:
        db.insert("INSERT INTO counters VALUES {values}", [(name, 2**40) for name in names])
        assert db.query("SELECT name FROM counters ORDER BY name") == [(n,) for n in sorted(names)]
        ((total, mean),) = db.query("SELECT SUM(value), AVG(value) FROM counters")
        assert (type(total), total, mean + 0.5) == (int, 6 * 2**40, 2**40 + 0.5)
        assert db.execute("DELETE FROM counters WHERE name IN ('what?', ?)", ["100%"]) == 2


def test_a_later_query_reads_as_of_when_it_was_made(store):
    with store.writing() as db:
        before = read_counter_later(db, "test")
        set_counter(db, "test", 1)
        between = read_counter_later(db, "test")
        set_counter(db, "test", 2)
        assert read_counter(db, "test") == 2
        last = read_counter_later(db, "test")
        assert (last(), between(), before(), last()) == (2, 1, 0, 2)


@pytest.mark.parametrize("why", ["no store", "Upgrade Venire"])
def test_a_store_that_fails_to_open_leaves_no_connection(location, monkeypatch, why):
    if why == "Upgrade Venire":
        with Store(location) as store, store.writing() as db:
            db.execute("INSERT INTO migrations VALUES ('9999_future')")
    elif isinstance(location, Path):
        location.parent.mkdir()
        location.touch()
    driver = sqlite3 if isinstance(location, Path) else import_module("psycopg")
    connect, opened = driver.connect, []
    monkeypatch.setattr(
        driver, "connect", lambda *a, **k: opened.append(connect(*a, **k)) or opened[-1]
    )
    with pytest.raises(SetupError, match=why):
        Store(location, create=False)
    (connection,) = opened
    with pytest.raises(driver.Error, match="closed"):
        connection.cursor()


def test_a_large_write_and_lookup(store):
    names = [f"n{n}" for n in range(40_000)]
    with store.writing() as db:
        db.insert("INSERT INTO counters VALUES {values}", [(name, 1) for name in names])
        sql = "SELECT name FROM counters WHERE name "
        assert sum(len(db.query(sql + among, part)) for among, part in db.among(names)) == 40_000


@pytest.mark.asyncio
async def test_rows_picked_by_concurrent_writers_are_picked_once(store, location):
    def pick(db):
        free = f"SELECT name FROM counters WHERE value = 0 LIMIT 3{db.skip_locked}"
        return db.query(f"UPDATE counters SET value = 1 WHERE name IN ({free}) RETURNING name")

    async def pick_all():
        with Store(location) as own:
            while some := await own.write_concurrently(pick):
                picked.extend(some)

    picked, names = [], [(f"n{n:02}",) for n in range(60)]
    with store.writing() as db:
        db.insert("INSERT INTO counters VALUES {values}", [(*name, 0) for name in names])
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(pick_all)
    assert sorted(picked) == names


@pytest.mark.asyncio
async def test_odd_text_spoils_no_commit_and_is_not_paid_for_twice(project, location):
    ids = ["a\0", "a\ufffd", "\0a", LONG, LONG + "x", "語" * 300]
    odd = [Record(id, f"Q\0{n}", "A", case="c\0", tags=("t\0",)) for n, id in enumerate(ids)]
    config = settings() | {"dashboard": {"capture": {"request": True, "response": True}}}
    provider = MockProvider()
    odd[0] = replace(odd[0], model=LONG, case=LONG, span_id=LONG, tags=(LONG,))
    for _ in range(2):
        await project.score(provider, [*odd, *rows(3)], config)
        assert [o.req_id for o in project.last_outcomes] == [*ids, "r0", "r1", "r2"]
    assert sum(day.calls for day in project.spend()) == 9
    assert [o.status for o in project.outcomes()] == ["scored"] * 9
    with Store(location) as store:
        with store.writing() as db:
            roll_up(db)
        kept = {request.record.id: request.record.prompt for request in stored_requests(store)}
    assert kept[LONG] == "Q\x003"


@pytest.mark.asyncio
async def test_after_an_outage_the_others_have_time_to_renew_their_claims(location):
    def claimed(db, keys):
        return claimed_later(db, keys)()

    def fail(db):
        raise StoreUnavailable

    clock = TurnedClock()
    with Store(location, clock) as store:
        await store.write(renew_owner, "other", 8)
        await store.write(claim, "other", [b"vote"])
        with pytest.raises(StoreUnavailable):
            await store.write(fail)
        clock.offset += 60
        assert await store.write(claimed, [b"vote"]) == {b"vote"}
        clock.offset += GRACE
        assert await store.write(claimed, [b"vote"]) == set()


@pytest.mark.asyncio
async def test_claims_outlast_an_outage_in_which_transactions_begin_but_fail(tmp_path):
    def fill_the_disk(db):
        raise StoreUnavailable

    clock = TurnedClock()
    with Store(tmp_path / "store.db", clock) as store:
        await store.write(renew_owner, "other", 8)
        await store.write(claim, "other", [b"vote"])
        for _ in range(100):
            with pytest.raises(StoreUnavailable):
                await store.write(fill_the_disk)
            clock.offset += 0.2
        assert await store.write(lambda db: claimed_later(db, [b"vote"])()) == {b"vote"}


@pytest.mark.asyncio
async def test_a_dead_owners_claims_lapse_although_the_store_keeps_failing_for_a_moment(tmp_path):
    def fail(db):
        raise StoreUnavailable

    clock = TurnedClock()
    with Store(tmp_path / "store.db", clock) as store:
        await store.write(renew_owner, "other", 8)
        await store.write(claim, "other", [b"vote"])
        for _ in range(100):
            with pytest.raises(StoreUnavailable):
                await store.write(fail)
            clock.offset += 0.2
            claimed = await store.write(lambda db: claimed_later(db, [b"vote"])())
        assert claimed == set()


def test_half_a_character_is_stored_as_a_replacement(store):
    with store.writing() as db:
        db.insert("INSERT INTO counters VALUES {values}", [("a\ud83d", 1), (as_key("b\ud83d"), 2)])
        assert read_counter(db, "a\ufffd") == read_counter(db, "a\ud83d") == 1
        assert read_counter(db, as_key("b\ud83d")) == 2
        assert read_counter(db, as_key("b\ud83e")) == 0
