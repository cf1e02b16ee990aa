"""What an evaluator's card shows, on the Overview and in a report's file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from venire.config.schema.settings import Evals
from venire.evidence.labels.gold import gold_set
from venire.evidence.reports.drift import DriftScan, scan_drift
from venire.evidence.reports.evaluators import KnownEvaluator
from venire.evidence.reports.figures import Figures, figures_of, grouped
from venire.evidence.reports.report import Report, ReportQuery, period_name, report_on
from venire.evidence.validation.assessment import Assessment, assess
from venire.model_names import without_route
from venire.outcome import KEPT
from venire.service.dashboard.charts import (
    History,
    Trend,
    period_end,
    period_start,
    rate_of,
    trend,
)
from venire.store import Database
from venire.store.judging.rollups import DAY, HOUR
from venire.store.reporting.browsing import latest_run
from venire.store.reporting.counts import Count, Scope, with_other_names
from venire.store.reporting.pacing import weighted_counts

MOST_MODELS = 6  # that have a line, and a row that is not folded away
MOST_VERSIONS = 4  # other ones on the chart, the latest
_LONGEST_DAYS = {"hour": 2, "day": 120, "week": 800}
_ENOUGH_FOR_HOURS = 720  # outcomes in three days; with fewer, an hour's rate is mostly noise


@dataclass(frozen=True, slots=True)
class Card:
    evaluator: KnownEvaluator
    report: Report
    period: str
    trend: Trend | None
    models: list[str]  # those to show first, the lowest rate first
    drift: DriftScan | None  # None for a tag or a run, of which it would say nothing
    assessment: Assessment | None

    @property
    def other_models(self) -> list[str]:
        return [it for it in _lowest_first(self.report.by["model"]) if it not in self.models]

    @property
    def not_reached(self) -> int:
        return sum(run.not_reached for run in self.report.runs)

    @property
    def without_verdict(self) -> int:
        it = self.report
        return it.failed + it.refused + it.abstained + it.not_covered + self.not_reached


def card_of(db: Database, evaluator: KnownEvaluator, query: ReportQuery, evals: Evals) -> Card:
    scope = with_other_names(db, query.narrow(evaluator.scope))
    versions = [*list(evaluator.other_versions)[-MOST_VERSIONS:], scope.eval_ver]
    scopes = {it: with_other_names(db, replace(scope, eval_ver=it)) for it in versions}
    period, counts = _counts_by_period(db, scopes)
    gold = gold_set(db, evaluator.judge_version, evals.validation)
    query = replace(query, by=list(dict.fromkeys([*query.by, "model", period])))
    report = report_on(db, evaluator, query, evals.validation, gold)
    models, periods = _leading_models(report.by["model"]), report.by[period]
    own = counts.pop(scope.eval_ver)
    others = {
        name: (version, figures)
        for version, its in counts.items()
        for name, some in its.items()
        if not (name in periods and rate_of(periods[name])) and rate_of(figures := figures_of(some))
    }
    history = History(
        _rates_by_model(own, sorted(models), report) if len(report.by["model"]) > 1 else {},
        others,
        _marks(db, scope, report, period, others),
    )
    drift = None
    if query.tag is None and not scope.sample:
        drift = scan_drift(db, evaluator.scope, evals.drift, min(query.until, db.now))
    return Card(
        evaluator,
        report,
        period,
        trend(periods, report.corrected, history),
        models,
        drift.only(query.model) if drift and query.model is not None else drift,
        assess(db, evaluator.judge_version, evals.validation, gold)
        if evaluator.can_be_validated
        else None,
    )


def by_checklist(cards: Sequence[Card]) -> list[tuple[str | None, list[Card]]]:
    """A checklist's id with its criteria's cards, or None with any other evaluator's card."""

    def key(card: Card) -> list[tuple[str, bool]]:
        account, slash, _ = card.evaluator.name.partition("/")
        is_criterion = bool(slash) and not card.evaluator.external
        return [(account if is_criterion else card.evaluator.name, is_criterion)]

    return [
        (name if is_list else None, its) for (name, is_list), its in grouped(cards, key).items()
    ]


def _lowest_first(groups: Mapping[str, Figures]) -> list[str]:
    """A group with no rate comes first: nothing says that it does well."""
    rates = {name: rate.rate if (rate := rate_of(it)) else -1 for name, it in groups.items()}
    return sorted(groups, key=lambda name: (rates[name], -groups[name].outcomes))


def _leading_models(models: Mapping[str, Figures]) -> list[str]:
    """The lowest by rate, by upper bound and by corrected rate, and then the largest."""
    rates = {name: rate for name, it in models.items() if (rate := rate_of(it))}
    corrected = {name: it.corrected.rate for name, it in models.items() if it.corrected}
    wanted = [
        *sorted(rates, key=lambda name: rates[name].rate)[:2],
        *sorted(rates, key=lambda name: rates[name].interval[1])[:1],
        *sorted(corrected, key=corrected.__getitem__)[:1],
        *sorted(models, key=lambda name: -models[name].outcomes),
    ]
    return _lowest_first({name: models[name] for name in list(dict.fromkeys(wanted))[:MOST_MODELS]})


def _counts_by_period(
    db: Database, scopes: Mapping[str, Scope]
) -> tuple[str, dict[str, dict[str, list[Count]]]]:
    """The kind of period that suits these versions' outcomes, and each version's counts by it."""
    counts = {name: weighted_counts(db, it, period=DAY) for name, it in scopes.items()}
    days = [count.start // DAY for its in counts.values() for count in its] or [0]
    is_thin = sum(count.n for its in counts.values() for count in its) < _ENOUGH_FOR_HOURS
    longest = _LONGEST_DAYS | {"hour": 1} if is_thin else _LONGEST_DAYS
    fitting = (name for name, most in longest.items() if max(days) - min(days) <= most)
    if (period := next(fitting, "month")) == "hour":
        counts = {name: weighted_counts(db, it, period=HOUR) for name, it in scopes.items()}
    name = cache(partial(period_name, period))
    return period, {key: grouped(its, lambda it: [name(it.start)]) for key, its in counts.items()}


def _rates_by_model(
    periods: Mapping[str, Sequence[Count]], models: Sequence[str], report: Report
) -> dict[str, dict[str, float]]:
    """As `rate_of` gives them. A line has no intervals, which take most of a figure's time."""
    rates: dict[str, dict[str, float]] = {model: {} for model in models}
    for period, counts in periods.items():
        by_model = grouped(counts, lambda count: [without_route(count.model)])
        for model in models:
            its = by_model[without_route(model)]
            if report.pairs:
                parts = [(it.w * (it.winner == "a"), it.w) for it in its if it.status in KEPT]
            elif report.n:
                parts = [(it.w * it.passed, it.w) for it in its if it.passed >= 0]
            else:
                parts = [(it.wv, it.w) for it in its if it.tenth >= 0]
            if whole := sum(weight for _, weight in parts):
                rates[model][period] = round(sum(part for part, _ in parts) / whole, 10)
    return {model: its for model, its in rates.items() if its}


def _marks(
    db: Database,
    scope: Scope,
    report: Report,
    period: str,
    others: Mapping[str, tuple[str, Figures]],
) -> dict[str, str]:
    """The periods whose version, or whose last request's run, differs from the one before."""
    versions = {name: scope.eval_ver for name, it in report.by[period].items() if rate_of(it)}
    versions |= {name: version for name, (version, _) in others.items()}
    has_runs = not scope.sample and len(report.runs) + bool(report.stream) > 1
    titles = {it.id: f"run {it.name or it.id}" for it in report.runs}
    marks = {}
    version = "" if report.other_versions else scope.eval_ver
    run: str | None = None
    for name in sorted(versions, key=period_start):
        changes = [f"version {versions[name][:8]}"] * (versions[name] != version)
        version = versions[name]
        if has_runs and version == scope.eval_ver:
            since = max(scope.since, period_start(name).timestamp())
            within = replace(scope, since=since, until=min(scope.until, period_end(name)))
            earlier, run = run, latest_run(db, within)
            changes += [titles.get(run, "live traffic")] * (run != earlier)
        if changes:
            marks[name] = ", ".join(changes)
    return marks
