"""Four processes on one PostgreSQL store. One is killed, and the server crashes midway."""

import json
from contextlib import ExitStack
from decimal import Decimal

import pytest
from support import JUDGE, judge, rows, settings, wait_for

from venire.mock import MockProvider
from venire.store import Store

IN_FLIGHT = 16
WAITING = "Waiting for the store"


@pytest.fixture
def provider():
    return MockProvider(latency=0.05, record=False)


@pytest.fixture
def url(provider):
    with provider.serve() as served:
        yield served


def outage(cluster, provider, all_have_noticed):
    """Crash the server and bring it back. Returns the calls made before all had noticed."""
    cluster.crash()
    try:
        at_crash = provider.bill.calls
        wait_for(lambda: all_have_noticed() and not provider.in_flight)
        noticed = provider.bill.calls
        # Idle for long enough to have made hundreds of calls.
        wait_for(lambda: provider.clock.time() > provider.last_call_at + 1.5, 10)
        assert provider.bill.calls == noticed
    finally:
        cluster.start()
    return noticed - at_crash


@pytest.mark.parametrize("cap", [50, 0.5], ids=["ample cap", "tight cap"])
def test_score(project, cluster, own_postgres, provider, url, cap):
    project.configure(settings(judge(cap=cap)))
    records = rows(2500)
    command = ("score", project.log(records), "--json", "--concurrency", IN_FLIGHT)
    logs = [project.folder / f"{n}.log" for n in range(4)]
    with ExitStack() as stack:
        fleet = []
        for log in logs:
            process = project.start(*command, url=url, stderr=stack.enter_context(log.open("w")))
            fleet.append(stack.enter_context(process))
            stack.callback(process.kill)
        wait_for(lambda: provider.bill.calls > 100 and owners(own_postgres) == 4)
        fleet[0].kill()
        late = outage(cluster, provider, lambda: all(WAITING in f.read_text() for f in logs[1:]))
        results = [json.loads(p.communicate()[0])["evaluators"][JUDGE] for p in fleet[1:]]
    outcomes = project.outcomes()
    scored = sum(outcome.status == "scored" for outcome in outcomes)
    print(f"{scored=} {provider.bill.calls=} {late=} {provider.bill.usd=} {project.used_usd()=}")
    assert sorted(outcome.req_id for outcome in outcomes) == sorted(row["id"] for row in records)
    assert provider.bill.usd <= Decimal(str(project.used_usd())) <= cap
    assert late <= 3 * 2 * IN_FLIGHT
    assert provider.bill.calls <= scored + 2 * IN_FLIGHT  # what the killed one had not saved
    if cap == 50:
        assert [result["scored"] for result in results] == [scored] * 3 == [2500] * 3
    else:
        assert [process.returncode for process in fleet[1:]] == [3] * 3
        assert project.used_usd() > 0.95 * cap


def owners(location):
    with Store(location) as store, store.reading() as db:
        return len(db.query("SELECT 1 FROM owners"))
