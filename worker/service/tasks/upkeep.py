"""Erases captured text and outcomes when their time is up."""

from venire.service.context import Service
from venire.service.schedule import PeriodicTask
from venire.store.admin.retention import sweep


async def _sweep(service: Service) -> None:
    await sweep(service.config.plan, service.store.write)


chore = PeriodicTask(_sweep, every=60, once_per_fleet=True)
