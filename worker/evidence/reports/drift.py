"""Whether an evaluator's verdicts have moved, for each model whose answers it judges."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import msgspec

from venire.config.schema.settings import Drift
from venire.evidence.reports.coverage import Coverage
from venire.evidence.reports.figures import Figures, design_effect_in, figures_of, grouped
from venire.evidence.reports.slices import MovedSlice, moved_slices
from venire.evidence.stats.drift import (
    MIN_BUCKET,
    MIN_HISTORY,
    DriftState,
    DriftStatistic,
    psi_window,
    robust_seasonal,
    worst_state,
)
from venire.evidence.stats.estimates import TooFew
from venire.evidence.stats.rates import MAX_UNSCORED
from venire.judges.scales import split_choice
from venire.model_names import merged_names, names_of, without_route
from venire.outcome import KEPT
from venire.store.db.database import Database
from venire.store.judging.rollups import DAY, HOUR
from venire.store.reporting.counts import Count, Scope, count_hours, latest_hour
from venire.store.reporting.pacing import Gap, count_gaps, reweighted, weighted_counts

PSI, SEASONAL = "psi-window-v1", "robust-seasonal-v1"
WINDOW, BASELINE = DAY, 7 * DAY
_DAYS_BACK = range(1, 29)
_WEEKS_BACK = range(7, 57, 7)


class DetectorResult(msgspec.Struct, frozen=True):
    """One detector's result for one judged model."""

    state: DriftState
    statistic: float | None = None  # PSI, or a signed z
    threshold: float | None = None
    pass_rate: float | None = None
    usual_pass_rate: float | None = None
    why_unmeasured: str | None = None
    category: str | None = None  # the one whose share moved most
    share: float | None = None
    usual_share: float | None = None


class SegmentDrift(msgspec.Struct, frozen=True):
    """One judged model's drift state."""

    state: DriftState
    checks: dict[str, DetectorResult]  # by detector


class DriftScan(msgspec.Struct, frozen=True):
    """An evaluator's drift state, overall and by judged model."""

    eval_ver: str
    state: DriftState  # `clean` covers only the segments that were measured
    detectors: list[str] = []  # those that ran
    as_of: datetime | None = None  # the end of the last hour with a verdict
    segments: dict[str, SegmentDrift] = {}  # by model; "" for the rows that name none
    why_unmeasured: str | None = None
    moved: list[MovedSlice] = []  # set by `with_moved_slices`

    def state_of(self, model: str) -> DriftState:
        states = {without_route(name): it.state for name, it in self.segments.items()}
        return states.get(without_route(model), "unmeasured")

    def only(self, model: str) -> "DriftScan":
        """Of one model and its snapshots, as a report's `model` selects them."""
        own = {
            name: it for name, it in self.segments.items() if without_route(model) in names_of(name)
        }
        state = worst_state([it.state for it in own.values()])
        why = self.why_unmeasured or "this model has too few recent verdicts"
        return msgspec.structs.replace(
            self, state=state, segments=own, why_unmeasured=why if state == "unmeasured" else None
        )


def scan_drift(db: Database, scope: Scope, settings: Drift, at: float | None = None) -> DriftScan:
    """Looks back from the last hour with a verdict that began before `at`, or now."""
    detectors = [each.id for each in settings.detectors if each.id in (PSI, SEASONAL)]
    if not detectors:
        why = f"no detector is set: add {PSI} or {SEASONAL} to `evals.drift.detectors`"
        return DriftScan(scope.eval_ver, "unmeasured", why_unmeasured=why)
    until = db.now if at is None else at
    hour = latest_hour(db, replace(scope, until=until))
    if hour is None:
        return DriftScan(scope.eval_ver, "unmeasured", why_unmeasured="there is no verdict yet")
    end = hour + HOUR
    recent = replace(scope, since=end - WINDOW - BASELINE, until=end)
    before = weighted_counts(db, replace(recent, until=end - WINDOW))
    after = weighted_counts(db, replace(recent, since=end - WINDOW))
    inflation = design_effect_in(db, recent, before + after)
    days = {0, *_DAYS_BACK, *_WEEKS_BACK} if SEASONAL in detectors else set()
    hours = [start - day * DAY for start in (hour, hour - HOUR) for day in days]
    whole = replace(scope, since=min(hours, default=end), until=end)
    by_hour = reweighted(db, whole, count_hours(db, scope, hours), HOUR)
    baseline, current, hourly = map(_by_model, (before, after, by_hour))
    # Up to now: the hours after the last verdict may be those that pacing left out.
    gaps = count_gaps(db, replace(scope, since=end - WINDOW, until=until), period=HOUR)
    tests = len(current) * len(detectors)
    segments = {}
    for model in sorted(current):
        found = {
            name: _psi(baseline[model], current[model], inflation, tests)
            if name == PSI
            else _seasonal(hourly[model], hour, inflation, tests)
            for name in detectors
        }
        own = [gap for gap in gaps if without_route(gap.model) == model]
        for detector, since in (PSI, end - WINDOW), (SEASONAL, hour - HOUR):
            counts = current[model] if detector == PSI else hourly[model]
            if detector in found and (cause := _why_not_covered(own, counts, since)):
                found[detector] = _unless_drifting(found[detector], cause)
        name = merged_names(count.model for count in current[model])[current[model][0].model]
        segments[name] = SegmentDrift(worst_state([it.state for it in found.values()]), found)
    state = worst_state([segment.state for segment in segments.values()])
    too_few = "there are too few verdicts" if state == "unmeasured" else None
    if state != "drifting" and (why_not := _why_not_covered(gaps, after, end - WINDOW)):
        state, too_few = "unmeasured", why_not
    as_of = datetime.fromtimestamp(end, UTC)
    return DriftScan(scope.eval_ver, state, detectors, as_of, segments, too_few)


def with_moved_slices(db: Database, scope: Scope, scan: DriftScan) -> DriftScan:
    """If it is drifting, add the slices that got worse. This reads every row of both windows."""
    if scan.state != "drifting" or not scan.as_of:
        return scan
    checks = [it.checks.get(PSI) for it in scan.segments.values()]
    window = WINDOW if any(it and it.state == "drifting" for it in checks) else 2 * HOUR
    end = scan.as_of.timestamp()
    before = replace(scope, since=end - window - BASELINE, until=end - window)
    after = replace(scope, since=end - window, until=end)
    return msgspec.structs.replace(scan, moved=moved_slices(db, before, after))


def _why_not_covered(gaps: Sequence[Gap], counts: Sequence[Count], since: int) -> str | None:
    """Counts that are not by period are taken to begin at `since`."""
    missing = Coverage.of([gap for gap in gaps if gap.start >= since]).not_covered
    known = sum(count.w for count in counts if not count.start or count.start >= since)
    if missing <= MAX_UNSCORED * (known + missing):
        return None
    return f"pacing left {missing:,.0f} requests not covered"


def _unless_drifting(result: DetectorResult, why: str) -> DetectorResult:
    return (
        result if result.state == "drifting" else DetectorResult("unmeasured", why_unmeasured=why)
    )


def _by_model(counts: Sequence[Count]) -> dict[str, list[Count]]:
    return grouped(
        counts, lambda count: [without_route(count.model)] if count.status in KEPT else []
    )


def _psi(usual: list[Count], new: list[Count], inflation: float, tests: int) -> DetectorResult:
    before, after = _bins(usual, inflation), _bins(new, inflation)
    bins = sorted({*before, *after})
    test = psi_window([before[b] for b in bins], [after[b] for b in bins], tests)
    return _result(test, usual, new)


def _seasonal(counts: list[Count], hour: int, inflation: float, tests: int) -> DetectorResult:
    buckets = grouped(counts, lambda count: [count.start] if count.passed >= 0 else [])
    if not buckets and any(count.winner for count in counts):
        return DetectorResult("unmeasured", why_unmeasured=f"with no `passes`, it takes {PSI}")

    def bucket(start: int) -> tuple[float, float]:
        bins = _bins(buckets[start], inflation)
        return sum(rows for (passed, *_), rows in bins.items() if passed), sum(bins.values())

    def full(starts: Sequence[int]) -> list[int]:
        return [start for start in starts if bucket(start)[1] >= MIN_BUCKET]

    hour = (full([hour, hour - HOUR]) or [hour])[0]  # the last one may only just have begun
    past = full([hour - day * DAY for day in _WEEKS_BACK])
    if len(past) < MIN_HISTORY:
        past = full([hour - day * DAY for day in _DAYS_BACK])
    test = robust_seasonal(map(bucket, past), bucket(hour), tests)
    return _result(test, [count for start in past for count in buckets[start]], buckets[hour])


def _bins(counts: Sequence[Count], inflation: float) -> dict[tuple[int, int, str], float]:
    """Effective counts by verdict, value and category, allowing for weights and design effect."""
    bins: defaultdict[tuple[int, int, str], float] = defaultdict(float)
    for count in counts:
        bins[count.passed, count.tenth, split_choice(count.winner)[1] or ""] += count.w
    scale = sum(bins.values()) / (inflation * sum(count.ww for count in counts) or 1)
    for key in bins:
        bins[key] = round(bins[key] * scale, 6)
    return bins


def _result(
    test: DriftStatistic | TooFew, usual: Sequence[Count], new: Sequence[Count]
) -> DetectorResult:
    if isinstance(test, TooFew):
        return DetectorResult("unmeasured", why_unmeasured=str(test))
    now, before = figures_of(new), figures_of(usual)
    shares = {
        name: [_share(now, name), _share(before, name)]
        for name in {**(before.categories or {}), **(now.categories or {})}
    }
    moved = max(shares, key=lambda name: abs(shares[name][0] - shares[name][1]), default=None)
    share, usual_share = shares[moved] if moved else (None, None)
    state: DriftState = "drifting" if test.fired else "clean"
    return DetectorResult(
        *(state, test.statistic, test.threshold, now.pass_rate, before.pass_rate),
        category=moved,
        share=share,
        usual_share=usual_share,
    )


def _share(figures: Figures, category: str) -> float:
    found = (figures.categories or {}).get(category)
    return found.share if found else 0.0
