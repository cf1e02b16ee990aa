"""Erases captured text and outcomes when their time is up."""

from venire.service.context import Service
from venire.service.schedule import Chore
from venire.store.upkeep import sweep


async def _sweep(service: Service) -> None:
    await sweep(service.config.plan, service.store.write)


chore = Chore(_sweep, every=60, once_per_fleet=True)
