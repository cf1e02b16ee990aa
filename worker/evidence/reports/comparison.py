"""The result of comparing two runs, and what a gate makes of it."""

from collections.abc import Iterator

import msgspec

from venire.evidence.gate import (
    CANNOT_TELL,
    CAP_REACHED,
    CAPPED,
    TOO_LOW,
    UNRELIABLE,
    Finding,
    Gate,
)
from venire.evidence.reports.pairing import PairedOn
from venire.evidence.reports.slices import MovedSlice
from venire.evidence.stats.differences import (
    Conclusion,
)
from venire.evidence.stats.estimates import Interval
from venire.evidence.stats.rates import MAX_UNSCORED
from venire.outcome import Basis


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
        conclusions = {
            name: it.conclusion
            for name, it in self.evaluators.items()
            if not it.has_no_pass and (it.a.sampled or it.b.sampled)
        }
        margin = f" by more than {100 * self.max_drop:g} points" if self.max_drop else ""
        for name, conclusion in conclusions.items():
            if conclusion == "worse":
                findings.append(Finding(TOO_LOW, f"B is worse than A{margin}.", name))
        if self.max_drop is not None:
            for name, conclusion in conclusions.items():
                if conclusion not in ("worse", "not_worse"):
                    why = f"the data cannot tell whether B is worse than A{margin}."
                    findings.append(Finding(CANNOT_TELL, why, name))
            if not conclusions:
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
