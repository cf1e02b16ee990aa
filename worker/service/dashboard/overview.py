"""Each evaluator at a glance: for the first page, and for a report in one file."""

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any, Literal

from venire.budget import to_usd
from venire.budget.ledger import day_of
from venire.config.schema.settings import Evals
from venire.evidence.labels.gold import gold_set
from venire.evidence.reports.drift import Scan, scan_drift
from venire.evidence.reports.report import Breakdown, Question, Report, report_on
from venire.evidence.reports.tracked import Tracked, tracked_evaluators
from venire.evidence.validation.assessment import Assessment, assess
from venire.service.context import EvaluatorState, Service
from venire.service.dashboard.charts import Trend, trend
from venire.service.dashboard.choosing import can_be_validated
from venire.store import Database
from venire.store.daemon.queue import backlogs
from venire.store.judging.ledger import spend_by_day
from venire.store.judging.rollups import DAY, EVER, HOUR
from venire.store.reporting.counts import count_outcomes

Span = Literal["24h", "7d", "30d", "all"]

_SPANS: dict[Span, tuple[str, int, int]] = {
    "24h": ("24 hours", 24, HOUR),
    "7d": ("7 days", 7, DAY),
    "30d": ("30 days", 30, DAY),
    "all": ("All time", 0, DAY),
}
_LONGEST_DAYS: dict[Breakdown, int] = {"hour": 2, "day": 120, "week": 800}


@dataclass(frozen=True, slots=True)
class Card:
    tracked: Tracked
    report: Report
    period: Breakdown
    trend: Trend | None
    drift: Scan
    assessment: Assessment | None


@dataclass(frozen=True, slots=True)
class Running:
    """A configured evaluator today. Money is in dollars."""

    spent: float
    forfeited: float
    batched: float
    cap: float | None
    sample_rate: float
    backlog: int
    state: EvaluatorState | None  # only in a process that judges


def card_of(db: Database, tracked: Tracked, question: Question, evals: Evals) -> Card:
    scope = replace(tracked.scope, since=question.since, until=question.until)
    days = [count.start // DAY for count in count_outcomes(db, scope, period=DAY)] or [0]
    fitting = (name for name, most in _LONGEST_DAYS.items() if max(days) - min(days) <= most)
    period: Breakdown = next(fitting, "month")
    by = list(dict.fromkeys([*question.by, period]))
    gold = gold_set(db, tracked.subject, evals.validation)
    report = report_on(db, tracked, replace(question, by=by), evals.validation, gold)
    return Card(
        tracked,
        report,
        period,
        trend(report.by[period], report.corrected),
        scan_drift(db, tracked.scope, evals.drift, min(question.until, db.now)),
        assess(db, tracked.subject, evals.validation, gold) if can_be_validated(tracked) else None,
    )


def overview(db: Database, service: Service, span: Span) -> dict[str, Any]:
    plan, evals = service.config.plan, service.config.settings.evals
    _, periods, seconds = _SPANS[span]
    # Whole periods come straight from the tallies.
    since = (db.now // seconds - periods + 1) * seconds if periods else -EVER
    tracked = sorted(tracked_evaluators(db, plan.evaluators), key=lambda it: it.is_check)
    today, waiting = day_of(db.now), backlogs(db)
    spends = {spend.evaluator: spend for spend in spend_by_day(db, today, today)}
    running = {}
    for evaluator in plan.evaluators:
        it = spends.get(evaluator.id)
        spent, forfeited, batched = (it.used, it.forfeited, it.batched) if it else (0, 0, 0)
        running[evaluator.id] = Running(
            *(to_usd(spent), to_usd(forfeited), to_usd(batched)),
            None if evaluator.cap is None else to_usd(evaluator.cap),
            evaluator.sample_rate,
            waiting.get(evaluator.id, 0),
            service.evaluators.get(evaluator.id),
        )
    first_day: date | None = datetime.fromtimestamp(since, UTC).date() if periods else None
    return {
        "cards": [card_of(db, each, Question(since), evals) for each in tracked],
        "running": running,
        "spent": to_usd(sum(spend.used for spend in spends.values())),
        "total_cap": None if plan.total_cap is None else to_usd(plan.total_cap),
        "span": span,
        "spans": {name: title for name, (title, _, _) in _SPANS.items()},
        "since": first_day,
    }
