"""Watches this process, and posts every alert that is waiting to the webhook of `evals.alerts`."""

from venire.service.context import Service
from venire.service.outbound.courier import deliver, network_of
from venire.service.outbound.episodes import note
from venire.service.outbound.watches import look_at_process
from venire.service.outbound.webhook import Webhook
from venire.service.schedule import Chore


async def alert(service: Service) -> None:
    if block := service.config.settings.evals.alerts:
        await note(service.store, await service.store.read(look_at_process, service, block))
        async with network_of(service) as network:
            await deliver(Webhook(block, network, service), service)


chore = Chore(alert, lambda service: 1 if service.config.settings.evals.alerts else None)
