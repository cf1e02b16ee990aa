from collections import Counter

import pytest
from clocks import HastyClock, TurnedClock
from prometheus_client.parser import text_string_to_metric_families
from serving import in_process, until
from support import JUDGE, judge, rows, settings

from venire.core import SetupError
from venire.mock import Failure, MockProvider
from venire.pipeline.work import Job
from venire.service.ingest.holding import Holder
from venire.service.tasks import GRACE_SECONDS, clean_up_queue
from venire.store import StoreUnavailable
from venire.store.daemon.queue import backlogs

pytestmark = pytest.mark.asyncio

NOON = 1_800_014_400


def other(**more):
    return judge(id="other", model="gpt-6-luna", criteria="Is it polite?", **more)


def fates(project):
    return Counter((o.evaluator, o.cause or o.status) for o in project.outcomes())


async def metrics(daemon):
    families = text_string_to_metric_families((await daemon.client.get("/metrics")).text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


async def test_a_stalled_evaluator_does_not_shut_out_the_other(project, location, caplog):
    caplog.set_level("INFO", "venire")
    provider = MockProvider(clock=HastyClock(200, NOON))
    provider.script(Failure(503), model="gpt-6-luna")
    config = settings(judge(), other(), backlog={"max_requests": 20})
    async with in_process(project, config, provider) as daemon:
        state = daemon.service.evaluators["other"]
        await daemon.post(rows(20))
        await daemon.drained(JUDGE)
        await until(lambda: "HTTP 503" in caplog.text)
        assert not state.stopped
        await daemon.daemon.heartbeat.beat()
        provider.clock.offset += 301
        await until(lambda: state.stalled and "no answer" in (state.stopped or ""))
        assert "HTTP 503" in state.stopped
        assert (await daemon.post(rows(15, 20))).json()["accepted"] == 15
        await daemon.drained(JUDGE)
        assert fates(project) == {(JUDGE, "scored"): 35, ("other", "backlog"): 15}
        provider.script(True)
        await daemon.drained()
        await until(lambda: not state.stopped and "answers again" in caplog.text)
    assert fates(project)["other", "scored"] == 20
    told = [r.action for r in caplog.records if getattr(r, "evaluator", None) == "other"]
    assert sorted(told) == ["backlog_full", "evaluator_stopped", "provider_back", "provider_outage"]


@pytest.mark.parametrize("count", [3, 20])
async def test_requests_too_dear_do_not_shut_the_judge(project, count):
    async with in_process(project, settings(judge(cap=0.1)), MockProvider()) as daemon:
        await daemon.post(rows(count, padding=20_000))
        await daemon.drained()
        await daemon.daemon.heartbeat.beat()
        assert not daemon.service.evaluators[JUDGE].cap_used_up
        await daemon.post(rows(10, count))
        await daemon.drained()
    assert fates(project) == {(JUDGE, "budget"): count, (JUDGE, "scored"): 10}


async def test_no_request_is_lost_to_an_error_that_all_of_them_get(project):
    provider = MockProvider(Failure(400, message="This account needs something new."))
    async with in_process(project, provider=provider, haste=200) as daemon:
        await daemon.post(rows(40))
        await until(lambda: daemon.service.evaluators[JUDGE].stopped)
        provider.script(Failure(400), containing="<7>")
        provider.script(lambda call: None if "<7>" in call.text else True)
        await daemon.drained()
    assert fates(project) == {(JUDGE, "scored"): 39, (JUDGE, "provider_error"): 1}


async def test_a_model_that_hangs_leaves_room_for_another_at_the_same_endpoint(project):
    provider = MockProvider()
    provider.script(Failure("hang"), model="gpt-6-luna")
    async with in_process(project, settings(other(), judge()), provider, concurrency=4) as daemon:
        await daemon.post(rows(40))
        await until(lambda: not daemon.service.evaluators[JUDGE].backlog, 20)
        assert fates(project) == {(JUDGE, "scored"): 40}
        daemon.daemon.stop()


@pytest.mark.parametrize("fault", [Failure("no_credit"), "prose, and no verdict"])
async def test_a_stopped_evaluator_keeps_its_requests_and_recovers(project, fault):
    provider = MockProvider(fault)
    async with in_process(project, provider=provider, haste=200, concurrency=2) as daemon:
        state = daemon.service.evaluators[JUDGE]
        await daemon.post(rows(60))
        await until(lambda: state.stopped)
        asked = len(provider.calls)
        await until(lambda: len(provider.calls) >= asked + 2)
        assert (await metrics(daemon))["venire_evaluator_stopped", JUDGE] == 1
        provider.script(True)
        await daemon.drained()
        assert state.stopped is None
    assert len(project.outcomes()) == 60
    assert fates(project)[JUDGE, "scored"] >= (60 if isinstance(fault, Failure) else 40)


async def test_a_request_that_breaks_the_judging_blocks_no_other(project, monkeypatch):
    def breaks(self, judge, work, make=Job.__init__):
        if work.record.id == "r2":
            raise KeyError(work.record.prompt)
        make(self, judge, work)

    monkeypatch.setattr(Job, "__init__", breaks)
    async with in_process(project, haste=200) as daemon:
        await daemon.post(rows(6))
        await daemon.drained()
    assert fates(project) == {(JUDGE, "scored"): 5, (JUDGE, "internal_error"): 1}


async def test_the_cap_refuses_the_rest_of_the_day_and_no_more(project, location):
    provider = MockProvider(clock=TurnedClock(NOON))
    config = settings(judge(cap=0.01), pacing={"enabled": False})
    async with in_process(project, config, provider) as daemon:
        state = daemon.service.evaluators[JUDGE]
        await daemon.post(rows(100))
        await daemon.drained()
        await until(lambda: state.cap_used_up)
        first_day = fates(project)
        assert 0 < provider.bill.usd <= 0.01
        shown = await metrics(daemon)
        provider.clock.offset += 86_400
        await until(lambda: not state.cap_used_up)
        await daemon.post(rows(2, 100))
        await daemon.drained()
    assert first_day[JUDGE, "scored"] + first_day[JUDGE, "budget"] == 100
    assert fates(project) - first_day == {(JUDGE, "scored"): 2}
    assert shown["venire_verdicts_total", JUDGE, "pass"] == first_day[JUDGE, "scored"]
    assert shown["venire_outcomes_total", "budget", JUDGE, "refused"] == first_day[JUDGE, "budget"]
    assert shown["venire_latency_seconds_count", JUDGE] == 100
    assert shown["venire_requests_total", "requests", "accepted"] == 100
    assert 0 < shown["venire_spend_usd", JUDGE] <= shown["venire_cap_usd", JUDGE] == 0.01


async def test_a_reload_under_load_loses_and_doubles_nothing(project, location):
    provider = MockProvider(latency=0.01)
    async with in_process(project, provider=provider, concurrency=8) as daemon:
        await daemon.post(rows(300))
        for cap in (4, 3, 2):
            asked = len(provider.calls)
            await until(lambda asked=asked: len(provider.calls) > min(asked + 20, 299))
            daemon.reload(settings(judge(cap=cap), other()))
        await daemon.post(rows(5, 300))
        await daemon.drained()
    assert fates(project) == {(JUDGE, "scored"): 305, ("other", "scored"): 5}
    assert len(provider.calls) == 310


async def test_a_reload_that_cannot_take_over_changes_nothing(project):
    async with in_process(project) as daemon:
        before = daemon.service.config
        with pytest.raises(SetupError, match=r"evals\.validation"):
            daemon.reload(settings(judge(), validation={"min_kappa": 0.7}))
        with pytest.raises(SetupError, match="UNSET_KEY"):
            daemon.reload(settings(judge(api_key_env="UNSET_KEY")))
        assert daemon.service.config is before
        await daemon.post(rows(3))
        await daemon.drained()
    assert fates(project) == {(JUDGE, "scored"): 3}


async def test_what_waits_for_a_removed_evaluator_is_refused_in_the_end(project, location):
    provider = MockProvider(Failure("bad_key"), clock=TurnedClock(NOON))
    async with in_process(project, provider=provider) as daemon:
        service = daemon.service
        await daemon.post([row | {"trace_id": "t1"} for row in rows(3)])
        await until(lambda: service.evaluators[JUDGE].stopped)
        daemon.reload(settings(other()))
        for seconds, waiting in ((GRACE_SECONDS / 2, {JUDGE: 3}), (GRACE_SECONDS, {})):
            provider.clock.offset += seconds
            await clean_up_queue(service)
            assert await service.store.read(backlogs) == waiting
        assert await service.store.read(lambda db: db.query("SELECT 1 FROM queued_records")) == []
    assert fates(project) == {(JUDGE, "evaluator_removed"): 3}
    assert {o.trace_id for o in project.outcomes()} == {"t1"}


async def test_a_reload_may_remove_an_evaluator_while_a_body_is_being_taken(project, monkeypatch):
    async def reload_meanwhile(*_):
        daemon.reload(settings(other()))
        return []

    async with in_process(project, settings(judge(), other())) as daemon:
        monkeypatch.setattr(Holder, "for_last_calls", reload_meanwhile)
        assert (await daemon.post(rows(3))).status_code == 200
        await daemon.drained("other")
        assert await daemon.service.store.read(backlogs) == {JUDGE: 3}
    assert fates(project) == {("other", "scored"): 3}


async def test_with_the_store_away_nothing_is_accepted(project, monkeypatch):
    def away(*_, **__):
        raise StoreUnavailable("The disk is full.")

    async with in_process(project, lease=1) as daemon:
        with monkeypatch.context() as patch:
            patch.setattr("venire.store.db.sqlite.SQLite.transaction", away)
            answer = await daemon.post(rows(3))
            assert (answer.status_code, "Retry-After" in answer.headers) == (503, True)
            await until(lambda: not daemon.service.store_is_up)
            assert (await daemon.client.get("/readyz")).status_code == 503
            assert (await daemon.client.get("/healthz")).status_code == 200
            assert (await metrics(daemon))["venire_store_up",] == 0
        await until(lambda: daemon.service.store_is_up)
        await daemon.post(rows(2, 3))
        await daemon.drained()
    assert sorted(o.req_id for o in project.outcomes()) == ["r3", "r4"]


async def test_a_store_whose_file_is_gone_accepts_nothing_until_it_is_back(project):
    async with in_process(project, lease=1) as daemon:
        moved = project.store.rename(project.folder / "moved.db")
        assert (await daemon.post(rows(3))).status_code == 503
        await until(lambda: not daemon.service.store_is_up)
        assert (await daemon.client.get("/readyz")).status_code == 503
        moved.rename(project.store)
        await daemon.post(rows(2, 3))
        await daemon.drained()
    assert sorted(o.req_id for o in project.outcomes()) == ["r3", "r4"]


async def test_a_paid_probe_is_logged_with_what_it_lost(project, caplog):
    provider = MockProvider(Failure("disconnect"), clock=HastyClock(200, NOON))
    async with in_process(project, settings(judge(cap=0.2)), provider, concurrency=1) as daemon:
        await daemon.post(rows(9))
        await until(lambda: any(getattr(r, "retry_in", 0) > 3600 for r in caplog.records))
        await until(lambda: "Requests wait for" in caplog.text)
    assert "counts as spent" in caplog.text
    assert "The connection broke" in caplog.text
    assert project.used_usd() <= 0.04
