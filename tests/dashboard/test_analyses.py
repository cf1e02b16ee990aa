"""A page does not wait for slow figures."""

import time
from threading import Event

import pytest
from serving import in_process, until
from support import settings

from venire.service.dashboard import analyses, runs


@pytest.mark.asyncio
async def test_slow_figures_come_on_a_later_visit_and_are_reused_for_a_while(project, monkeypatch):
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
        await client.post("/sign-in", data={"token": "admin-token"}, headers={"Origin": daemon.url})
        for _ in range(2):
            waiting = await client.get("/runs")
            assert (waiting.status_code, waiting.headers["refresh"]) == (202, "1")
        assert (await client.get("/outcomes")).status_code == 200
        may_end.set()
        while (await client.get("/runs")).status_code == 202:
            pass
        assert "Figures as of" in (await client.get("/runs")).text
        assert len(calls) == 1
        monkeypatch.setattr(analyses, "REUSED_FOR", 0)
        await client.get("/runs")
        await until(lambda: len(calls) == 2)
