"""Builds the data of a report, for the command and the dashboard to lay out."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial

import msgspec

from venire.config.moments import moment
from venire.config.schema.settings import Validation
from venire.core import SetupError
from venire.evidence.gate import (
    UNRELIABLE,
    FailUnder,
    Finding,
    Gate,
    as_floors,
    floor_of,
    in_doubt,
    no_verdict,
    require_rated,
    too_many_unscored,
    under_floor,
)
from venire.evidence.labels.gold import GoldRow, GoldSet, blind, gold_set
from venire.evidence.reports.coverage import Coverage, Stream, stream_in
from venire.evidence.reports.evaluators import KnownEvaluator
from venire.evidence.reports.figures import (
    Figures,
    design_effect_in,
    figures_with,
    grouped,
)
from venire.evidence.reports.runs import RunRows, titles
from venire.evidence.reports.tries import PassAtK, pass_at_k
from venire.evidence.stats.rates import MAX_UNSCORED, could_overturn
from venire.model_names import merged_names, names_of
from venire.store.db.database import Database
from venire.store.judging.facets import facets_from
from venire.store.judging.rollups import DAY, EVER, HOUR
from venire.store.judging.runs import StoredRun
from venire.store.reporting.counts import (
    Count,
    Scope,
    with_other_names,
)
from venire.store.reporting.covered_runs import count_unseen, covered_runs
from venire.store.reporting.pacing import Gap, count_gaps, weighted_counts

BREAKDOWNS = ("model", "tag", "tool", "hour", "day", "week", "month")  # and `metadata.KEY`

MOST_TRIES = 1000
MOST_TAGS = 200  # the commonest
_FINISH = "Score the whole input again, or take the run out with `venire runs remove`."
_PERIOD_NAMES = {"hour": "%Y-%m-%dT%H:00Z", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}
_decode_tags = msgspec.json.Decoder(list[str]).decode


@dataclass(frozen=True, slots=True)
class ReportQuery:
    """A report's filters and breakdowns."""

    since: float = -EVER
    until: float = EVER
    model: str | None = None
    tag: str | None = None
    by: Sequence[str] = ("model",)
    k: int | None = None

    def narrow(self, scope: Scope) -> Scope:
        return replace(scope, since=self.since, until=self.until, model=self.model, tag=self.tag)


def period_of(now: float, since: str | None, until: str | None, flag: str) -> tuple[float, float]:
    begin = -EVER if since is None else moment(since, now, f"{flag}since")
    end = EVER if until is None else moment(until, now, f"{flag}until")
    if begin >= end:
        raise SetupError(f"{flag}since must come before {flag}until.")
    return begin, end


def report_query(
    now: float,
    since: str | None,
    until: str | None,
    model: str | None,
    tag: str | None,
    by: Sequence[str] | None,
    k: int | None,
    *,
    flag: str = "",
) -> ReportQuery:
    """Checks what a user asked for. Messages put `flag` before an option's name."""
    for kind in by or ():
        if kind not in BREAKDOWNS and not re.fullmatch(r"metadata\..+", kind):
            raise SetupError(
                f"For {flag}by, choose among {', '.join(BREAKDOWNS)} and metadata.KEY."
            )
    if k is not None and not 1 <= k <= MOST_TRIES:
        raise SetupError(f"{flag}k is from 1 to {MOST_TRIES}.")
    begin, end = period_of(now, since, until, flag)
    return ReportQuery(begin, end, model, tag, by or ["model"], k)


class Report(Figures, frozen=True, kw_only=True):
    """One evaluator's report: its overall figures and their breakdowns."""

    metric: str
    eval_ver: str
    outside: bool
    other_versions: dict[str, int]  # left out, with their all-time outcome counts
    design_effect: float  # the factor by which rows that share a case raise the variance
    by: dict[str, dict[str, Figures]]  # a row that names no model is under ""
    tags_left_out: int
    values_left_out: dict[str, int]  # likewise, of tools and of each key of the metadata
    labels_on_another_scale: int  # all-time count of labels left out for that reason
    labels_in_doubt: int  # likewise, of labels that may be for another run's rows
    runs: list[RunRows]  # those that it covers, each with all of its rows
    tries: PassAtK | None
    stream: Stream | None = None  # only if a daemon read some of the rows


class Reports(dict[str, Report]):
    """By evaluator."""

    def exit_status(
        self, *, fail_under: FailUnder = None, max_unscored: float | None = None
    ) -> int:
        return self.gate(fail_under=fail_under, max_unscored=max_unscored).status

    def gate(self, *, fail_under: FailUnder = None, max_unscored: float | None = None) -> Gate:
        """With neither limit, nothing is asked. Having no verdict fails a floor."""
        floors = as_floors(fail_under)
        if not floors and max_unscored is None:
            return Gate([])
        rated = {name: it for name, it in self.items() if it.n or not it.scored}
        require_rated(floors, rated)
        allowed = MAX_UNSCORED if max_unscored is None else max_unscored
        findings = [no_verdict(None)] if floors and not rated else []
        for name, report in rated.items():
            findings += _shortfalls(name, report, floor_of(floors, name), allowed)
        return Gate(sorted(findings, key=lambda it: it.status))


def build_report(
    db: Database, evaluators: Sequence[KnownEvaluator], query: ReportQuery, validation: Validation
) -> Reports:
    """A report for each evaluator that has outcomes or is configured to sample."""
    reports = {each.name: report_on(db, each, query, validation) for each in evaluators}
    expected = {each.name for each in evaluators if each.expected}
    return Reports(
        (name, it) for name, it in reports.items() if it.outcomes or it.unscored or name in expected
    )


def report_on(
    db: Database,
    evaluator: KnownEvaluator,
    query: ReportQuery,
    validation: Validation,
    labels: GoldSet | None = None,
) -> Report:
    """One evaluator's report. Pass `labels` if the gold set has been read already."""
    scope = with_other_names(db, query.narrow(evaluator.scope))
    runs = covered_runs(db, scope)
    gaps, counts, inflation = _counted(db, scope, runs)
    if scope.sample or not labels:
        run = scope.sample.run if scope.sample else None
        labels = gold_set(db, evaluator.judge_version, validation, run)
    gold = [row for row in blind(labels.rows, labels.tuned) if _within(scope, row)]
    by: dict[str, dict[str, Figures]] = {}
    left_out: dict[str, int] = {}
    for kind in query.by:
        groups, lacking, labelled = _break_down(db, scope, runs, kind, counts, gaps, gold)
        names = sorted({*groups, *lacking})
        if kind != "model" and kind not in _PERIOD_NAMES:
            names.sort(
                key=lambda name: (
                    -sum(count.n for count in groups[name]) - Coverage.of(lacking[name]).not_covered
                )
            )
            names, left_out[kind] = names[:MOST_TAGS], len(names[MOST_TAGS:])
        by[kind] = {
            n: figures_with(lacking[n], groups[n], inflation, labelled.get(n, ())) for n in names
        }
    return Report(
        **msgspec.structs.asdict(figures_with(gaps, counts, inflation, gold)),
        metric=evaluator.judge_version.metric,
        eval_ver=scope.eval_ver,
        outside=evaluator.external,
        other_versions=evaluator.other_versions,
        design_effect=inflation,
        by=by,
        tags_left_out=left_out.pop("tag", 0),
        values_left_out=left_out,
        labels_on_another_scale=labels.left_out.get("other_kind", 0),
        labels_in_doubt=labels.left_out.get("other_run", 0),
        runs=[RunRows.of(run, scope.evaluator) for run in runs],
        tries=pass_at_k(db, scope, query.k, counts) if query.k else None,
        stream=stream_in(db, scope),
    )


def _shortfalls(
    name: str, report: Report, floor: float | None, allowed: float
) -> Iterable[Finding]:
    unreadable = sum(run.unreadable for run in report.runs)
    read = max(report.outcomes, sum(run.read for run in report.runs))
    unscored = round(report.unscored + (unreadable and unreadable / (read + unreadable)), 10)
    headline = report.headline
    if cut_off := [run for run in report.runs if run.cut_off]:
        yield Finding(UNRELIABLE, f"the input of {titles(cut_off)} is cut off. {_FINISH}", name)
    if unscored > allowed:
        yield too_many_unscored(name, unscored, allowed)
        if unfinished := [run for run in report.runs if run.state == "unfinished"]:
            yield Finding(UNRELIABLE, f"{titles(unfinished)} is unfinished. {_FINISH}", name)
    if floor is None:
        return
    kind = "corrected" if report.corrected else "pass"
    if headline is None:
        yield no_verdict(name)
    elif headline.rate < floor:
        yield under_floor(name, headline.rate, floor, kind)
    elif could_overturn(headline.bounds, floor, allowed):
        yield in_doubt(name, floor, kind)


def uncorrected_figures(db: Database, scope: Scope) -> Figures:
    """A report's overall figures without its labels, which take most of the time to read."""
    return figures_with(*_counted(db, scope, covered_runs(db, scope)))


def _counted(
    db: Database, scope: Scope, runs: Sequence[StoredRun]
) -> tuple[list[Gap], list[Count], float]:
    counts = weighted_counts(db, scope)
    inflation = design_effect_in(db, scope, counts)
    return count_gaps(db, scope), counts + count_unseen(db, scope, runs), inflation


def period_name(kind: str, ts: float) -> str:
    return datetime.fromtimestamp(ts, UTC).strftime(_PERIOD_NAMES[kind])


def _within(scope: Scope, row: GoldRow) -> bool:
    outcome = row.outcome
    return (
        (row.is_traffic or scope.sample is not None)
        and scope.since <= outcome.ts.timestamp() < scope.until
        and scope.model in (None, *names_of(outcome.model or ""))
        and scope.tag in (None, *outcome.tags)
    )


def _break_down(
    db: Database,
    scope: Scope,
    runs: Sequence[StoredRun],
    kind: str,
    counts: list[Count],
    gaps: list[Gap],
    gold: list[GoldRow],
) -> tuple[dict[str, list[Count]], dict[str, list[Gap]], dict[str, list[GoldRow]]]:
    if kind == "model":
        shown = merged_names([*(count.model for count in counts), *(gap.model for gap in gaps)])
        by_model = grouped(counts, lambda count: [shown[count.model]])
        lacking = grouped(gaps, lambda gap: [shown[gap.model]])
        return (
            by_model,
            lacking,
            grouped(gold, lambda row: [shown.get(row.outcome.model or "", "")]),
        )
    if kind == "tag":
        tagged = weighted_counts(db, scope, by_tags=True)
        tagged += count_unseen(db, scope, runs, by_tags=True)
        by_tag = grouped(tagged, lambda count: set(_decode_tags(count.tags or "[]")))
        lacking = grouped(count_gaps(db, scope, by_tags=True), lambda gap: set(gap.tags))
        return by_tag, lacking, grouped(gold, lambda row: set(row.outcome.tags))
    if kind not in _PERIOD_NAMES:
        scope = replace(scope, by_facets=True)
        found = weighted_counts(db, scope, by_tags=True)
        found += count_unseen(db, scope, runs, by_tags=True)
        by_value = grouped(found, lambda count: set(facets_from(count.tags).get(kind) or [""]))
        return by_value, grouped(gaps, lambda _: [""]), {}  # only outcomes have facets
    name = cache(partial(period_name, kind))
    period = HOUR if kind == "hour" else DAY
    timed = weighted_counts(db, scope, period=period)
    timed += count_unseen(db, scope, runs, period=period)
    by_period = grouped(timed, lambda count: [name(count.start)])
    lacking = grouped(count_gaps(db, scope, period=period), lambda gap: [name(gap.start)])
    return by_period, lacking, grouped(gold, lambda row: [name(row.outcome.ts.timestamp())])
