"""The overview page, and the same cards as a self-contained HTML report."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, Literal

from markupsafe import Markup

from venire.budget import to_usd
from venire.budget.ledger import day_of
from venire.config.schema.settings import Evals
from venire.evidence.reports.evaluators import KnownEvaluator, known_evaluators
from venire.evidence.reports.report import ReportQuery
from venire.export import without_reasons
from venire.service.context import ServiceContext
from venire.service.dashboard.cards import by_checklist, card_of
from venire.service.dashboard.notices import Notice, merged, run_notices, stoppages
from venire.service.dashboard.rendering import ASSETS, render
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.service.queue_state import EvaluatorState
from venire.store import Database
from venire.store.daemon.queue import backlogs
from venire.store.judging.ledger import spend_by_day
from venire.store.judging.rollups import DAY, EVER, HOUR
from venire.store.reporting.browsing import newest_outcomes
from venire.store.reporting.counts import with_other_names

MOST_EXAMPLES = 25
TimeRange = Literal["24h", "7d", "30d", "all"]

_TIME_RANGES: dict[TimeRange, tuple[str, int, int]] = {
    "24h": ("24 hours", 24, HOUR),
    "7d": ("7 days", 7, DAY),
    "30d": ("30 days", 30, DAY),
    "all": ("All time", 0, DAY),
}


@dataclass(frozen=True, slots=True)
class DailyUsage:
    """A configured evaluator's spend today, in dollars, with its sample rate and backlog."""

    spent: float
    forfeited: float
    batched: float
    cap: float | None
    sample_rate: float
    backlog: int
    state: EvaluatorState | None  # only in a process that judges
    stoppage: Notice | None


def overview(db: Database, service: ServiceContext, span: TimeRange) -> dict[str, Any]:
    plan, evals = service.config.plan, service.config.settings.evals
    _, periods, seconds = _TIME_RANGES[span]
    # Start on a whole period, so that the counts come straight from the rollups.
    since = (db.now // seconds - periods + 1) * seconds if periods else -EVER
    evaluators = sorted(known_evaluators(db, plan.evaluators), key=lambda it: it.is_check)
    today, waiting = day_of(db.now), backlogs(db)
    spends = {spend.evaluator: spend for spend in spend_by_day(db, today, today)}
    used = {name: it.used + it.batched for name, it in spends.items()}
    stopped, running = stoppages(db, service, waiting, used), {}
    for evaluator in plan.evaluators:
        it = spends.get(evaluator.account)
        spent, forfeited, batched = (it.used, it.forfeited, it.batched) if it else (0, 0, 0)
        running[evaluator.id] = DailyUsage(
            *(to_usd(spent), to_usd(forfeited), to_usd(batched)),
            None if evaluator.cap is None else to_usd(evaluator.cap),
            evaluator.sample_rate,
            waiting.get(evaluator.id, 0),
            service.evaluators.get(evaluator.id),
            stopped.get(evaluator.id),
        )
    cards = [card_of(db, each, ReportQuery(since), evals) for each in evaluators]
    start = datetime.fromtimestamp(since, UTC).isoformat() if periods else ""
    return {
        "groups": by_checklist(cards),
        "notices": merged([*stopped.items(), *run_notices(db, cards)]),
        "now": datetime.fromtimestamp(db.now, UTC),
        "running": running,
        "spent": to_usd(sum(spend.used for spend in spends.values())),
        "total_cap": None if plan.total_cap is None else to_usd(plan.total_cap),
        "span": span,
        "spans": {name: title for name, (title, _, _) in _TIME_RANGES.items()},
        "since": start[:16] if seconds == HOUR else start[:10],
    }


def html_report(
    db: Database,
    evaluators: Sequence[KnownEvaluator],
    query: ReportQuery,
    evals: Evals,
    log: LogIndex | None,
    reasons: bool,
) -> bytes:
    cards, examples = [], {}
    for each in sorted(evaluators, key=lambda it: it.is_check):
        scope = with_other_names(db, query.narrow(each.scope))
        failing = newest_outcomes(db, scope, {"passed": [0]}, MOST_EXAMPLES, reach=2**62).outcomes
        failing = failing if reasons else list(map(without_reasons, failing))
        examples[each.name] = failing, texts_of(db, log, [it.req_id for it in failing])
        cards.append(card_of(db, each, query, evals))
    style = ASSETS["style.css"][0] + ASSETS["timeline.css"][0]
    style = style.replace(b"\r\n", b"\n")  # browsers hash it with LF line ends
    return render(
        "report",
        role=None,
        groups=by_checklist(cards),
        examples=examples,
        notices=merged(list(run_notices(db, cards))),
        query=query,
        moments={
            name: datetime.fromtimestamp(moment, UTC)
            for name, moment in (("made", db.now), ("from", query.since), ("before", query.until))
            if 0 <= moment < EVER
        },
        style=Markup(style.decode()),
        style_hash=b64encode(sha256(style).digest()).decode(),
    )
