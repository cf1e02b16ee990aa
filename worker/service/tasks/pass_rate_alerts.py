"""Holds each pass rate against its floors. The `alerts` chore posts what this finds."""

from venire.service.context import Service
from venire.service.schedule import PeriodicTask
from venire.service.sinks.episodes import note
from venire.service.sinks.watches import WINDOW, look_at_pass_rates


async def watch(service: Service) -> None:
    await note(service.store, await service.reader.read(look_at_pass_rates, service.config))


def _every(service: Service) -> float | None:
    block = service.config.settings.evals.alerts
    windows = [floor.window or WINDOW for floor in block.pass_rate] if block else []
    # Each look reads much of a window's outcomes, so the looks are spaced by its length.
    return min(max(1, min(windows) / 120), 60) if windows else None


chore = PeriodicTask(watch, _every, once_per_fleet=True)
