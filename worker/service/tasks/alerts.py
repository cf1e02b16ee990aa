"""Watches this process, and posts every alert that is waiting to the webhook of `evals.alerts`."""

from venire.service.context import Service
from venire.service.schedule import PeriodicTask
from venire.service.sinks.episodes import note
from venire.service.sinks.outbox import deliver, network_of
from venire.service.sinks.watches import look_at_process
from venire.service.sinks.webhook import Webhook


async def alert(service: Service) -> None:
    if block := service.config.settings.evals.alerts:
        await note(service.store, await service.store.read(look_at_process, service, block))
        async with network_of(service) as network:
            await deliver(Webhook(block, network, service), service)


chore = PeriodicTask(alert, lambda service: 1 if service.config.settings.evals.alerts else None)
