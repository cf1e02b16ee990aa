"""The daemon's background tasks, and the loop that repeats each on its own schedule."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

import anyio
import msgspec

from venire.config.schema.settings import Evals
from venire.core import VenireError
from venire.evidence.judge_version import judges_of, why_due
from venire.judges import Record
from venire.outcome import Outcome
from venire.pipeline.pipeline import plain_errors
from venire.service.context import ServiceContext
from venire.service.http.problems import HttpProblem
from venire.service.ingest.closing import UnitCloser
from venire.service.ingest.intake import Intake
from venire.service.ingest.span_join import SpanJoiner
from venire.service.sinks.alerts import (
    Webhook,
    observe_pass_rates,
    observe_process,
    record_observations,
)
from venire.service.sinks.collector import Collector
from venire.service.sinks.outbox import client_pool, deliver
from venire.service.tool_tasks import tool_tasks
from venire.store import Database, StoreUnavailable
from venire.store.admin.retention import sweep
from venire.store.daemon.leases import acquire_lease, release_lease
from venire.store.daemon.queue import claim_waiting, dequeue
from venire.store.daemon.span_join import forget_old_parts
from venire.store.daemon.traffic import abandoned_evaluators, forget_old_traffic
from venire.store.judging.external import has_new_outcomes, join_new_outcomes
from venire.store.judging.saving import save_in_stream

log = logging.getLogger(__name__)

VALIDATION_POLL_SECONDS = 5.0
CALIBRATION_POLL_SECONDS = 300.0
GRACE_SECONDS = 3600  # for a removed evaluator: enough for a rolling reload, or to undo a mistake
_LONGEST_SLEEP = 5.0
_REMOVED = "This evaluator was removed, or its `sample_rate` set to 0, while the request waited."


@dataclass(frozen=True, slots=True)
class PeriodicTask:
    """Runs at the start, and again `every` seconds after it ends. A failure is logged.

    `every` may be a function of the settings in force; while it returns None the task is off.
    With `once_per_fleet`, one process at a time runs it, and the store keeps its schedule across
    restarts. A stop cancels it.
    """

    name: str
    run: Callable[[ServiceContext], Awaitable[object]]
    every: float | Callable[[Evals], float | None]
    once_per_fleet: bool = False


async def run_tasks(
    service: ServiceContext, intake: Intake, span_joiner: SpanJoiner, closer: UnitCloser
) -> None:
    tasks = (
        PeriodicTask("flush_events", lambda _: _flush_events(span_joiner), 0.5),
        PeriodicTask("close_units", lambda _: _close_units(closer), 0.5),
        PeriodicTask("tidy_units", lambda _: closer.tidy(), 5),
        PeriodicTask("link_events", _link_events, lambda e: 2 if e.outcomes.otel_ingest else None),
        PeriodicTask("otel_export", export_outcomes, lambda e: 1 if e.otel_export else None),
        PeriodicTask("alerts", send_alerts, lambda e: 1 if e.alerts else None),
        PeriodicTask("pass_rates", check_pass_rates, _pass_rate_interval, once_per_fleet=True),
        PeriodicTask("validation", _validate, _validation_interval, once_per_fleet=True),
        PeriodicTask("calibration", _calibrate, _calibration_interval, once_per_fleet=True),
        PeriodicTask("retention", _apply_retention, 60, once_per_fleet=True),
        PeriodicTask("queue_cleanup", clean_up_queue, 60, once_per_fleet=True),
    )
    async with anyio.create_task_group() as group:
        for task in tasks:
            group.start_soon(repeat, service, task)
        started: set[str] = set()
        while True:  # a reload may add a source or a sink
            for it in tool_tasks(service, intake, started):
                task = PeriodicTask(it.name, it.run, it.interval, it.once_per_fleet)
                group.start_soon(repeat, service, task)
            await anyio.sleep(1)


async def repeat(service: ServiceContext, task: PeriodicTask) -> None:
    ended = float("-inf")
    while True:
        every = task.every(service.config.settings.evals) if callable(task.every) else task.every
        try:
            if every is None:
                pass
            elif task.once_per_fleet:
                await _run_under_lease(service, task, every)
            elif not 0 <= service.clock.time() - ended < every:
                await _run(service, task)
                ended = service.clock.time()
        except StoreUnavailable as error:
            log.debug(
                "%s waits for the store. %s", task.name, error, extra={"action": "task_waits"}
            )
        await anyio.sleep(_LONGEST_SLEEP if every is None else min(every, _LONGEST_SLEEP))


async def _run_under_lease(service: ServiceContext, task: PeriodicTask, every: float) -> None:
    name, seconds, write = f"task:{task.name}", service.options.lease, service.store.write
    acquire = partial(write, acquire_lease, name, service.owner, seconds, every)
    if not await acquire():
        return
    finished = anyio.Event()

    # Stopped by an event: a cancelled renewal could still commit, after the release.
    async def renew() -> None:
        while not finished.is_set():
            with anyio.move_on_after(seconds / 4) as waiting:
                await finished.wait()
            if waiting.cancelled_caught:
                with suppress(StoreUnavailable):
                    await acquire()

    with plain_errors():
        async with anyio.create_task_group() as group:
            group.start_soon(renew)
            await _run(service, task)
            finished.set()
    await write(release_lease, name, service.owner)


async def _run(service: ServiceContext, task: PeriodicTask) -> None:
    fields = {"action": "task_failed", "task": task.name}
    try:
        await task.run(service)
    except StoreUnavailable:
        raise
    except VenireError as error:
        log.warning("%s failed. %s", task.name, error, extra=fields)
    except Exception:
        log.exception("%s failed.", task.name, extra=fields)


async def _flush_events(span_joiner: SpanJoiner) -> None:
    with suppress(HttpProblem):  # the backlog is full, so the events stay in the store
        await span_joiner.flush()


async def _close_units(closer: UnitCloser) -> None:
    with suppress(HttpProblem):  # the backlog is full, so the units stay open
        await closer.close_due()


async def _link_events(service: ServiceContext) -> None:
    """Link each evaluation event that named only a span to that span's request."""
    while await service.store.read(has_new_outcomes):
        await service.store.write(join_new_outcomes)


async def export_outcomes(service: ServiceContext) -> None:
    if block := service.config.settings.evals.otel_export:
        async with client_pool(service) as pool:
            await deliver(Collector(block, pool, service), service)


async def send_alerts(service: ServiceContext) -> None:
    if block := service.config.settings.evals.alerts:
        await record_observations(
            service.store, await service.store.read(observe_process, service, block)
        )
        async with client_pool(service) as pool:
            await deliver(Webhook(block, pool, service), service)


async def check_pass_rates(service: ServiceContext) -> None:
    await record_observations(
        service.store, await service.reader.read(observe_pass_rates, service.config)
    )


def _pass_rate_interval(evals: Evals) -> float | None:
    windows = [floor.window for floor in evals.alerts.pass_rate] if evals.alerts else []
    # A check reads much of a window's outcomes, so a longer window is checked less often.
    return min(max(1, min(windows) / 120), 60) if windows else None


async def _validate(service: ServiceContext) -> None:
    from venire.evidence.validation.assessment import validate  # imports numpy, which is slow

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


def _validation_interval(evals: Evals) -> float | None:
    auto, most = evals.validation.auto_validate, VALIDATION_POLL_SECONDS
    return min(auto.interval, most) if auto.enabled else None


async def _calibrate(service: ServiceContext) -> None:
    await anyio.to_thread.run_sync(_refit_all, service)


def _refit_all(service: ServiceContext) -> None:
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


def _calibration_interval(evals: Evals) -> float | None:
    quality, most = evals.calibration.quality, CALIBRATION_POLL_SECONDS
    return min(quality.refit_interval or most, most) if quality.enabled else None


async def _apply_retention(service: ServiceContext) -> None:
    await sweep(service.config.plan, service.store.write)


async def clean_up_queue(service: ServiceContext) -> None:
    """Drop old working state, and refuse the requests of evaluators that no process runs."""
    await service.store.write(forget_old_traffic)
    service.losses.pass_over("logs", "no_answer", await service.store.write(forget_old_parts))
    # After a long stop, the fleet's other processes need time to come back too.
    if service.clock.time() < service.started + 60:
        return
    for evaluator, metric, version in await service.store.read(abandoned_evaluators, GRACE_SECONDS):
        while count := await service.store.write(_refuse_some, evaluator, metric, version):
            fields = {"action": "evaluator_removed", "evaluator": evaluator, "count": count}
            log.warning("Refused requests that waited for %s.", evaluator, extra=fields)


def _refuse_some(db: Database, evaluator: str, metric: str, version: str) -> int:
    rows = claim_waiting(db, evaluator, 500, 1)
    records = [msgspec.json.decode(row.record, type=Record) for row in rows]
    outcomes = [
        Outcome(
            *(record.id, evaluator, metric, version, "refused", "evaluator_removed"),
            passed=None,
            value=None,
            winner=None,
            reason=_REMOVED,
            votes=(),
            basis="reported",
            cost_usd=0,
            inclusion_p=row.inclusion_p,
            model=record.model,
            ts=record.ts or datetime.fromtimestamp(row.accepted_at, UTC),
            content_hash=row.content_hash,
            case=record.case,
            tags=record.tags,
            trace_id=record.trace_id,
            span_id=record.span_id,
        )
        for row, record in zip(rows, records, strict=True)
    ]
    save_in_stream(db, list(zip(records, outcomes, strict=True)))
    dequeue(db, evaluator, [row.seq for row in rows])
    return len(rows)
