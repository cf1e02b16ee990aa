"""Selects from the daemon's incoming records, and queues the sample in the store."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from zlib import crc32

import msgspec
from msgspec.structs import replace

from venire.judges import Record, Verdict
from venire.outcome import Outcome
from venire.pipeline.committer import GroupCommit
from venire.pipeline.outcomes import OutcomeMaker
from venire.pipeline.work import Work
from venire.service.context import ServiceContext
from venire.service.http.problems import RETRY_LATER, HttpProblem
from venire.service.ingest.parsing import Parser
from venire.service.ingest.sampling import Pick, count_read, full_sample
from venire.service.queue_state import QueueState
from venire.sources import Item
from venire.store import Database
from venire.store.daemon.checkpoints import Checkpoint, save_checkpoint
from venire.store.daemon.queue import Arrival, QueueEntry, enqueue
from venire.store.daemon.stream import StreamCounts
from venire.store.judging.saving import find_in_stream, save_in_stream
from venire.store.judging.standing import raise_chances

_encode = msgspec.json.Encoder().encode
_NO_ROOM = Verdict(
    "refused",
    cause="backlog",
    reason="This evaluator was stalled, with `evals.backlog.max_requests` requests waiting.",
)


@dataclass(slots=True, eq=False)
class _Delivery:
    checkpoint: Checkpoint | None
    counts: StreamCounts
    arrivals: list[tuple[Record, Arrival]] = field(default_factory=list)
    refusals: list[tuple[Record, Outcome]] = field(default_factory=list)


class Intake:
    def __init__(self, service: ServiceContext, mapping: Mapping[str, str]) -> None:
        self.records = Parser(mapping)
        self.redact = service.redact
        self._service = service
        self._commits = GroupCommit[list[_Delivery]](list, self._commit)

    async def admit(
        self,
        route: str,
        items: Sequence[Item],
        checkpoint: Checkpoint | None = None,
        *,
        has_room: bool = False,
    ) -> dict[int, list[str]]:
        """Stores all of the sample, or raises. Returns the evaluators that took each index."""
        if items:
            self._service.last_intake, self._service.had_intake = self._service.clock.time(), True
        queues = self._service.queues.values()
        picks = full_sample(items, queues)
        wanted = {queue for *_, queue in picks}
        shed = set() if has_room else self._without_room(wanted, route, len(items))
        delivery = _Delivery(checkpoint, count_read(items, queues))
        taken_by, results = self._pace(picks, shed, delivery)
        if taken_by or checkpoint or delivery.counts.bear_on_figures:
            await self._deliver(delivery)
        else:  # not worth a commit of their own
            self._service.unsaved.update(delivery.counts)
        metrics = self._service.metrics
        metrics.count([outcome for _, outcome in delivery.refusals])
        for labels, count in results.items():
            metrics.sampled.labels(*labels).inc(count)
        self._service.losses.count_items(route, items)
        return taken_by

    def redact_part(self, part: Record) -> Record:
        evaluators = (queue.evaluator for queue in self._service.queues.values())
        return self.redact.before_joining(part, evaluators)

    def check_room(self) -> None:
        """Raises if a queue is full. For input that is stored before it can be sampled."""
        self._without_room(set(self._service.queues.values()), "logs", 0)

    def _without_room(self, wanted: set[QueueState], route: str, count: int) -> set[QueueState]:
        """The full queues whose records are to be refused. Raises if the sender should wait.

        It should, unless waiting for one stalled evaluator would starve the others. A followed
        file always waits, since it keeps its lines.
        """
        most = self._service.max_backlog
        full = {queue for queue in wanted if queue.depth >= most}
        for queue in full:
            all_stalled = all(each.state.stalled for each in self._service.queues.values())
            if route == "follow" or not queue.state.stalled or all_stalled:
                self._service.metrics.requests.labels(route, "deferred").inc(count)
                detail = (
                    f"{queue.evaluator.id} has reached `evals.backlog.max_requests` ({most:,}). "
                    "Nothing in this body was accepted. Send it again later."
                )
                raise HttpProblem(429, "backlog_full", detail, headers=RETRY_LATER)
        return full

    def _pace(
        self, picks: list[Pick], shed: set[QueueState], delivery: _Delivery
    ) -> tuple[dict[int, list[str]], Counter[tuple[str, str]]]:
        now, queues = self._service.clock.time(), self._service.queues
        taken_by: dict[int, list[str]] = {}
        queued: dict[int, tuple[Record, list[QueueEntry]]] = {}
        results: Counter[tuple[str, str]] = Counter()
        for index, record, drawn, queue in picks:
            evaluator = queue.evaluator
            chance = queue.offer(record, drawn, now)
            is_taken, version = drawn < chance, (evaluator.id, evaluator.version)
            delivery.counts.count_offer(version, record, evaluator.sample_rate, chance, is_taken)
            results[evaluator.id, "taken" if is_taken else "thinned"] += 1
            if not is_taken:
                continue
            taken_by.setdefault(index, []).append(evaluator.id)
            if queue in shed:
                work = Work(self.redact(record, ()), record.content_hash(), chance)
                refusal = OutcomeMaker(evaluator).make(work, _NO_ROOM, 0, now)
                delivery.refusals.append((work.record, refusal))
            else:
                entry = QueueEntry(evaluator.id, evaluator.version, chance)
                queued.setdefault(index, (record, []))[1].append(entry)
        for record, entries in queued.values():
            it = self.redact(record, (queues[entry.evaluator].evaluator for entry in entries))
            metadata = crc32(_encode((it.model, it.tags, it.case, it.ts)))
            arrival = Arrival(
                it.id,
                it.content_hash(),
                _encode(it),
                entries,
                metadata,
                it.ts.timestamp() if it.ts else None,
                it.model,
                it.tags,
            )
            delivery.arrivals.append((it, arrival))
        return taken_by, results

    async def _deliver(self, delivery: _Delivery) -> None:
        counts = Counter(entry[0] for _, arrival in delivery.arrivals for entry in arrival.entries)
        self._commits.pending.append(delivery)
        with ExitStack() as stack:
            for name, count in counts.items():
                stack.enter_context(self._service.queues[name].arriving(count))
            await self._commits.commit()

    async def _commit(self, group: list[_Delivery]) -> None:
        added = await self._service.store.write(_write, group)
        for name in added.keys() & self._service.queues.keys():
            self._service.queues[name].enqueued(added[name])


def _write(db: Database, group: list[_Delivery]) -> Counter[str]:
    for delivery in group:
        if delivery.checkpoint:
            save_checkpoint(db, delivery.checkpoint)
    save_in_stream(db, [refusal for delivery in group for refusal in delivery.refusals])
    arrivals = [pair for delivery in group for pair in delivery.arrivals]
    added = enqueue(db, _not_yet_judged(db, arrivals))
    counts = StreamCounts()
    for delivery in group:
        counts.update(delivery.counts)
    for index, (record, arrival) in enumerate(arrivals):
        for entry in arrival.entries:
            if (index, entry.evaluator) not in added:
                counts.count_repeat(entry[:2], record)
    counts.save(db)
    return Counter(evaluator for _, evaluator in added)


def _not_yet_judged(db: Database, arrivals: Sequence[tuple[Record, Arrival]]) -> list[Arrival]:
    """Drops the entries that the stream has judged already. A refusal is tried again."""
    found = find_in_stream(db, [(record, it.content_hash) for record, it in arrivals])
    again: dict[int, float] = {}
    left = []
    for (_, arrival), outcomes in zip(arrivals, found, strict=True):
        entries = []
        for entry in arrival.entries:
            stored = outcomes.get(entry[:2])
            if stored and stored.status != "refused":
                again[stored.seq] = max(entry.inclusion_p, again.pop(stored.seq, 0))
            else:
                entries.append(entry)
        left.append(replace(arrival, entries=entries) if outcomes else arrival)
    raise_chances(db, again)
    return left
