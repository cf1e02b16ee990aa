"""Compares two files: pairs their rows, and tests whether B passes less often than A."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Literal
from unicodedata import normalize

import msgspec
from msgspec.structs import replace

from venire.evidence.stats.bootstrap import MIN_CASES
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
from venire.evidence.stats.rates import bounds, design_effect, wilson
from venire.judges import Record
from venire.outcome import Basis, Outcome
from venire.sources import CutOff, Item, Unreadable

PairedOn = Literal["case", "id", "prompt"]

LEAST_SHARED = 0.5  # of the smaller file's keys
REGRESSIONS_SHOWN = 20


def choose_pairing(a: Iterable[Record], b: Iterable[Record]) -> PairedOn | None:
    """`case` if the files share theirs, else whichever of id and prompt matches more.

    An id made from a row's content matches only the answers that have not changed.
    """
    (keys_a, rows_a), (keys_b, rows_b) = _keys(a), _keys(b)
    shared: dict[PairedOn, int] = {}
    for on in keys_a:
        common = len(keys_a[on] & keys_b[on])
        least = LEAST_SHARED * min(len(keys_a[on]), len(keys_b[on]))
        if on == "prompt":  # one fixed instruction in every row does not make them one case
            least = max(least, min(MIN_CASES, len(rows_a), len(rows_b)))
        if common and common >= least:
            shared[on] = common
    if "id" in shared and "prompt" in shared:  # ids that are row numbers match in any order
        shared["id"] = len(rows_a & rows_b)
    return "case" if "case" in shared else max(shared, key=shared.__getitem__, default=None)


def aligned(record: Record, on: PairedOn | None) -> Record:
    """The record with `case` set so that pairing and sampling use the same key."""
    if on == "id":
        return replace(record, case=None)
    if on == "prompt":
        return replace(record, case=_prompt_key(record) or record.case)
    return record


def _keys(records: Iterable[Record]) -> tuple[dict[PairedOn, set[str | None]], set[object]]:
    """The keys of each kind, and each id with its prompt."""
    keys: dict[PairedOn, set[str | None]] = {"case": set(), "id": set(), "prompt": set()}
    rows: set[object] = set()
    for record in records:
        prompt = _prompt_key(record)
        rows.add((record.id, prompt))
        keys["case"].add(record.case)
        keys["id"].add(record.id)
        keys["prompt"].add(prompt)
    return {on: found - {None} for on, found in keys.items()}, rows


def _prompt_key(record: Record) -> str | None:
    """A hash of the user's turns only: the system prompt may be what changed between files."""
    texts = (normalize("NFKC", turn.text) for turn in record.turns if turn.role == "user")
    prompt = "\0".join(" ".join(text.split()) for text in texts)
    digest = blake2b(prompt.encode(errors="surrogatepass"), digest_size=12).hexdigest()
    return f"prompt:{digest}" if prompt else None


class Side(msgspec.Struct, frozen=True):
    """One evaluator's counts and pass rate on one file."""

    sampled: int  # and reached before any stop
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
    def limits(self) -> Interval:
        """`bounds`, however few rows lack a verdict."""
        rows = self.sampled + self.missing
        return self.passed / rows, (self.passed + rows - self.scored) / rows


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


class Comparison(msgspec.Struct, frozen=True):
    """The result of `compare`."""

    paired_on: PairedOn | None
    max_drop: float | None
    read: dict[str, int]  # by side
    unreadable: dict[str, int]
    cut_off: dict[str, int]
    spent_usd: float
    evaluators: dict[str, Difference]

    def why_unreliable(self, max_unscored: float) -> str | None:
        """Why the comparison cannot be trusted. The rows that B loses may be its worst."""
        for name, read in self.read.items():
            sides: list[Side] = [getattr(result, name) for result in self.evaluators.values()]
            if not any(side.sampled for side in sides):
                return f"No row of {name.upper()} was judged."
            if self.cut_off[name]:
                return f"{name.upper()} is cut off, so an unknown number of its rows is missing."
            unreadable = self.unreadable[name] / (read + self.unreadable[name])
            # An unreadable row of B is likely to be one of its missing cases too.
            lost = max(
                max(unreadable, side.missing / rows) + (side.failed + side.refused) / rows
                for side in sides
                if (rows := side.sampled + side.missing)
            )
            if lost > max_unscored:
                return (
                    f"{lost:.1%} of {name.upper()}'s rows were missing, unreadable, failed or "
                    f"refused, which is over --max-unscored ({max_unscored:.1%})."
                )
        return None

    def exit_status(self) -> int:
        """4 if B is worse. 5 if `max_drop` is set and B is not shown to be within it. Else 0."""
        results = self.evaluators.values()
        found = {result.conclusion for result in results if result.a.sampled or result.b.sampled}
        if "worse" in found:
            return 4
        return 5 if found != {"not_worse"} and self.max_drop is not None else 0


@dataclass(slots=True)
class _Results:
    """One evaluator's outcomes on one file."""

    statuses: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    cases: defaultdict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    failing: dict[str, str] = field(default_factory=dict)  # a row's id for each case
    answers: Counter[tuple[str, str]] = field(default_factory=Counter)  # (case, content hash)
    reported: bool = False

    def add(self, case: str, outcome: Outcome) -> None:
        self.statuses[outcome.status] += 1
        self.answers[case, outcome.content_hash] += 1
        if outcome.passed is not None:
            self.cases[case].append(outcome.passed)
            self.reported |= outcome.basis == "reported"
            if not outcome.passed:
                self.failing.setdefault(case, outcome.req_id)
        elif outcome.status != "abstained":
            self.causes[outcome.cause or outcome.status] += 1

    def effective(self) -> tuple[float, float]:
        """Passes and verdicts, scaled down by the design effect of repeated tries."""
        cases = Counter((len(tries), sum(tries), 1.0) for tries in self.cases.values())
        effect = design_effect(cases) if cases else 1
        tries = self.cases.values()
        return sum(map(sum, tries)) / effect, sum(map(len, tries)) / effect

    def side(self, unpaired: int, missing: int = 0) -> Side:
        passes, n = self.effective()
        passed, rows = sum(map(sum, self.cases.values())), self.statuses.total() + missing
        return Side(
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


class Comparer:
    """Collects both files' outcomes from one run, so that a cap stops both at the same case."""

    def __init__(self, paired_on: PairedOn | None) -> None:
        self._paired_on = paired_on
        self._cases: dict[str, dict[tuple[str, str], dict[object, str]]] = {"a": {}, "b": {}}
        self._read = {"a": 0, "b": 0}
        self._unreadable = {"a": 0, "b": 0}
        self._cut_off = {"a": 0, "b": 0}
        self._results: defaultdict[tuple[str, str], _Results] = defaultdict(_Results)

    def items(self, a: Iterable[Item], b: Iterable[Item]) -> Iterator[Item]:
        for side, items in (("a", a), ("b", b)):
            for item in items:
                (self._unreadable if isinstance(item, Unreadable) else self._read)[side] += 1
                self._cut_off[side] += isinstance(item, CutOff)
                if isinstance(item, Record):
                    item = aligned(item, self._paired_on)
                    variants = self._cases[side].setdefault((item.id, item.content_hash()), {})
                    variants[item.model, item.tags] = item.case or item.id
                yield item

    def take(self, outcomes: Iterable[Outcome]) -> None:
        """A row that is in both files is judged once, and counts for both."""
        counted: set[object] = set()
        for outcome in outcomes:
            for side, cases in self._cases.items():
                key = outcome.req_id, outcome.content_hash
                variant = outcome.model, outcome.tags
                if (
                    variant in cases.get(key, ())
                    and (row := (outcome.evaluator, side, key, variant)) not in counted
                ):
                    counted.add(row)
                    self._results[outcome.evaluator, side].add(cases[key][variant], outcome)

    def comparison(
        self, versions: Mapping[str, str], max_drop: float | None, spent_usd: float
    ) -> Comparison:
        found = {name: self._compare(name, ver, max_drop or 0) for name, ver in versions.items()}
        return Comparison(
            self._paired_on, max_drop, self._read, self._unreadable, self._cut_off, spent_usd, found
        )

    def _compare(self, name: str, version: str, max_drop: float) -> Difference:
        a, b, paired = self._results[name, "a"], self._results[name, "b"], bool(self._paired_on)
        shared = [case for case in b.cases if case in a.cases] if paired else []
        tries_a, tries_b = ([side.cases[case] for case in shared] for side in (a, b))
        changes = [_rate(new) - _rate(old) for old, new in zip(tries_a, tries_b, strict=True)]
        worse = [
            b.failing[case] for case, change in zip(shared, changes, strict=True) if change < 0
        ]
        if paired:
            estimate, p_value = _paired(tries_a, tries_b)
        else:
            estimate, p_value = independent_difference(*a.effective(), *b.effective()), None
        # Sampling cannot make the same answers differ, so there is nothing to estimate.
        if identical := bool(shared) and a.answers == b.answers and not any(changes):
            estimate = Estimate(0.0, 0.0, 0.0)
        in_b = {case for case, _ in b.answers}
        missing = sum(n for (case, _), n in a.answers.items() if paired and case not in in_b)
        side_a = a.side(a.statuses["scored"] - sum(map(len, tries_a)) if paired else 0)
        side_b = b.side(b.statuses["scored"] - sum(map(len, tries_b)) if paired else 0, missing)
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
        )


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
