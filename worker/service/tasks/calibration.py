"""Refits the calibrations whose triggers have fired."""

import logging

import anyio

from venire.service.context import Service
from venire.service.schedule import PeriodicTask

log = logging.getLogger(__name__)

EVERY = 300.0


def _every(service: Service) -> float | None:
    quality = service.config.settings.evals.calibration.quality
    return min(quality.refit_interval or EVERY, EVERY) if quality.enabled else None


async def _run(service: Service) -> None:
    await anyio.to_thread.run_sync(_refit_all, service)


def _refit_all(service: Service) -> None:
    from venire.evidence.reports.calibration import refit
    from venire.evidence.reports.evaluators import known_evaluators

    config = service.config
    with service.reader.reading() as db:
        evaluators = known_evaluators(db, config.plan.evaluators)
    for each in evaluators:
        for model, claim in refit(service.reader, each, config.settings.evals).items():
            if claim.refitted:
                fields = {"evaluator": each.name, "model": model, "trigger": claim.trigger}
                message = "Calibration of %s refitted: %s."
                log.info(message, each.name, claim.state, extra={"action": "refitted", **fields})


chore = PeriodicTask(_run, every=_every, once_per_fleet=True)
