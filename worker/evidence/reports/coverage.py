"""How much of the daemon's traffic the figures cover."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec

from venire.evidence.stats.estimates import Interval
from venire.evidence.stats.pacing import paced_interval
from venire.store.db.database import Database
from venire.store.reporting.counts import Count, Scope
from venire.store.reporting.pacing import Gap, count_buckets, count_waiting


class Coverage(NamedTuple):
    """Numbers of requests that a group's outcomes lack."""

    waiting: float = 0
    not_covered: float = 0  # pacing left them out, and no outcome stands for them
    thinned: float = 0  # pacing left them out, and outcomes stand for them
    heaviest: float = 0

    @classmethod
    def of(cls, gaps: Sequence[Gap]) -> Self:
        # A rare model or tag is often not drawn for hours. Its other hours make up for that.
        lacking = min(sum(gap.untaken for gap in gaps), sum(gap.unweighed for gap in gaps))
        return cls(
            sum(gap.waiting for gap in gaps),
            round(max(sum(gap.uncovered for gap in gaps), lacking), 6),
            sum(gap.thinned for gap in gaps),
            max((gap.heaviest for gap in gaps), default=0),
        )

    def as_count(self) -> Count:
        """The weight of the requests that no outcome stands for, which bounds must allow for."""
        weight = self.waiting + self.not_covered
        return Count(0, "", "", "missing", "", -1, -1, "", "", 0, 0, weight, 0, 0, 0, 0, 0)

    def widen(self, rate: float, interval: Interval, known: float) -> Interval:
        """`known` is the weight of the verdicts behind the rate."""
        if not (known and (self.thinned or self.not_covered)):
            return interval
        return paced_interval(rate, interval, known, self.thinned, self.heaviest, self.not_covered)


class Stream(msgspec.Struct, frozen=True):
    """The rows that the daemon read. Each is in one of the fields after `read`."""

    read: int
    unreadable: int
    skipped: dict[str, int]  # by cause
    not_sampled: int
    unread: int  # not sampled either, and dropped by id before `where` was asked
    thinned: int
    repeated: int  # sampled, but already judged or queued
    waiting: int
    done: int  # got an outcome


def stream_in(db: Database, scope: Scope) -> Stream | None:
    if not (buckets := count_buckets(db, scope)):
        return None
    read = sum(buckets.values())
    named = ("unreadable", "not_sampled", "unread", "thinned", "repeated", "sampled")
    unreadable, not_sampled, unread, thinned, repeated, sampled = (
        buckets.pop(it, 0) for it in named
    )
    skipped = {cause: count for cause, count in buckets.items() if count}
    waiting = min(sampled, count_waiting(db, scope))
    return Stream(
        read,
        unreadable,
        skipped,
        not_sampled,
        unread,
        thinned,
        repeated,
        waiting,
        sampled - waiting,
    )
