"""Four processes on one PostgreSQL store. One is killed, and the server crashes midway."""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from functools import partial

import pytest
from labelling import CAPTURE
from serving import as_command
from support import judge, rows, settings, wait_for

from venire.mock import MockProvider
from venire.store import Store

IN_FLIGHT = 16
WAITING = "Waiting for the store"
AMPLE, TIGHT = 50, 0.5

on_request = pytest.mark.skipif(not os.environ.get("VENIRE_LONG"), reason="set VENIRE_LONG=1")


@pytest.fixture
def provider():
    return MockProvider(latency=0.05, record=False)


@pytest.fixture
def url(provider):
    with provider.serve() as served:
        yield served


@contextmanager
def outage(cluster, provider, all_have_noticed):
    """Crash the server and bring it back. Nothing is spent in between."""
    cluster.crash()
    try:
        at_crash = provider.bill.calls
        wait_for(lambda: all_have_noticed() and not provider.in_flight)
        noticed = provider.bill.calls
        assert noticed - at_crash <= 3 * 2 * IN_FLIGHT  # reserved before the crash
        yield
        # Idle for long enough to have made hundreds of calls.
        wait_for(lambda: provider.clock.time() > provider.last_call_at + 1.5, 10)
        assert provider.bill.calls == noticed
    finally:
        cluster.start()


@pytest.mark.parametrize("cap", [TIGHT, pytest.param(AMPLE, marks=on_request)])
def test_score(project, cluster, own_postgres, provider, url, cap):
    project.configure(settings(judge(cap=cap)))
    records = rows(2500)
    command = ("score", project.log(records), "--json", "--concurrency", IN_FLIGHT)
    logs = [project.folder / f"{n}.log" for n in range(4)]
    with ExitStack() as stack:
        fleet = []
        for log in logs:
            stderr = stack.enter_context(log.open("w"))
            process = project.start(*command, "--run", f"n{log.stem}", url=url, stderr=stderr)
            fleet.append(stack.enter_context(process))
            stack.callback(process.kill)
        wait_for(lambda: provider.bill.calls > 100 and count(own_postgres, "owners") == 4)
        with Store(own_postgres) as store, store.reading() as db:
            ((latest,),) = db.query("SELECT name FROM runs ORDER BY number DESC LIMIT 1")
        fleet.pop(killed := int(latest[1:])).kill()  # it has replaced the others by now
        del logs[killed]
        with outage(cluster, provider, lambda: all(WAITING in f.read_text() for f in logs)):
            pass
        assert [process.wait() for process in fleet] == [0 if cap == AMPLE else 3] * 3
    assert_the_promises(project, provider, records, cap)


@pytest.mark.parametrize("cap", [AMPLE, pytest.param(TIGHT, marks=on_request)])
def test_serve(project, cluster, own_postgres, provider, url, cap):
    project.configure(settings(judge(cap=cap), pacing={"enabled": False}))
    records = rows(2500)

    def post(daemon, some):
        return daemon.client.post("/v1/requests", json={"requests": some}).status_code

    def all_have_noticed():
        return all(WAITING in daemon.log_file.read_text() for daemon in fleet[1:])

    with ExitStack() as stack:
        start = partial(as_command, project, "--concurrency", IN_FLIGHT, url=url)
        fleet = [stack.enter_context(start()) for _ in range(4)]
        for n in range(8):
            assert post(fleet[n % 4], records[n * 250 : n * 250 + 250]) == 200
        wait_for(lambda: provider.bill.calls > 100)
        fleet[0].process.kill()
        with outage(cluster, provider, all_have_noticed):
            assert post(fleet[1], records[2000:]) == 503
        for daemon in fleet[1:]:  # as a sender that retries might
            assert post(daemon, records[1900:]) == 200
        wait_for(lambda: not count(own_postgres, "queue"), 120)
        assert [daemon.stop() for daemon in fleet[1:]] == [0] * 3
    assert_the_promises(project, provider, records, cap)


def assert_the_promises(project, provider, records, cap):
    outcomes = project.outcomes() + past_the_break(project)
    scored = sum(outcome.status == "scored" for outcome in outcomes)
    print(f"{scored=} {provider.bill.calls=} {provider.bill.usd=} {project.used_usd()=}")
    assert sorted(outcome.req_id for outcome in outcomes) == sorted(row["id"] for row in records)
    assert provider.bill.usd <= Decimal(str(project.used_usd())) <= cap
    assert provider.bill.calls <= scored + 2 * IN_FLIGHT  # what the killed one had not saved
    assert scored == len(records) or project.used_usd() > 0.95 * cap


def past_the_break(project):
    """Verdicts that a capped run has beyond its uniform sample. They are kept, but not counted."""
    pooled = (
        "FROM samples WHERE samples.run = outcomes.run AND pooled = 1 AND counted_earlier = '[]'"
    )
    return project.outcomes(
        f"standing = 0 AND status = 'scored' AND draw >= (SELECT covers {pooled})"
    )


def count(location, table):
    with Store(location) as store, store.reading() as db:
        return db.query(f"SELECT COUNT(*) FROM {table}")[0][0]


@on_request
def test_daemons_that_get_the_same_traffic_never_deadlock(project, postgres):
    """Each gets every row, in its own order, so that their writes meet on the same rows."""
    project.postgres, provider = postgres, MockProvider(latency=0.01)
    sessions = judge(AMPLE, id="sessions", criteria="Solved?") | {"unit": "session", "idle": "3s"}
    evaluators = judge(AMPLE), judge(AMPLE, id="polite", criteria="Polite?"), sessions
    project.configure(settings(*evaluators, pacing={"enabled": False}) | CAPTURE)
    records = [row | {"session": f"s{n % 100}"} for n, row in enumerate(rows(600))]

    def send(daemon):
        for start in range(0, len(records), 50):
            some = random.sample(records[start : start + 50], 50)
            daemon.client.post("/v1/requests", json={"requests": some}).raise_for_status()

    with provider.serve() as url, ExitStack() as stack, ThreadPoolExecutor(3) as threads:
        fleet = [stack.enter_context(as_command(project, url=url)) for _ in range(3)]
        list(threads.map(send, fleet))
        wait_for(lambda: count(postgres, "outcomes") >= 1300 and not count(postgres, "queue"), 120)
        assert [daemon.stop() for daemon in fleet] == [0] * 3
    keys = [(o.evaluator, o.req_id) for o in project.outcomes() if o.status == "scored"]
    assert len(keys) == len(set(keys)) == 1300
    assert sum("[[step" not in call.text for call in provider.calls) == 1200
    with Store(postgres) as store, store.reading() as db:
        sql = "SELECT bucket, SUM(n) FROM stream_counts WHERE evaluator = 'polite' GROUP BY bucket"
        assert dict(db.query(sql)) == {"not_sampled": 0, "sampled": 600, "repeated": 1200}
        assert db.query("SELECT req_id FROM queued_records WHERE req_id LIKE 'r%'") == []
        sql = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"
        assert db.query(sql) == [(0,)]
