"""The daemon's polls and deliveries."""

import logging
import os
from contextlib import contextmanager

import anyio
import pytest
from clocks import LeapingClock
from receiver import idle_context
from serving import in_process, until
from support import settings

from venire.service.daemon import Daemon
from venire.service.ingest.intake import Intake
from venire.service.ingest.polling import OVERLAP
from venire.service.tool_tasks import PAUSE, SinkTask, SourceTask
from venire.store.daemon.tool_sinks import PATIENCE

pytestmark = pytest.mark.asyncio

CHECK = {"id": "code-output-nonempty", "sample_rate": 1}
HOUR = 3600
only_phoenix = pytest.mark.parametrize("tool", ["phoenix"], indirect=True)


@contextmanager
def polling(project, tool, clock, keys=()):
    """Gives a function that polls once, and returns the ids of the calls that it let in."""
    config = settings(CHECK, sources=[tool.block(**dict(keys))])
    with idle_context(project, config, clock) as service:
        Daemon(service)
        intake, taken = Intake(service, {}), []
        admit, task = intake.admit, SourceTask(service, intake, "tool")

        async def noting(door, items, **more):
            await admit(door, items, **more)
            taken.extend(it.id for it in items)

        async def poll(after=60):
            clock.offset += after
            taken.clear()
            await task.run(service)
            return sorted(taken)

        intake.admit = noting
        yield poll


def clock_of(hours_ago):
    clock = LeapingClock(None)
    clock.offset = -hours_ago * HOUR
    return clock


async def test_what_arrives_late_is_taken_and_nothing_twice(tool, project, location):
    clock = clock_of(hours_ago=6)
    tool.add(ago=9 * HOUR)  # history
    recent = [tool.add(ago=6.5 * HOUR).id for _ in range(4)]
    with polling(project, tool, clock) as poll:
        assert await poll() == recent
        assert await poll(6 * HOUR - 60) == []
        long = tool.add(ago=20 * HOUR, lasts=20 * HOUR)
        assert await poll(0) == [long.id]
        held_up, unfinished = tool.add(ago=5 * HOUR), tool.add(ago=1, root=False)
        assert await poll() == [held_up.id, unfinished.id]
        tool.spans.append(unfinished.root)
        assert await poll() == []
    missed = tool.add(ago=0)
    with polling(project, tool, clock) as poll:  # after three days' stop
        assert await poll(72 * HOUR) == [missed.id]
        assert await poll() == await poll() == []


async def test_another_services_span_may_come_after_its_trace_has_ended(tool, project):
    for _ in range(30):  # so that sweeps are rare
        tool.add(ago=2 * OVERLAP)
    first = tool.add(ago=1)
    with polling(project, tool, clock_of(0)) as poll:
        assert first.id in await poll(0)
        for after in (40, HOUR):
            late = tool.add(root=False)
            late.trace, late.parent = first.trace, first.parent
            late.start, late.end = first.start, first.end
            assert await poll(after) == [late.id]


@pytest.mark.parametrize("tool", ["mlflow", "langfuse"], indirect=True)
async def test_most_polls_do_not_list_the_whole_day(tool, project):
    for _ in range(30):
        tool.add(ago=2 * OVERLAP)
    with polling(project, tool, clock_of(0)) as poll:
        assert len(await poll(0)) == 30
        tool.requests.clear()
        await poll(10)
        assert len(tool.requests) == 2


@only_phoenix
async def test_phoenix_may_start_empty_commit_out_of_order_and_lose_its_data(tool, project):
    with polling(project, tool, clock_of(0)) as poll:
        assert await poll(0) == []
        long = tool.add(ago=5 * HOUR, lasts=5 * HOUR)
        assert await poll() == [long.id]
        slow, quick = tool.add(ago=0), tool.add(ago=0)
        trace, slow.trace = slow.trace, None
        assert await poll() == [quick.id]
        slow.trace = trace
        assert await poll() == [slow.id]
        tool.spans.clear()
        fresh = [tool.add(ago=0).id for _ in range(5)]
        assert await poll() == fresh


async def test_a_poll_that_breaks_off_loses_nothing(tool, project, caplog):
    calls = [tool.add().id for _ in range(7)]
    with polling(project, tool, clock_of(0)) as poll:
        tool.trouble = lambda it: (503, "") if len(tool.requests) > 6 else None
        some = await poll() + await poll()
        assert 0 < len(some) < 7
        tool.trouble = lambda it: None
        assert sorted(some + await poll()) == calls
    assert [it.action for it in caplog.records if it.levelno >= logging.WARNING] == ["tool_failed"]


@only_phoenix
async def test_a_crash_just_after_a_page_was_stored_counts_no_span_twice(tool, project, location):
    tool.add()
    config = settings(CHECK | {"sample_rate": 1e-9}, sources=[tool.block()])
    with idle_context(project, config, clock_of(0)) as service:
        daemon, intake = Daemon(service), Intake(service, {})
        admit = intake.admit

        async def crashing(*arguments, **more):
            await admit(*arguments, **more)
            await daemon.heartbeat.beat()
            raise InterruptedError

        intake.admit = crashing
        with pytest.raises(InterruptedError):
            await SourceTask(service, intake, "tool").run(service)
        await SourceTask(service, Intake(service, {}), "tool").run(service)
        await daemon.heartbeat.beat()
        with service.store.reading() as db:
            assert db.query("SELECT SUM(n) FROM stream_counts") == [(1,)]


@only_phoenix
async def test_a_rejected_search_is_logged_once(tool, project, caplog):
    tool.trouble = lambda it: (422, "")
    with polling(project, tool, clock_of(0)) as poll:
        await poll(), await poll()
    assert [it.action for it in caplog.records] == ["tool_failed"]


@only_phoenix
async def test_a_wrong_project_is_logged_once_with_its_cure(tool, project, caplog):
    with polling(project, tool, clock_of(0), {"project": "shp"}) as poll:
        await poll(), await poll(PAUSE / 2), await poll(PAUSE)
    assert len(tool.requests) == 2
    assert ["Correct `project`" in it.message for it in caplog.records] == [True]


@only_phoenix
async def test_a_score_waits_an_hour_for_its_span(tool, project, location, caplog):
    late, never = tool.add(), tool.add()
    project.configure(settings(CHECK, sources=[tool.block()]))
    assert (await anyio.to_thread.run_sync(lambda: project.run("score", "--from", "tool"))).stdout
    tool.spans.clear()
    clock = clock_of(0)
    with idle_context(project, settings(CHECK, sinks=[tool.block()]), clock) as service:
        task = SinkTask(service, "tool")

        async def deliver(after):
            with service.store.writing() as db:
                sql = "UPDATE sink_scores SET due_at = due_at - ?, staged_at = staged_at - ?"
                db.execute(sql, [after, after])
            await task.run(service)

        await deliver(0)
        tool.spans.append(late)
        await deliver(60)
        assert [it[1] for it in tool.scores] == [late.id] and not caplog.records
        await deliver(PATIENCE)
        tool.spans.append(never)
        await deliver(PATIENCE)
    assert [it.action for it in caplog.records] == ["scores_given_up"] and len(tool.scores) == 1


@only_phoenix
async def test_two_daemons_judge_each_span_once(tool, project, location, provider):
    calls = [tool.add().id for _ in range(5)]
    config = settings(sources=[tool.block(poll="50ms")], sinks=[tool.block()])
    more = {"env": dict(os.environ), "transport": None}
    async with (
        in_process(project, config, **more) as one,
        in_process(project, config, **more) as other,
    ):
        await until(lambda: len(tool.scores) == 5)
        accepted = [it.service.metrics.requests.labels("source", "accepted") for it in (one, other)]
        assert sum(it._value.get() for it in accepted) == 5
    assert [it[1] for it in tool.scores] == calls and len(provider.calls) == 5
