"""The pages of runs, failures and versions in a daemon: odd stores, and slow figures."""

import re
import time
from functools import partial
from html import unescape
from threading import Event

import pytest
from outcome_rows import outcome
from serving import in_process, until
from support import JUDGE, judge, rows, settings

from venire.mock import MockProvider
from venire.service.dashboard import analyses, runs
from venire.store.admin.purge import purge
from venire.store.evidence.labels import Label, save_labels
from venire.store.judging.rollups import roll_up
from venire.store.judging.runs import list_runs
from venire.store.judging.saving import save_outcomes
from venire.store.reporting.counts import Scope
from venire.store.reporting.themes import save_themes


async def read_page(daemon, path):
    while (reply := await daemon.client.get(path)).status_code == 202:
        pass
    assert reply.status_code == 200, path
    return reply.text


async def sign_in(daemon):
    await daemon.client.post(
        "/sign-in", data={"token": "admin-token"}, headers={"Origin": daemon.url}
    )


@pytest.mark.asyncio
async def test_an_empty_store_the_stream_pairs_and_outside_outcomes(project, location):
    pairs = judge(id="pair", method="pairwise", criteria="Which is kinder?")
    config = settings(judge(criteria="Is it first?"), pairs)
    async with in_process(project, config) as daemon:
        store, read = daemon.service.store, partial(read_page, daemon)
        await sign_in(daemon)
        assert "No run is stored" in await read("/runs")
        assert "No verdict of pass or fail" in await read("/failures")
        await daemon.post(rows(3))
        await daemon.drained()
        daemon.reload(config := settings(judge(criteria="Is it second?"), pairs))
        assert "Is it first?" in await read("/versions")

        for a in ("One.", "Two."):
            both = [row | {"response_a": a, "response_b": "B."} for row in rows(12, 10)]
            await project.score(MockProvider(), both, config)
        outside = {"source": "judge", "evaluator": "theirs", "content_hash": "outside:tone"}
        with store.writing() as db:
            save_outcomes(db, [outcome(False, **outside, req_id="r0")])
            roll_up(db)
            a, b = (it.id for it in list_runs(db))
            themes = '{"themes": [], "sampled": 77, "unsorted": {}, "spent_usd": 0}'
            save_themes(db, Scope(JUDGE, project.plan(config).evaluators[0].version), themes)
            save_outcomes(db, [outcome(False, evaluator=JUDGE, req_id="gone")])
        assert "without its criteria" in await read("/versions?evaluator=theirs")
        assert "1 of 1 verdict" in await read("/failures?evaluator=theirs")
        assert "theirs" in await read("/request?id=r0")
        assert "Which is kinder?" in await read("/versions?evaluator=pair")
        for path in ("/runs?evaluator=pair&start=99", f"/run?id={a}", f"/compare?a={a}&b={b}"):
            assert a in await read(path)
        assert "77 fails" in await read("/failures")
        purge(store, ["gone"])
        assert "77 fails" not in await read("/failures")


@pytest.mark.asyncio
async def test_slow_figures_come_on_a_later_visit_and_are_reused_until_a_change(
    project, location, monkeypatch
):
    calls, may_end, run_list = [], Event(), runs.run_list

    def slow(db, **more):
        calls.append(time.thread_time())
        may_end.wait(60)
        while time.thread_time() < calls[-1] + 0.02:
            pass
        return run_list(db, **more)

    monkeypatch.setattr(runs, "run_list", slow)
    monkeypatch.setattr(analyses, "WAIT", 0.01)
    async with in_process(project, settings()) as daemon:
        client = daemon.client
        await sign_in(daemon)
        for _ in range(2):
            waiting = await client.get("/runs")
            assert (waiting.status_code, waiting.headers["refresh"]) == (202, "1")
        assert (await client.get("/outcomes")).status_code == 200
        may_end.set()
        await read_page(daemon, "/runs")
        assert "Figures as of" in (await client.get("/runs")).text
        assert len(calls) == 1

        async def times_worked_out():
            await read_page(daemon, "/runs")
            return len(calls)

        store = daemon.service.store
        await daemon.post(rows(2))
        await daemon.drained()
        assert await times_worked_out() == 1
        await store.write(save_labels, [Label("r0", JUDGE, passed=True)])
        assert await times_worked_out() == 2
        purge(store, ["r1"])
        assert await times_worked_out() == 3
        await project.score(MockProvider(), rows(2, 10), settings())
        assert await times_worked_out() == await times_worked_out() == 4
        monkeypatch.setattr(analyses, "REUSED_FOR", 0)
        await client.get("/runs")
        await until(lambda: len(calls) == 5)


@pytest.mark.asyncio
async def test_a_slice_by_length_opens_its_fails(project):
    async with in_process(project, settings()) as daemon:
        own = {"evaluator": JUDGE, "eval_ver": daemon.service.config.plan.evaluators[0].version}
        sized = [outcome(40 < n < 160, **own, req_id=f"r{n}", length=n) for n in range(200)]
        await daemon.service.store.write(save_outcomes, sized)
        await sign_in(daemon)
        found = re.findall(r'href="\.([^"]+)"><bdi>([^<]+)', await read_page(daemon, "/failures"))
        links = {name: unescape(path) for path, name in found}
        for name, lengths in (
            ("up to 40 characters", range(41)),
            ("189 characters or more", range(189, 200)),
        ):
            ids = re.findall(r"request\?id=r(\d+)", await read_page(daemon, links[name]))
            assert sorted(map(int, ids)) == list(lengths)
