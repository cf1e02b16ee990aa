"""Decides which evaluators take each record, and counts what becomes of all the others."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from venire.judges import Record
from venire.pipeline.selection import NOT_SAMPLED, draw
from venire.plan import Where
from venire.service.queue_state import QueueState
from venire.sources import Item, Skipped
from venire.store.daemon.stream import Hour, StreamCounts, by_hour

_ANY = Where()


class Pick(NamedTuple):
    """A record in one evaluator's full sample, before pacing."""

    place: int  # among the items
    record: Record
    drawn: float
    queue: QueueState


def full_sample(items: Sequence[Item], queues: Collection[QueueState]) -> list[Pick]:
    highest = max((queue.evaluator.sample_rate for queue in queues), default=0)
    return [
        Pick(index, item, drawn, queue)
        for index, item in enumerate(items)
        if type(item) is Record and (drawn := draw(item)) < highest
        for queue in queues
        if drawn < queue.evaluator.sample_rate and not queue.evaluator.where.skips(item)
    ]


def count_read(items: Sequence[Item], queues: Collection[QueueState]) -> StreamCounts:
    """Every eligible record starts as not sampled, until `StreamCounts.count_offer` moves it."""
    counts = StreamCounts()
    hours = by_hour(item for item in items if type(item) is Record)
    others = Counter(
        item.why if isinstance(item, Skipped) else "unreadable"
        for item in items
        if type(item) is not Record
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
