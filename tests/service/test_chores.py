import anyio
import pytest
from serving import in_process, until

from venire.service.schedule import PeriodicTask, repeat
from venire.store.daemon.leases import begin_duty


@pytest.mark.asyncio
async def test_a_fleet_chore_never_runs_twice_at_once_and_outlives_its_failures(project):
    events = []

    async def run(service):
        events.append("begin")
        await anyio.sleep(0.03)
        events.append("end")
        raise KeyError

    chore = PeriodicTask(run, every=0.01, once_per_fleet=True)
    async with (
        in_process(project) as one,
        in_process(project) as two,
        anyio.create_task_group() as tasks,
    ):
        for daemon in (one, two):
            tasks.start_soon(repeat, daemon.service, "sweep", chore)
        await until(lambda: len(events) >= 10)
        tasks.cancel_scope.cancel()
    assert events[:10] == ["begin", "end"] * 5


@pytest.mark.asyncio
async def test_a_dead_process_gives_up_its_duty(project):
    async with in_process(project) as daemon:
        write = daemon.service.store.write
        assert await write(begin_duty, "sweep", "dead", 3600, 0)
        assert await write(begin_duty, "sweep", "alive", 3600, 600)
        assert not await write(begin_duty, "sweep", "third", 3600, 600)
