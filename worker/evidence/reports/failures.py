"""What `failures` shows of one evaluator: its fail rate, its worst slices and some fails."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from venire.evidence.reports.figures import grouped
from venire.evidence.reports.slices import FailRate, Slice, fails_among, worse_slices
from venire.evidence.stats.estimates import Interval
from venire.evidence.stats.slices import Rows
from venire.store.db.database import Database
from venire.store.judging.identity import hash_number
from venire.store.reporting.counts import Scope, count_outcomes
from venire.store.reporting.verdict_rows import MOST_ROWS, VerdictRow, reasons_of, verdict_rows

EXAMPLES = 5
THEME_EXAMPLES = 3
MOST_SORTED = 400  # fails: enough for each theme's share to within 5 points


class Example(msgspec.Struct, frozen=True, omit_defaults=True):
    req_id: str
    content_hash: str
    reason: str | None
    prompt: str | None = None  # if it was captured, or is in a log that was given
    response: str | None = None


class Theme(msgspec.Struct, frozen=True):
    name: str
    description: str
    n: int
    share: float  # of the fails that have a reason
    interval: Interval
    examples: list[Example]


class Themes(msgspec.Struct, frozen=True):
    themes: list[Theme]  # the commonest first
    sampled: int  # fails
    unsorted: dict[str, int]  # of those, by cause
    spent_usd: float

    def with_examples(self, change: Callable[[list[Example]], list[Example]]) -> "Themes":
        return replace(
            self, themes=[replace(it, examples=change(it.examples)) for it in self.themes]
        )


class Failures(FailRate, frozen=True, kw_only=True):
    evaluator: str
    eval_ver: str
    latest_only: bool  # there may be more verdicts than are read
    no_verdict: int  # outcomes that are in no figure here
    looked_at: int  # slices
    slices: list[Slice]
    examples: list[Example]
    themes: Themes | None = None


class Fail(NamedTuple):
    row: VerdictRow
    reason: str | None

    @property
    def example(self) -> Example:
        return Example(self.row.req_id, self.row.content_hash, self.reason)


def read_verdicts(
    db: Database, scope: Scope, *, reasons: bool
) -> tuple[list[VerdictRow], list[Fail], int]:
    """The verdicts, a sample of the fails, and the number of outcomes with no verdict."""
    rows = verdict_rows(db, scope)
    fails = [it if reasons else it._replace(reason=None) for it in sample_fails(db, rows)]
    return rows, fails, sum(it.n for it in count_outcomes(db, scope) if it.status != "scored")


def failures_in(
    name: str, version: str, rows: Sequence[VerdictRow], fails: Sequence[Fail], no_verdict: int
) -> Failures:
    slices, looked_at = worse_slices(rows)
    return Failures(
        **msgspec.structs.asdict(FailRate.of(fails_among(rows).all)),
        evaluator=name,
        eval_ver=version,
        latest_only=len(rows) == MOST_ROWS,
        no_verdict=no_verdict,
        looked_at=looked_at,
        slices=slices,
        examples=_examples(fails, EXAMPLES),
    )


def sample_fails(db: Database, rows: Sequence[VerdictRow]) -> list[Fail]:
    """A uniform sample of those with a reason, or else of all. A repeat draws the same."""
    fails = [row for row in rows if not row.passed]
    fails.sort(key=lambda row: hash_number(row.req_id, row.content_hash, row.ts))
    reasons: dict[int, str] = {}
    for start in range(0, len(fails), MOST_SORTED):
        reasons |= reasons_of(db, [row.seq for row in fails[start : start + MOST_SORTED]])
        if len(reasons) >= MOST_SORTED:
            break
    explained = [row for row in fails if row.seq in reasons]
    return [Fail(row, reasons.get(row.seq)) for row in (explained or fails)[:MOST_SORTED]]


def count_themes(described: Mapping[str, str], fails: Sequence[tuple[Fail, str]]) -> list[Theme]:
    """`fails` each have their theme's name."""
    weights, cases = [it.row.weight for it, _ in fails], [it.row.cluster for it, _ in fails]
    themes = []
    for name, description in described.items() if fails else ():
        own = Rows([theme == name for _, theme in fails], weights, cases).all
        examples = _examples((it for it, theme in fails if theme == name), THEME_EXAMPLES)
        themes.append(Theme(name, description, own.marked, own.rate, own.interval, examples))
    return sorted(themes, key=lambda it: -it.share)


def _examples(fails: Iterable[Fail], most: int) -> list[Example]:
    """Those with different reasons come first."""
    by_reason = grouped(fails, lambda it: [it.reason]).values()
    return [it.example for turn in zip_longest(*by_reason) for it in turn if it][:most]
