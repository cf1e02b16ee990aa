"""Finds the slices of the traffic in which fails gather, and those that got worse."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from venire.evidence.stats.estimates import Interval
from venire.evidence.stats.slices import Rows, Tally, p_higher, p_larger_share, p_rose_more
from venire.judges.templates import METADATA
from venire.model_names import without_route
from venire.store.db.database import Database
from venire.store.db.text import tags_from
from venire.store.judging.facets import TOOL, facets_from
from venire.store.judging.rollups import DAY
from venire.store.reporting.browsing import LENGTH, Lengths
from venire.store.reporting.counts import Scope
from venire.store.reporting.verdict_rows import VerdictRow, verdict_rows

Name = tuple[str, str]  # a kind and a value

FALSE_ALARMS = 0.05  # the most chance of naming any slice where none is worse
FEWEST_ROWS = 5  # a smaller slice is not looked at
MOST_SLICES = 20
_LENGTH_TAILS = (0.05, 0.2)


class FailRate(msgspec.Struct, frozen=True):
    n: int
    fails: int
    fail_rate: float | None  # weighted to stand for the traffic
    interval: Interval | None

    @classmethod
    def of(cls, it: Tally) -> "FailRate":
        return cls(it.n, it.marked, *((round(it.rate, 10), it.interval) if it.n else (None, None)))


class Slice(FailRate, frozen=True, kw_only=True):
    """Rows that fail more often than the rest."""

    kind: str  # model, tag, tool, metadata.KEY, length or day
    value: str
    rest_fail_rate: float
    share_of_traffic: float
    share_of_fails: float
    p_value: float  # times the number of slices that were looked at
    explained_by: str | None  # a stronger slice, outside which this one is not shown to be worse

    @property
    def name(self) -> str:
        return _shown((self.kind, self.value))


class MovedSlice(msgspec.Struct, frozen=True):
    """Rows whose fail rate rose by more than the rest's, or that fail often and grew in number."""

    kind: str
    value: str
    change: Literal["worse", "grew"]
    before: FailRate
    after: FailRate
    shares_of_traffic: tuple[float, float]  # before and after
    share_of_fails: float  # after
    p_value: float

    @property
    def name(self) -> str:
        return _shown((self.kind, self.value))


def fails_among(rows: Sequence[VerdictRow]) -> Rows:
    cases = [row.cluster for row in rows]
    return Rows([not row.passed for row in rows], [row.weight for row in rows], cases)


class _Population(NamedTuple):
    """The rows of which it is known whether they are in a slice."""

    places: set[int]
    tally: Tally


def _populations(rows: Sequence[VerdictRow], fails: Rows) -> dict[bool, _Population]:
    """The rows to compare a slice with, keyed by `_is_facet`.

    Rows whose facets have expired are left out for a facet. Otherwise one bad recent week would
    make every facet look worse than the rest.
    """
    known = {place for place, row in enumerate(rows) if row.facets is not None}
    everyone = _Population(set(range(len(rows))), fails.all)
    is_all_known = len(known) == len(rows)
    return {
        False: everyone,
        True: everyone if is_all_known else _Population(known, fails.tally(known)),
    }


def _is_facet(name: Name) -> bool:
    return name[0] == TOOL or name[0].startswith(METADATA)


def worse_slices(rows: Sequence[VerdictRow]) -> tuple[list[Slice], int]:
    """The strongest first, and how many were looked at."""
    fails, members = fails_among(rows), _members(rows, days=True)
    among = _populations(rows, fails)
    tests = []
    for name, places in members.items():
        own, whole = fails.tally(places), among[_is_facet(name)].tally
        if (p := p_higher(own, whole.without(own)) * len(members)) <= FALSE_ALARMS:
            tests.append((p, -own.rate, name, own))
    found: list[Slice] = []
    causes: dict[Name, set[int]] = {}  # the slices so far that no other explains
    for p, _, name, own in sorted(tests)[:MOST_SLICES]:
        places_within, population = set(members[name]), among[_is_facet(name)]
        whole = population.tally
        if not (cause := _cause(fails, population, places_within, causes)):
            causes[name] = places_within
        found.append(
            Slice(
                **msgspec.structs.asdict(FailRate.of(own)),
                kind=name[0],
                value=name[1],
                rest_fail_rate=whole.without(own).rate,
                share_of_traffic=own.w / whole.w,
                share_of_fails=own.marked_w / whole.marked_w,
                p_value=p,
                explained_by=cause and _shown(cause),
            )
        )
    return found, len(members)


def _cause(
    fails: Rows, among: _Population, places: set[int], stronger: dict[Name, set[int]]
) -> Name | None:
    for name, others in stronger.items():
        outside = fails.tally(places - others)
        rest = among.tally.without(fails.tally((places | others) & among.places))
        if not places.isdisjoint(others) and p_higher(outside, rest) > FALSE_ALARMS:
            return name
    return None


def moved_slices(db: Database, before: Scope, after: Scope) -> list[MovedSlice]:
    return moved_between(verdict_rows(db, before), verdict_rows(db, after))


def moved_between(before: Sequence[VerdictRow], after: Sequence[VerdictRow]) -> list[MovedSlice]:
    """A drop that all the traffic shares names no slice."""
    if not (before and after):
        return []
    old, new, split = fails_among(before), fails_among(after), len(before)
    members = _members([*before, *after], days=False)
    earlier, later = _populations(before, old), _populations(after, new)
    found = []
    for (kind, value), places in members.items():
        all_then, all_now = (it[_is_facet((kind, value))].tally for it in (earlier, later))
        if not (all_then.n and all_now.n):
            continue
        then = old.tally(it for it in places if it < split)
        now = new.tally(it - split for it in places if it >= split)
        rest_then, rest_now = all_then.without(then), all_now.without(now)
        worse = max(p_higher(now, then), p_rose_more(then, now, rest_then, rest_now))
        grew = max(p_higher(now, rest_now), p_larger_share(now, all_now, then, all_then))
        if (p := min(worse, grew) * 2 * len(members)) <= FALSE_ALARMS:
            change: Literal["worse", "grew"] = "worse" if worse <= grew else "grew"
            rates = FailRate.of(then), FailRate.of(now)
            shares = then.w / all_then.w, now.w / all_now.w
            of_fails = now.marked_w / all_now.marked_w
            found.append(MovedSlice(kind, value, change, *rates, shares, of_fails, p))
    return sorted(found, key=lambda it: (it.p_value, it.name))[:MOST_SLICES]


def _members(rows: Sequence[VerdictRow], *, days: bool) -> dict[Name, list[int]]:
    """The places of each slice's rows. No verdict has a say in which slices there are."""
    members: defaultdict[Name, list[int]] = defaultdict(list)
    names_of = lru_cache(4096)(_names)  # many rows are alike in all of these
    for place, row in enumerate(rows):
        for name in names_of(row.tags, row.facets, row.model, row.ts // DAY if days else None):
            members[name].append(place)
    members.update(_by_length(rows))
    return {name: it for name, it in members.items() if FEWEST_ROWS <= len(it) < len(rows)}


def _names(tags: str | None, facets: str | None, model: str | None, day: float | None) -> set[Name]:
    names = {("tag", tag) for tag in tags_from(tags)}
    names.update((kind, it) for kind, some in facets_from(facets).items() for it in some)
    if model:
        names.add(("model", without_route(model)))
    if day is not None:
        names.add(("day", f"{datetime.fromtimestamp(day * DAY, UTC):%Y-%m-%d}"))
    return names


def _by_length(rows: Sequence[VerdictRow]) -> Iterator[tuple[Name, list[int]]]:
    """Empty responses, the shortest and the longest."""
    lengths = {place: row.length for place, row in enumerate(rows) if row.length is not None}
    if not (ordered := sorted(lengths.values())):
        return
    ranks = [int(share * len(ordered)) for share in _LENGTH_TAILS]
    for edge in {0, *(ordered[rank] for rank in ranks)}:
        name = Lengths(most=edge).name
        yield (LENGTH, name), [place for place, it in lengths.items() if it <= edge]
    for edge in {ordered[-1 - rank] for rank in ranks}:
        name = Lengths(least=edge).name
        yield (LENGTH, name), [place for place, it in lengths.items() if it >= edge]


def _shown(name: Name) -> str:
    return ": ".join(name)
