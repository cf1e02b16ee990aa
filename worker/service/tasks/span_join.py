"""Files evaluation events that knew only their span under that span's request."""

from venire.service.context import Service
from venire.service.schedule import PeriodicTask
from venire.store.judging.external import has_new_outcomes, join_new_outcomes


async def join(service: Service) -> None:
    while await service.store.read(has_new_outcomes):
        await service.store.write(join_new_outcomes)


chore = PeriodicTask(join, lambda s: 2 if s.config.settings.evals.outcomes.otel_ingest else None)
