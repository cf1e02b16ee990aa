"""What can go wrong between a process and its PostgreSQL server."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from threading import Event

import anyio
import psycopg
import pytest
from support import rows, wait_for

from venire.core import SetupError
from venire.mock import Answer, MockProvider
from venire.plan import Postgres
from venire.store import Store, StoreUnavailable
from venire.store.db import postgres as driver
from venire.store.db.counters import next_numbers, read_counter, set_counter
from venire.transports import Egress


def at(url, *hosts):
    return Postgres(Egress("allow", frozenset(hosts) or None), "URL", {"URL": url})


def once(sign, fault):
    faults = [fault]
    return lambda data: faults.pop() if faults and sign in data else None


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(driver, "LONGEST_STALL", 0.4)
    monkeypatch.setattr(driver, "LOCK_WAIT", 0.8)


@pytest.mark.parametrize(
    ("url", "cure"),
    [
        ("", "unset or empty"),
        ("mysql://alice:hunter2@127.0.0.1:{port}/shop", "must hold a URL"),
        ("postgresql://alice:hunter2%@127.0.0.1:{port}/shop", "percent-encoded"),
        ("postgresql://alice:hunter2@127.0.0.1:{port}/shop", "user or password"),
        ("postgresql+psycopg://tester:hunter2@127.0.0.1:{port}/shop", "no such database"),
        ("postgresql://tester:hunter2@127.0.0.1:{port}/shop?sslmode=require", "TLS"),
        ("postgresql://alice:hunter2@/shop?host={folder}", "Is it running"),
    ],
)
def test_a_bad_url_is_explained_and_never_shown(project, cluster, own_postgres, url, cure):
    project.configure()
    url = url.format(port=cluster.port, folder=project.folder)
    done = project.run("spend", env={"STORE_URL": url})
    assert done.returncode == 2
    assert cure in done.stderr
    for secret in ("alice", "hunter2", "127.0.0.1", "shop", str(project.folder), "Traceback"):
        assert secret not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("url", "variables"),
    [
        ("postgresql://127.0.0.1:{port}/postgres", {}),
        ("postgresql://localhost:{port},127.0.0.1:{port}/postgres", {}),
        ("postgresql://localhost:{port}/postgres?host=127.0.0.1", {}),
        ("postgresql://localhost:{port}/postgres?hostaddr=127.0.0.1", {}),
        ("postgresql://localhost:{port}/postgres", {"PGHOSTADDR": "127.0.0.1"}),
        ("postgresql://localhost:{port}/postgres?service=other", {}),
        ("postgresql:///postgres?port={port}", {"PGHOST": "127.0.0.1"}),
    ],
)
def test_every_host_that_could_be_tried_must_be_allowed(relay, monkeypatch, url, variables):
    heard = []
    relay.fault = heard.append
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SetupError, match=r"egress\.hosts"):
        Store(at(url.format(port=relay.port), "localhost"))
    assert not heard
    monkeypatch.undo()
    Store(at(f"postgresql://tester@127.0.0.1:{relay.port}/postgres", "127.0.0.1")).close()
    assert heard


def test_a_missing_extra_is_named(monkeypatch):
    for module in ("venire.store.db.postgres", "venire.store.db.connection"):
        monkeypatch.delitem(sys.modules, module)
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(SetupError, match=r"pip install.*\[postgres\]"):
        Store(at(""))


def test_a_plain_user_needs_only_its_schema_and_other_tables_are_left_alone(cluster, own_postgres):
    location = at(cluster.url.replace("tester", "plain:secret"))
    with psycopg.connect(cluster.url, autocommit=True) as server:
        server.execute("CREATE USER plain PASSWORD 'secret'; CREATE TABLE migrations (theirs INT)")
        with pytest.raises(SetupError, match="schema venire"):
            Store(location)
        server.execute("CREATE SCHEMA venire AUTHORIZATION plain")
        Store(location).close()
        assert server.execute("SELECT theirs FROM migrations").fetchall() == []


def test_the_servers_clock_gives_the_day(postgres, monkeypatch):
    began = time.time()
    monkeypatch.setattr(time, "time", lambda: began - 3 * 86_400)
    with Store(postgres) as store, store.writing() as db:
        assert db.now == pytest.approx(began, abs=600)


def test_a_restart_between_transactions_goes_unnoticed(cluster, own_postgres):
    with Store(own_postgres) as store:
        with store.writing() as db:
            set_counter(db, "test", 7)
        cluster.crash()
        cluster.start()
        with store.reading() as db:
            assert read_counter(db, "test") == 7


@pytest.mark.asyncio
@pytest.mark.parametrize("fault", ["lose answer", "lose request"])
async def test_a_write_repeated_after_a_broken_commit_counts_once(
    relay, own_postgres, short_waits, fault
):
    with Store(own_postgres) as store:
        relay.fault = once(b"COMMIT\0", fault)
        with pytest.raises(StoreUnavailable):
            await store.write(next_numbers, "test", 5)
        assert await store.write(next_numbers, "other", 1) == range(1, 2)
        assert await store.write(next_numbers, "test", 5) == range(1, 6)
        assert await store.write(next_numbers, "test", 5) == range(6, 11)


@pytest.mark.asyncio
@pytest.mark.parametrize("every", [2, 3, 5])
async def test_lost_answers_double_no_cost_and_strand_no_claim(project, relay, every):
    commits, wrote = count(), []

    def lose_some(data):
        wrote.extend(sign for sign in (b"INTO claims", b"INTO outcomes") if sign in data)
        if b"COMMIT\0" in data and wrote:
            wrote.clear()
            return None if next(commits) % every else "lose answer"
        return None

    Store(project.store).close()  # a migration inserts outcomes too
    relay.fault = lose_some
    provider = MockProvider(lambda request: "nonsense" if "0>" in request.text else Answer(True))
    await project.score(provider, rows(300))
    outcomes = project.outcomes()
    assert len(outcomes) == provider.bill.calls == 300
    assert sum(outcome.status == "failed" for outcome in outcomes) == 30
    assert sum(o.cost_usd for o in outcomes) == pytest.approx(float(provider.bill.usd))
    assert project.used_usd() == float(provider.bill.usd)


@pytest.mark.asyncio
async def test_a_commit_holds_the_fleets_lock_for_two_round_trips(project, relay):
    sync, sent = b"S\0\0\0\x04", bytearray()
    Store(project.store).close()
    # The client waits after each Sync. The same bytes can also occur among the parameters.
    relay.fault = lambda data: sent.extend(data + b"<waits>" * data.endswith(sync))
    await project.score(MockProvider(), rows(300))
    judging = [part for part in sent.split(b"BEGIN ISOLATION") if b"INTO owners" in part]
    assert max(part.count(b"<waits>") for part in judging) == 5
    turn = f"pg_advisory_xact_lock({driver._LOCK}, 0)".encode()
    assert not any(turn in part for part in judging if b"INTO claims" in part)
    saving = [part.partition(turn)[2] for part in judging if b"INTO outcomes" in part]
    assert {part.count(b"<waits>") for part in saving} == {2}


@pytest.mark.parametrize("where", ["between statements", "within a statement", "in its turn"])
def test_a_frozen_writer_loses_the_lock(cluster, relay, own_postgres, short_waits, where):
    holding, thawed = Event(), Event()

    def write(store, change):
        if where == "in its turn":  # then others wait for it in the middle of their transactions
            return anyio.run(store.write_concurrently, lambda db: db.lock_results() or change(db))
        with store.writing() as db:
            return change(db)

    def freeze(db):
        next_numbers(db, "test", 100)
        if where != "between statements":
            relay.fault = once(b"frozen", "stall")
            holding.set()
            db.query("SELECT 'frozen'")
        holding.set()
        thawed.wait(60)

    def take_a_number(store):
        try:
            return taken.extend(write(store, lambda db: next_numbers(db, "test", 1))) or True
        except StoreUnavailable:
            return False

    taken = []
    direct = replace(own_postgres, environ={"STORE_URL": cluster.url})
    with Store(own_postgres) as slow, Store(direct) as other, ThreadPoolExecutor(1) as thread:
        frozen = thread.submit(write, slow, freeze)
        assert holding.wait(60)
        wait_for(lambda: take_a_number(other), 20)
        thawed.set()
        assert isinstance(frozen.exception(), StoreUnavailable)
    assert taken == [1]


def test_a_server_that_stops_answering_is_given_up(relay, own_postgres, monkeypatch):
    with Store(own_postgres) as store:
        relay.fault = lambda data: "stall" if b"BEGIN" in data else None
        monkeypatch.setattr(driver, "_WRITE_TIMEOUT", 0.2)
        with pytest.raises(StoreUnavailable, match="no answer"), store.writing():
            pass
