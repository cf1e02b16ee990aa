"""Compares two runs: pairs their rows, and tests whether B passes less often than A."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from venire.core import SetupError
from venire.evidence.reports.comparison import Comparison, Difference, ShareChange, Side
from venire.evidence.reports.pairing import PairedOn, Pairing, RowKeys, pairing_of
from venire.evidence.reports.runs import RunRows
from venire.evidence.reports.slices import moved_slices
from venire.evidence.stats.differences import (
    PairedCounts,
    case_difference,
    conclude,
    independent_difference,
    mcnemar,
    paired_difference,
)
from venire.evidence.stats.estimates import Estimate, Interval, TooFew
from venire.evidence.stats.rates import bounds, design_effect, wilson
from venire.evidence.validation.measures import value_and_interval
from venire.judges.scales import split_choice
from venire.outcome import KEPT
from venire.store.db.database import Database
from venire.store.judging.identity import hash_number
from venire.store.judging.runs import StoredRun
from venire.store.reporting.counts import Scope
from venire.store.reporting.covered_runs import ComparedRow, compared_rows

REGRESSIONS_SHOWN = 20
_NO_QUESTION = hash_number([])


class _Results:
    """One evaluator's outcomes on one side."""

    def __init__(self, db: Database, run: StoredRun, evaluator: str, on: PairedOn | None) -> None:
        self.fates = RunRows.of(run, evaluator)
        self.covers = run.samples[evaluator].covers
        self.statuses: Counter[str] = Counter()
        self.causes: Counter[str] = Counter()
        self.cases: defaultdict[str, list[bool]] = defaultdict(list)
        self.categories: defaultdict[str, list[str]] = defaultdict(list)  # by case
        self.passing: dict[str, ComparedRow] = {}  # the first of each case
        self.failing: dict[str, ComparedRow] = {}
        self.answers: Counter[tuple[str, str]] = Counter()  # by case and content hash
        self.draws: dict[str, float] = {}
        self.reported = False
        for row in compared_rows(db, run.samples[evaluator]):
            # Verdicts past a break are earlier ones, on answers that have not changed.
            if row.draw < self.covers or row.status not in KEPT:
                self._add(_keys(row).on(on), row)

    def _add(self, case: str, row: ComparedRow) -> None:
        self.statuses[row.status] += 1
        self.answers[case, row.content_hash] += 1
        self.draws[case] = row.draw
        if category := split_choice(row.winner)[1]:
            self.categories[case].append(category)
        if row.passed is not None:
            self.cases[case].append(bool(row.passed))
            self.reported |= row.basis == "reported"
            (self.passing if row.passed else self.failing).setdefault(case, row)
        elif row.status not in KEPT:
            self.causes[row.cause or row.status] += 1

    def in_category(self, name: str) -> dict[str, list[bool]]:
        return {case: [it == name for it in tries] for case, tries in self.categories.items()}

    def unpaired(self, other: "_Results") -> int:
        own, theirs = self.cases or self.categories, other.cases or other.categories
        return sum(len(tries) for case, tries in own.items() if case not in theirs)

    def lacks(self, other: "_Results") -> int:
        """The other's rows whose cases are not here, though they would have been in the sample."""
        # If the sides drew their cases differently, only a whole side can be known to lack one.
        drawn_alike = all(other.draws.get(case, draw) == draw for case, draw in self.draws.items())
        edge = self.covers if drawn_alike or self.covers >= 1 else 0
        return sum(
            count
            for (case, _), count in other.answers.items()
            if case not in self.draws and other.draws[case] < edge
        )

    def side(self, unpaired: int, missing: int = 0) -> Side:
        passes, n = _effective(self.cases)
        passed = sum(map(sum, self.cases.values()))
        sampled = self.fates.outcomes + self.fates.not_reached
        rows = sampled + missing
        return Side(
            skipped=self.fates.skipped,
            not_sampled=self.fates.not_sampled,
            not_reached=sampled - self.statuses.total(),
            sampled=self.statuses.total(),
            scored=self.statuses["scored"],
            passed=passed,
            abstained=self.statuses["abstained"],
            failed=self.statuses["failed"],
            refused=self.statuses["refused"],
            missing=missing,
            causes=dict(self.causes),
            unpaired=unpaired,
            pass_rate=round(passes / n, 10) if n else None,
            interval=wilson(passes, n) if n else None,
            bounds=bounds(passed, rows - self.statuses["scored"], rows) if n else None,
        )


def shared_evaluators(
    runs: Sequence[StoredRun], configured: Mapping[str, str] | None = None
) -> list[str]:
    """Those that judged, or will judge, both sides at one version. `configured` has versions."""
    versions = [{name: it.eval_ver for name, it in run.samples.items() if it.rate} for run in runs]
    configured = versions[0] if configured is None else configured
    a, b, *_ = *versions, configured, configured
    names = [name for name in configured if name in a and name in b]
    if changed := [name for name in names if a[name] != b[name]]:
        raise SetupError(
            f"The two sides are not judged by one version of {', '.join(changed)}. Compare the "
            "files instead, or choose another --evaluator."
        )
    if runs and not names:
        raise SetupError("No evaluator has judged both sides. Compare the files instead.")
    return names


def compare_stored(
    db: Database,
    a: StoredRun,
    b: StoredRun,
    max_drop: float | None = None,
    names: Sequence[str] | None = None,
) -> Comparison:
    """Two runs that were not sampled for each other. By default, by all that judged both."""
    names = shared_evaluators([a, b]) if names is None else names
    keys = (
        {_keys(row) for name in names for row in compared_rows(db, run.samples[name])}
        for run in (a, b)
    )
    pairing = pairing_of(*keys)
    return compare_runs(db, {"a": a, "b": b}, names, pairing, is_aligned=False, max_drop=max_drop)


def regressed_rows(
    db: Database, a: StoredRun, b: StoredRun, evaluator: str, on: PairedOn | None
) -> list[tuple[ComparedRow, ComparedRow]]:
    """A's passing row and B's failing row, of each case that got worse in a paired comparison."""
    return _regressed(_Results(db, a, evaluator, on), _Results(db, b, evaluator, on))


def _regressed(a: _Results, b: _Results) -> list[tuple[ComparedRow, ComparedRow]]:
    return [
        (a.passing[case], b.failing[case])
        for case, tries in b.cases.items()
        if case in a.cases and _rate(tries) < _rate(a.cases[case])
    ]


def compare_runs(
    db: Database,
    sides: Mapping[str, StoredRun],
    names: Sequence[str],
    pairing: Pairing,
    *,
    is_aligned: bool,
    max_drop: float | None,
) -> Comparison:
    """`sides` are "a" and "b". If `is_aligned`, their `case` already holds what they pair on."""
    found, paired_on = {}, pairing.on
    cut_off = {side: run.counts.cut_off for side, run in sides.items()}
    for name in names:
        a, b = (_Results(db, sides[it], name, None if is_aligned else paired_on) for it in "ab")
        version = sides["a"].samples[name].eval_ver
        found[name] = _difference(a, b, version, bool(paired_on), max_drop or 0)
        if found[name].conclusion == "worse":
            scopes = (Scope(name, version, sample=sides[it].samples[name]) for it in "ab")
            found[name] = msgspec.structs.replace(found[name], moved=moved_slices(db, *scopes))
        for side, results in (("a", a), ("b", b)):
            cut_off[side] = max(cut_off[side], int(results.fates.cut_off))
    return Comparison(
        paired_on=paired_on,
        max_drop=max_drop,
        read={side: run.counts.read for side, run in sides.items()},
        unreadable={side: run.counts.unreadable for side, run in sides.items()},
        cut_off=cut_off,
        spent_usd=0,
        evaluators=found,
        row_numbers=pairing.row_numbers,
    )


def _keys(row: ComparedRow) -> RowKeys:
    asked = row.question_hash or row.prompt_hash
    return RowKeys(row.case_id, row.req_id, None if asked == _NO_QUESTION else str(asked))


def _difference(
    a: _Results, b: _Results, version: str, paired: bool, max_drop: float
) -> Difference:
    shared = [case for case in b.cases if case in a.cases] if paired else []
    tries_a, tries_b = ([side.cases[case] for case in shared] for side in (a, b))
    changes = [_rate(new) - _rate(old) for old, new in zip(tries_a, tries_b, strict=True)]
    worse = [new.req_id for _, new in _regressed(a, b)] if paired else []
    if paired:
        estimate, p_value = _paired(tries_a, tries_b)
        side_a = a.side(a.unpaired(b))
        side_b = b.side(b.unpaired(a), b.lacks(a))
    else:
        estimate, p_value = independent_difference(*_effective(a.cases), *_effective(b.cases)), None
        side_a, side_b = a.side(0), b.side(0)
    # Sampling cannot make the same answers differ, so there is nothing to estimate.
    if identical := bool(shared) and a.answers == b.answers and not any(changes):
        estimate = Estimate(0.0, 0.0, 0.0)
    known = estimate if isinstance(estimate, Estimate) else None
    return Difference(
        eval_ver=version,
        basis="reported" if a.reported or b.reported or not known else "measured",
        a=side_a,
        b=side_b,
        pairs=len(shared) if paired else None,
        difference=round(known.value, 10) if known else None,
        interval=(known.low, known.high) if known else None,
        bounds=_difference_bounds(side_a, side_b) if known and not identical else None,
        identical=identical,
        p_value=p_value,
        better=sum(change > 0 for change in changes) if paired else None,
        worse=len(worse) if paired else None,
        regressions=worse[:REGRESSIONS_SHOWN],
        conclusion="not_worse" if identical else conclude(estimate, max_drop),
        why_not=None if known else str(estimate),
        categories=_share_changes(a, b, paired),
    )


def _share_changes(a: _Results, b: _Results, paired: bool) -> dict[str, ShareChange]:
    if not (a.categories and b.categories):
        return {}
    names = {name for side in (a, b) for tries in side.categories.values() for name in tries}
    shared = [case for case in b.categories if case in a.categories]
    changes = {}
    for name in sorted(names):
        old, new = a.in_category(name), b.in_category(name)
        (in_a, n_a), (in_b, n_b) = _effective(old), _effective(new)
        if paired:
            change, _ = _paired([old[case] for case in shared], [new[case] for case in shared])
        else:
            change = independent_difference(in_a, n_a, in_b, n_b)
        changes[name] = ShareChange(in_a / n_a, in_b / n_b, *value_and_interval(change))
    return changes


def _effective(by_case: Mapping[str, Sequence[bool]]) -> tuple[float, float]:
    """Passes and verdicts, scaled down by the design effect of repeated tries."""
    tries = by_case.values()
    cases = Counter((len(it), sum(it), 1.0) for it in tries)
    effect = design_effect(cases) if cases else 1
    return sum(map(sum, tries)) / effect, sum(map(len, tries)) / effect


def _difference_bounds(a: Side, b: Side) -> Interval | None:
    if not (a.bounds or b.bounds):
        return None
    (a_low, a_high), (b_low, b_high) = a.limits, b.limits
    return round(b_low - a_high, 10), round(b_high - a_low, 10)


def _rate(tries: Sequence[bool]) -> float:
    return sum(tries) / len(tries)


def _paired(
    a: Sequence[Sequence[bool]], b: Sequence[Sequence[bool]]
) -> tuple[Estimate | TooFew, float | None]:
    if any(len(tries) > 1 for tries in (*a, *b)):
        return case_difference(list(map(_rate, a)), list(map(_rate, b))), None
    cells = Counter((old, new) for (old,), (new,) in zip(a, b, strict=True))
    pairs = PairedCounts(*(cells[old, new] for old in (True, False) for new in (True, False)))
    return paired_difference(pairs), mcnemar(pairs) if cells else None
