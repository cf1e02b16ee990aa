"""Runs the chores, each on its own schedule."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from venire.core import VenireError
from venire.service import tasks as chores
from venire.service.context import Service
from venire.service.http.app import modules_of
from venire.store import StoreUnavailable
from venire.store.daemon.leases import begin_duty, end_duty

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 5.0


@dataclass(frozen=True, slots=True)
class PeriodicTask:
    """Runs at the start, and again `every` seconds after it ends. A failure is logged.

    `every` may be a function, which follows reloads; while it returns None the chore is off.
    With `once_per_fleet`, one process at a time runs it, and the store keeps its schedule across
    restarts. A stop cancels it.
    """

    run: Callable[[Service], Awaitable[object]]
    every: float | Callable[[Service], float | None]
    once_per_fleet: bool = False


async def run_chores(service: Service) -> None:
    async with anyio.create_task_group() as tasks:
        for module in modules_of(chores):
            tasks.start_soon(repeat, service, module.__name__.rpartition(".")[2], module.chore)


async def repeat(service: Service, name: str, chore: PeriodicTask) -> None:
    ended = float("-inf")
    while True:
        every = chore.every(service) if callable(chore.every) else chore.every
        try:
            if every is None:
                pass
            elif chore.once_per_fleet:
                await _run_for_fleet(service, name, chore, every)
            elif not 0 <= service.clock.time() - ended < every:
                await _run(service, name, chore)
                ended = service.clock.time()
        except StoreUnavailable as error:
            log.debug("%s waits for the store. %s", name, error, extra={"action": "chore_waits"})
        await anyio.sleep(_LONGEST_SLEEP if every is None else min(every, _LONGEST_SLEEP))


async def _run_for_fleet(service: Service, name: str, chore: PeriodicTask, every: float) -> None:
    if await service.store.write(begin_duty, name, service.owner, every, service.options.lease):
        await _run(service, name, chore)
        await service.store.write(end_duty, name, service.owner)


async def _run(service: Service, name: str, chore: PeriodicTask) -> None:
    fields = {"action": "chore_failed", "chore": name}
    try:
        await chore.run(service)
    except StoreUnavailable:
        raise
    except VenireError as error:
        log.warning("%s failed. %s", name, error, extra=fields)
    except Exception:
        log.exception("%s failed.", name, extra=fields)
