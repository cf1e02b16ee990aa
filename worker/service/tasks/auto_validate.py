"""Validates each judge on a change of configuration, on new labels, and at an interval."""

import logging

import anyio

from venire.evidence.judge_version import judges_of
from venire.evidence.validation.auto_validate import why_due
from venire.service.context import Service
from venire.service.schedule import PeriodicTask

log = logging.getLogger(__name__)

LOOK_EVERY = 5.0


async def _validate_those_due(service: Service) -> None:
    from venire.evidence.validation.assessment import (
        validate,  # only a daemon that validates pays for numpy
    )

    settings = service.config.settings.evals.validation
    for judge in judges_of(service.config.plan):
        if trigger := await service.reader.read(why_due, judge, settings):
            result = await anyio.to_thread.run_sync(validate, service.reader, judge, settings)
            withdrawn = any(segment.status == "withdrawn" for segment in result.segments)
            log.log(
                logging.WARNING if withdrawn else logging.INFO,
                "Validated %s on %d labels: %s.",
                *(judge.evaluator, result.n, "withdrawn" if withdrawn else result.status),
                extra={"action": "validated", "evaluator": judge.evaluator, "trigger": trigger},
            )


def _every(service: Service) -> float | None:
    auto = service.config.settings.evals.validation.auto_validate
    return min(LOOK_EVERY, auto.interval or LOOK_EVERY) if auto.enabled else None


chore = PeriodicTask(_validate_those_due, every=_every, once_per_fleet=True)
