"""Decides which evaluators take each record, and counts what becomes of all the others."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from venire.judges import Record, Unit
from venire.pipeline.selection import NOT_SAMPLED, draw
from venire.plan import Where
from venire.service.ingest.unit_rules import UnitRules, is_from_a_span
from venire.service.queue_state import QueueState
from venire.sources import Item, Skipped
from venire.sources.units import alone, unit_id_of
from venire.store.judging.rollups import HOUR
from venire.store.judging.stream import Hour, StreamCounts, by_hour

_ANY, _ANSWERS = Where(), Where(tool_steps=False)
_NANOSECONDS = re.compile("[0-9]{19}")


class Pick(NamedTuple):
    """A record in one evaluator's full sample, before pacing."""

    place: int  # among the items
    record: Record
    drawn: float
    queue: QueueState


class Offer(NamedTuple):
    """Items for some evaluators. None holds the place of one that these get later, or never."""

    items: Sequence[Item | None]
    queues: Collection[QueueState]
    is_counted: bool = True
    withdrawn: Sequence[Record] = ()  # offered before, and since changed by a late span


def offers_at_once(
    items: Sequence[Item], queues: Collection[QueueState], rules: UnitRules
) -> list[Offer]:
    """All but what waits for the end of its trace or session."""
    may_wait = any(type(it) is Record and (it.span_id or it.tool_step) for it in items)
    if not (may_wait or rules.units):
        return [Offer(items, queues)]
    groups: defaultdict[tuple[Unit, bool, bool], list[QueueState]] = defaultdict(list)
    for queue in queues:
        evaluator = queue.evaluator
        waits = rules.waits(evaluator, False), rules.waits(evaluator, True)
        groups[evaluator.unit, *waits].append(queue)
    return [
        Offer([_at_once(item, unit, waits, rules) for item in items], some)
        for (unit, *waits), some in groups.items()
    ]


def _at_once(item: Item, unit: Unit, waits: Sequence[bool], rules: UnitRules) -> Item | None:
    """`waits` says whether a span's answer waits, and whether its request for tools does."""
    if type(item) is not Record:
        return None if unit != "call" and isinstance(item, Skipped) else item
    if unit == "call":
        is_held = is_from_a_span(item) or (item.tool_step and rules.holds(item))
        return None if waits[item.tool_step] and is_held else item
    return None if unit_id_of(unit, item) else alone(unit, item)


def full_sample(items: Sequence[Item | None], queues: Collection[QueueState]) -> list[Pick]:
    highest = max((queue.evaluator.sample_rate for queue in queues), default=0)
    return [
        Pick(index, item, drawn, queue)
        for index, item in enumerate(items)
        if type(item) is Record and (drawn := draw(item)) < highest
        for queue in queues
        if drawn < queue.evaluator.sample_rate and not queue.evaluator.where.skips(item)
    ]


def count_read(items: Sequence[Item | None], queues: Collection[QueueState]) -> StreamCounts:
    """Every eligible record starts as not sampled, until `StreamCounts.count_offer` moves it."""
    counts = StreamCounts()
    hours = by_hour(item for item in items if type(item) is Record)
    others = Counter(
        item.why if isinstance(item, Skipped) else "unreadable"
        for item in items
        if item is not None and type(item) is not Record
    )
    for queue in queues:
        where, version = queue.evaluator.where, (queue.evaluator.id, queue.evaluator.version)
        counts.count(version, Hour(), others)
        for hour, records in hours.items():
            if where == _ANY:
                counts.count(version, hour, {NOT_SAMPLED: len(records)})
            else:
                buckets = Counter([where.skips(it) or NOT_SAMPLED for it in records])
                counts.count(version, hour, buckets)
    return counts


def count_unsampled(
    unit: Unit, times: Iterable[object], queues: Collection[QueueState]
) -> StreamCounts:
    """Those left out by their ids. Only an evaluator with no `where` is known to want them."""
    hours: defaultdict[int | None, list[float]] = defaultdict(list)
    for seconds in map(_seconds, times):
        hours[int(seconds // HOUR) * HOUR or None].append(seconds)
    counts = StreamCounts()
    for evaluator in (queue.evaluator for queue in queues if queue.evaluator.unit == unit):
        takes_any = evaluator.where == _ANY or (unit != "call" and evaluator.where == _ANSWERS)
        for start, some in hours.items():
            buckets = {NOT_SAMPLED if takes_any else "unread": len(some)}
            hour = Hour(start, min(some), max(some))
            counts.count((evaluator.id, evaluator.version), hour, buckets)
    return counts


def _seconds(time: object) -> float:
    """Of a date, or of a span's nanoseconds. 0 if it is neither."""
    if type(time) is str and _NANOSECONDS.fullmatch(time):  # as JSON has it
        time = int(time)
    if type(time) is int and 10**18 <= time < 10**19:
        return time / 1e9
    return time.timestamp() if isinstance(time, datetime) else 0
