"""Sends new outcomes to the collector of `evals.otel_export`."""

from venire.service.context import Service
from venire.service.schedule import PeriodicTask
from venire.service.sinks.collector import Collector
from venire.service.sinks.outbox import deliver, network_of


async def export(service: Service) -> None:
    if block := service.config.settings.evals.otel_export:
        async with network_of(service) as network:
            await deliver(Collector(block, network, service), service)


chore = PeriodicTask(
    export, lambda service: 1 if service.config.settings.evals.otel_export else None
)
