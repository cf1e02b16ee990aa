"""The transaction that queues what the intake took. Processes run it side by side.

Each locks rows in one order: open units, checkpoints, seen spans, paced requests, the queue, and
the counts.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

from venire.judges import Record
from venire.outcome import Outcome
from venire.pipeline.selection import draw, why_left_out
from venire.plan import Evaluator
from venire.store import Database
from venire.store.daemon.checkpoints import Checkpoint, save_checkpoint
from venire.store.daemon.open_units import Closing, finish
from venire.store.daemon.queue import Arrival, enqueue
from venire.store.daemon.tool_sources import Seen, mark_seen
from venire.store.db.text import as_key
from venire.store.judging.identity import one_with, request_number
from venire.store.judging.paced import Key, count_paced, uncount_paced
from venire.store.judging.saving import find_in_stream, save_in_stream, withdraw
from venire.store.judging.standing import any_contested, raise_chances
from venire.store.judging.stream import Offered, StreamCounts


@dataclass(slots=True, eq=False)
class Delivery:
    checkpoint: Checkpoint | None
    counts: StreamCounts = field(default_factory=StreamCounts)
    seen: Sequence[Seen] = ()  # the polled spans that its records come from
    closing: Closing | None = None  # the open units that its records come from
    arrivals: list[tuple[Record, Arrival]] = field(default_factory=list)
    paced: list[tuple[int, Offered]] = field(default_factory=list)  # with each request's number
    refusals: list[tuple[Record, Outcome]] = field(default_factory=list)
    withdrawn: list[tuple[Evaluator, Record]] = field(default_factory=list)


def queue_deliveries(db: Database, group: list[Delivery], facets: bool) -> Counter[str]:
    """Returns how many entries each evaluator's queue gained."""
    if any(it.refusals or it.withdrawn for it in group):
        db.require_lock()
    group = [it for it in group if it.closing is None or finish(db, it.closing)]
    for checkpoint in sorted(
        (it.checkpoint for it in group if it.checkpoint), key=lambda c: c.file
    ):
        save_checkpoint(db, checkpoint)
    mark_seen(db, [seen for delivery in group for seen in delivery.seen])
    counts = StreamCounts()
    for delivery in group:
        counts.update(delivery.counts)
        for evaluator, call in delivery.withdrawn:
            version = evaluator.id, evaluator.version
            bucket = "sampled" if withdraw(db, version, call) else "thinned"
            counts.uncount(version, call, why_left_out(evaluator, call, draw(call)) or bucket)
            uncount_paced(db, counts, [(request_number(call, call.content_hash()), *version)])
    save_in_stream(
        db, [refusal for delivery in group for refusal in delivery.refusals], facets=facets
    )
    arrivals = [pair for delivery in group for pair in delivery.arrivals]
    paced = [offer for delivery in group for offer in delivery.paced]
    _count_in_strata(db, counts, paced, arrivals)
    added = enqueue(db, [it for _, it in arrivals], partial(_already_judged, db, arrivals))
    for index, (record, arrival) in enumerate(arrivals):
        for entry in arrival.entries:
            if (index, entry.evaluator) not in added:
                counts.count_repeat(entry[:2], record)
    counts.save(db)
    return Counter(evaluator for _, evaluator in added)


def _count_in_strata(
    db: Database,
    counts: StreamCounts,
    paced: Sequence[tuple[int, Offered]],
    arrivals: Sequence[tuple[Record, Arrival]],
) -> None:
    count_paced(db, counts, paced)

    def unpaced() -> Iterator[Key]:
        are_paced = {(request, it.evaluator, it.eval_ver, it.chance) for request, it in paced}
        for record, arrival in arrivals:
            request = request_number(record, arrival.content_hash)
            for evaluator, version, chance in arrival.entries:
                if (request, evaluator, version, chance) not in are_paced:
                    yield request, evaluator, version

    if arrivals:
        uncount_paced(db, counts, unpaced())


def _already_judged(
    db: Database, arrivals: Sequence[tuple[Record, Arrival]]
) -> set[tuple[int, str]]:
    """The entries that the stream has an outcome for. A refusal is tried again."""
    # Few ids are known, and working out a request's number costs more than this look-up.
    keys = [(as_key(record.id),) for record, _ in arrivals]
    known = set(one_with(db, "req_id", "req_id", keys))
    likely = {index: arrivals[index] for index, key in enumerate(keys) if key in known}
    found = find_in_stream(db, [(record, it.content_hash) for record, it in likely.values()])
    judged, is_raised = set(), False
    again: dict[int, float] = {}
    for (index, (_, arrival)), outcomes in zip(likely.items(), found, strict=True):
        for entry in arrival.entries:
            if (stored := outcomes.get(entry[:2])) and stored.status != "refused":
                judged.add((index, entry.evaluator))
                again[stored.seq] = max(entry.inclusion_p, again.pop(stored.seq, 0))
                is_raised |= entry.inclusion_p > stored.sampled_p
    if is_raised or any_contested(db, list(again)):  # a plain repeat changes no outcome
        db.require_lock()
        raise_chances(db, again)
    return judged
