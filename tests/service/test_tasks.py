from dataclasses import replace

import anyio
import pytest
from receiver import idle_context
from serving import in_process, until

from venire.core import Clock
from venire.service.tasks import PeriodicTask, repeat
from venire.store.daemon.leases import acquire_lease, release_lease


@pytest.mark.asyncio
async def test_a_fleet_task_never_runs_twice_at_once_and_outlives_its_failures(project):
    events = []

    async def run(service):
        events.append("begin")
        await anyio.sleep(0.03)
        events.append("end")
        raise KeyError

    task = PeriodicTask("sweep", run, every=0.01, once_per_fleet=True)
    async with (
        in_process(project) as one,
        in_process(project) as two,
        anyio.create_task_group() as tasks,
    ):
        for daemon in (one, two):
            tasks.start_soon(repeat, daemon.service, task)
        await until(lambda: len(events) >= 10)
        tasks.cancel_scope.cancel()
    assert events[:10] == ["begin", "end"] * 5


@pytest.mark.asyncio
async def test_a_task_that_outlasts_its_lease_keeps_it(project, location):
    running = anyio.Event()

    async def run(service):
        running.set()
        await anyio.sleep_forever()

    with idle_context(project, None, Clock()) as service:
        service.options = replace(service.options, lease=1)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(repeat, service, PeriodicTask("slow", run, 1, once_per_fleet=True))
            await running.wait()
            await anyio.sleep(1.5)
            assert not await service.store.write(acquire_lease, "task:slow", "other", 600)
            tasks.cancel_scope.cancel()


@pytest.mark.asyncio
async def test_a_lapsed_lease_is_free_at_once_and_a_released_one_after_its_interval(
    project, location
):
    with idle_context(project, None) as service:
        write = service.store.write
        assert await write(acquire_lease, "sweep", "dead", 0, 3600)
        assert await write(acquire_lease, "sweep", "alive", 600, 3600)
        await write(release_lease, "sweep", "dead")
        assert not await write(acquire_lease, "sweep", "third", 600)
        await write(release_lease, "sweep", "alive")
        assert not await write(acquire_lease, "sweep", "alive", 600, 3600)
        assert await write(acquire_lease, "sweep", "third", 600, 0)  # a reload shortened it
