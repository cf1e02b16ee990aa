"""Compares two runs: pairs their rows, and tests whether B passes less often than A."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from venire.core import SetupError
from venire.evidence.gate import (
    CANNOT_TELL,
    CAP_REACHED,
    CAPPED,
    TOO_LOW,
    UNRELIABLE,
    Finding,
    Gate,
)
from venire.evidence.reports.pairing import PairedOn, Pairing, RowKeys, pairing_of
from venire.evidence.reports.runs import RunRows
from venire.evidence.reports.slices import MovedSlice, moved_slices
from venire.evidence.stats.differences import (
    Conclusion,
    PairedCounts,
    case_difference,
    conclude,
    independent_difference,
    mcnemar,
    paired_difference,
)
from venire.evidence.stats.estimates import Estimate, Interval, TooFew
from venire.evidence.stats.rates import MAX_UNSCORED, bounds, design_effect, wilson
from venire.evidence.validation.measures import value_and_interval
from venire.judges.scales import split_choice
from venire.outcome import KEPT, Basis
from venire.store.db.database import Database
from venire.store.judging.identity import hash_number
from venire.store.judging.runs import StoredRun
from venire.store.reporting.counts import Scope
from venire.store.reporting.covered_runs import ComparedRow, compared_rows

REGRESSIONS_SHOWN = 20
_NO_QUESTION = hash_number([])


class Side(msgspec.Struct, frozen=True):
    """One evaluator's counts and pass rate on one side."""

    skipped: dict[str, int]
    not_sampled: int
    not_reached: int
    sampled: int  # and reached
    scored: int
    passed: int
    abstained: int
    failed: int
    refused: int
    missing: int  # of B: the rows of A's sampled cases that it lacks. They are not in `sampled`
    causes: dict[str, int]
    unpaired: int  # verdicts whose partner is missing or has none
    pass_rate: float | None
    interval: Interval | None
    bounds: Interval | None  # if every row without a verdict failed, or passed

    @property
    def rows(self) -> int:
        """All that should have a verdict."""
        return self.sampled + self.not_reached + self.missing

    @property
    def limits(self) -> Interval:
        """`bounds`, however few rows lack a verdict."""
        return self.passed / self.rows, (self.passed + self.rows - self.scored) / self.rows


class ShareChange(msgspec.Struct, frozen=True):
    """A category's share of each side's verdicts."""

    a: float
    b: float
    difference: float | None  # B minus A, on the pairs if there are any
    interval: Interval | None


class Difference(msgspec.Struct, frozen=True, kw_only=True):
    """One evaluator's comparison of B with A."""

    eval_ver: str
    basis: Basis
    a: Side
    b: Side
    pairs: int | None  # cases with a verdict on both sides
    difference: float | None  # B minus A
    interval: Interval | None
    bounds: Interval | None  # if the rows without a verdict all went against B, or for it
    identical: bool  # both sides have the same answers to the same cases
    p_value: float | None  # McNemar's, where each case was tried once
    better: int | None  # cases that B passes more often than A
    worse: int | None
    regressions: list[str]  # ids of B's failing rows in the first few worse cases
    conclusion: Conclusion
    why_not: str | None
    moved: list[MovedSlice] = []  # where B is worse: the slices that account for it
    categories: dict[str, ShareChange] = {}

    @property
    def has_no_pass(self) -> bool:
        """It only sorts into categories, so neither side can be worse."""
        return bool(self.categories) and self.a.pass_rate is self.b.pass_rate is None

    def in_words(self, max_drop: float = 0) -> str:
        """What the test of no difference found, and then how that stands to the margin."""
        if self.interval is None:
            return f"The data cannot tell: {self.why_not}."
        (low, high), points = self.interval, f"{100 * max_drop:g} points"
        if self.identical:
            return "B is not worse than A: their answers are the same."
        if low > 0:
            return "B is not worse than A: it is better."
        if self.conclusion == "worse":
            return f"B is WORSE than A by more than {points}." if max_drop else "B is WORSE than A."
        if high < 0 and self.conclusion == "not_worse":
            return f"B is worse than A, but by less than {points}."
        if high < 0:
            return f"B is worse than A. The data cannot tell whether by more than {points}."
        margin = f" by more than {points}" if max_drop else ""
        if self.conclusion == "not_worse":
            return f"B is not worse than A{margin}."
        return f"The data cannot tell whether B is worse than A{margin}."


class Comparison(msgspec.Struct, frozen=True):
    """The result of `compare`."""

    paired_on: PairedOn | None
    max_drop: float | None
    read: dict[str, int]  # by side
    unreadable: dict[str, int]
    cut_off: dict[str, int]
    spent_usd: float
    evaluators: dict[str, Difference]
    row_numbers: bool = False  # the shared ids are only row numbers, so nothing is paired
    capped: bool = False  # a cap stopped the judging
    stopped: dict[str, str] = {}  # why a judge could not go on

    def exit_status(self, *, max_unscored: float = MAX_UNSCORED) -> int:
        return self.gate(max_unscored=max_unscored).status

    def gate(self, *, max_unscored: float = MAX_UNSCORED) -> Gate:
        findings = [Finding(CAPPED, CAP_REACHED)] * self.capped
        findings += self._losses(max_unscored)
        findings += (Finding(UNRELIABLE, f"stopped. {why}", it) for it, why in self.stopped.items())
        judged = {
            name: it.conclusion
            for name, it in self.evaluators.items()
            if not it.has_no_pass and (it.a.sampled or it.b.sampled)
        }
        margin = f" by more than {100 * self.max_drop:g} points" if self.max_drop else ""
        worse, unknown = f"B is worse than A{margin}.", "the data cannot tell whether"
        findings += (Finding(TOO_LOW, worse, it) for it in judged if judged[it] == "worse")
        if self.max_drop is not None:
            open_ = [name for name, it in judged.items() if it not in ("worse", "not_worse")]
            findings += (Finding(CANNOT_TELL, f"{unknown} {worse}", name) for name in open_)
            if not judged:
                findings.append(Finding(CANNOT_TELL, "No pass rate to hold against --max-drop."))
        return Gate(findings)

    def _losses(self, max_unscored: float) -> Iterator[Finding]:
        """The rows that B loses may be its worst."""
        for key, read in self.read.items():
            label = key.upper()
            sides: dict[str, Side] = {n: getattr(it, key) for n, it in self.evaluators.items()}
            if not any(side.sampled for side in sides.values()):
                yield Finding(UNRELIABLE, f"No row of {label} was judged.")
                continue
            if self.cut_off[key]:
                why = f"{label} is cut off, so an unknown number of its rows is missing."
                yield Finding(UNRELIABLE, why)
            unreadable = self.unreadable[key] / max(1, read + self.unreadable[key])
            for name, side in sides.items():
                if not side.rows:
                    continue
                # An unreadable row of B is likely to be one of its missing cases too.
                lost = max(unreadable, side.missing / side.rows)
                lost += (side.failed + side.refused + side.not_reached) / side.rows
                if lost > max_unscored:
                    why = (
                        f"{lost:.1%} of {label}'s rows were missing, unreadable, failed or "
                        f"refused, which is over --max-unscored ({max_unscored:.1%})."
                    )
                    yield Finding(UNRELIABLE, why, name)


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
