"""Selects from the daemon's incoming records, and queues the sample in the store."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from zlib import crc32

import msgspec
from msgspec.structs import replace

from venire.judges import Record, Verdict
from venire.pipeline.committer import GroupCommit
from venire.pipeline.outcomes import OutcomeMaker
from venire.pipeline.work import Work
from venire.plan import Evaluator
from venire.service.context import ServiceContext
from venire.service.http.problems import RETRY_LATER, HttpProblem
from venire.service.ingest.holding import Holder
from venire.service.ingest.parsing import Parser
from venire.service.ingest.queueing import Delivery, queue_deliveries
from venire.service.ingest.sampling import (
    Offer,
    Pick,
    count_read,
    count_unsampled,
    full_sample,
    offers_at_once,
)
from venire.service.ingest.unit_rules import UnitRules
from venire.service.ingest.unsampled import Dropped, Sighting, UnsampledUnits, unsampled_in
from venire.service.queue_state import QueueState
from venire.sources import Item
from venire.sources.columns import with_named_columns
from venire.sources.reader import Pieces
from venire.sources.tracing.pieces import Piece
from venire.store.daemon.checkpoints import Checkpoint
from venire.store.daemon.open_units import (
    Closing,
    Part,
    add_parts,
    are_open,
    drop_units,
    key_of,
)
from venire.store.daemon.queue import Arrival, QueueEntry
from venire.store.daemon.tool_sources import Seen
from venire.store.db.text import as_json, as_key
from venire.store.judging.identity import request_number
from venire.store.judging.stream import Offered

_encode = msgspec.json.Encoder().encode
_NO_ROOM = Verdict(
    "refused",
    cause="backlog",
    reason="This evaluator was stalled, with `evals.backlog.max_requests` requests waiting.",
)


class Intake:
    def __init__(self, service: ServiceContext, mapping: Mapping[str, str]) -> None:
        self._mapping = mapping
        self._parser = service.config, Parser(self._named_columns(service))
        self.redact = service.redact
        self._service = service
        self._commits = GroupCommit[list[Delivery]](list, self._commit)
        self._parts = GroupCommit[list[Part]](list, self._commit_parts)
        self.holder = Holder(service, maps_case="case" in mapping)
        self._rules = service.config, _rules_of(service)
        self._unsampled = UnsampledUnits()

    @property
    def parser(self) -> Parser:
        config, parser = self._parser
        if config is not self._service.config:  # it was reloaded
            mapping = self._named_columns(self._service)
            parser = parser if mapping == parser.mapping else Parser(mapping)
            self._parser = self._service.config, parser
        return parser

    def _named_columns(self, service: ServiceContext) -> dict[str, str]:
        return with_named_columns(self._mapping, service.config.plan.metadata_keys)

    @property
    def rules(self) -> UnitRules:
        if self._rules[0] is not self._service.config:  # it was reloaded
            self._rules = self._service.config, _rules_of(self._service)
        return self._rules[1]

    def pieces(self) -> Pieces:
        """For a parser to fill, and then for `admit`."""
        return Pieces(for_units=bool(self.rules.units))

    async def admit(
        self,
        route: str,
        items: Sequence[Item],
        checkpoint: Checkpoint | None = None,
        *,
        pieces: Sequence[Piece] = (),
        seen: Sequence[Seen] = (),
        has_room: bool = False,
    ) -> dict[int, list[str]]:
        """Stores all of the sample, or raises. Returns the evaluators that took each index."""
        if items or pieces:
            self._note_intake()
        rules = self.rules
        offers = offers_at_once(items, self._service.queues.values(), rules)
        picks = [full_sample(offer.items, offer.queues) for offer in offers]
        wanted = {pick.queue for some in picks for pick in some}
        if parts := self.holder.parts(rules, items, pieces):
            wanted |= {it for it in self._service.queues.values() if it.evaluator.unit != "call"}
        parts += await self.holder.for_last_calls(rules, items)
        shed = set() if has_room else self._without_room(wanted, route, len(items))
        if parts:
            if not has_room:
                self.holder.check_room()
            self._parts.pending += parts
            await self._parts.commit()
        taken_by = await self._take(offers, picks, shed, Delivery(checkpoint, seen=seen))
        self._service.losses.count_items(route, items)
        self._count_unsampled(unsampled_in(rules, items, pieces))
        return taken_by

    async def admit_closed(self, offers: Sequence[Offer], closing: Closing) -> None:
        """Queues the records of complete units, in the transaction that marks those closed."""
        picks = [full_sample(offer.items, offer.queues) for offer in offers]
        shed = self._without_room({pick.queue for some in picks for pick in some}, "units", 0)
        await self._take(offers, picks, shed, Delivery(None, closing=closing))

    async def pass_unsampled(self, route: str, dropped: Dropped) -> None:
        service = self._service
        if dropped.calls:
            self._note_intake()
            service.metrics.requests.labels(route, "accepted").inc(len(dropped.calls))
            if route == "traces":  # a call's log events would count it a second time
                counts = count_unsampled("call", dropped.calls, service.queues.values())
                service.unsaved.update(counts)
        self._count_unsampled(dropped.sightings)
        keys = [key_of("trace", trace_id) for trace_id in dropped.ended]
        if keys and (keys := await service.store.read(are_open, keys)):
            await service.store.write_concurrently(drop_units, keys)

    def _count_unsampled(self, sightings: Iterable[Sighting]) -> None:
        service = self._service
        for unit, times in self._unsampled.first_seen(sightings).items():
            service.unsaved.update(count_unsampled(unit, times, service.queues.values()))

    def _note_intake(self) -> None:
        self._service.last_intake, self._service.had_intake = self._service.clock.time(), True

    async def _take(
        self,
        offers: Sequence[Offer],
        picks: Sequence[list[Pick]],
        shed: set[QueueState],
        delivery: Delivery,
    ) -> dict[int, list[str]]:
        taken_by: dict[int, list[str]] = {}
        results: Counter[tuple[str, str]] = Counter()
        for offer, some in zip(offers, picks, strict=True):
            if offer.is_counted:
                delivery.counts.update(count_read(offer.items, offer.queues))
            delivery.withdrawn += [
                (q.evaluator, it) for q in offer.queues for it in offer.withdrawn
            ]
            self._pace(some, shed, delivery, offer.is_counted, taken_by, results)
        if taken_by or delivery.checkpoint or delivery.seen or delivery.closing or delivery.paced:
            await self._deliver(delivery)
        else:  # not worth a commit of their own
            self._service.unsaved.update(delivery.counts)
        metrics = self._service.metrics
        metrics.count([outcome for _, outcome in delivery.refusals])
        for labels, count in results.items():
            metrics.sampled.labels(*labels).inc(count)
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
            if route in ("follow", "source") or not queue.state.stalled or all_stalled:
                self._service.metrics.requests.labels(route, "deferred").inc(count)
                detail = (
                    f"{queue.evaluator.id} has reached `evals.backlog.max_requests` ({most:,}). "
                    "Nothing in this body was accepted. Send it again later."
                )
                raise HttpProblem(429, "backlog_full", detail, headers=RETRY_LATER)
        return full

    def _pace(
        self,
        picks: list[Pick],
        shed: set[QueueState],
        delivery: Delivery,
        is_counted: bool,
        taken_by: dict[int, list[str]],
        results: Counter[tuple[str, str]],
    ) -> None:
        now = self._service.clock.time()
        evaluators: dict[str, Evaluator] = {}  # a reload may have removed one since it was picked
        queued: dict[int, tuple[Record, list[QueueEntry]]] = {}
        for index, record, drawn, queue in picks:
            evaluator = evaluators[queue.evaluator.id] = queue.evaluator
            chance = queue.offer(record, drawn, now)
            is_taken = drawn < chance
            if is_counted:
                self._count_offer(delivery, evaluator, record, chance, is_taken)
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
            takers = [evaluators[entry.evaluator] for entry in entries]
            it = (self.redact.after_joining if delivery.closing else self.redact)(record, takers)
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

    def _count_offer(
        self, delivery: Delivery, evaluator: Evaluator, record: Record, chance: float, taken: bool
    ) -> None:
        delivery.counts.count_offer((evaluator.id, evaluator.version), record, taken)
        if chance >= 1:
            return
        is_paced = chance < evaluator.sample_rate
        if self.redact.redactor and (record.model or record.tags):
            model, tags = self.redact.data((record.model, record.tags))
            record = replace(record, model=model, tags=tags)
        offered = Offered(
            as_key(evaluator.id),
            evaluator.version,
            record.ts.timestamp() if record.ts else None,
            as_key(record.model or ""),
            as_json(record.tags) if record.tags and is_paced else "",
            evaluator.sample_rate,
            chance,
            int(taken),
        )
        if is_paced:
            delivery.paced.append((request_number(record, record.content_hash()), offered))
        else:
            delivery.counts.add_to_stratum(offered)

    async def _deliver(self, delivery: Delivery) -> None:
        counts = Counter(entry[0] for _, arrival in delivery.arrivals for entry in arrival.entries)
        self._commits.pending.append(delivery)
        with ExitStack() as stack:
            for name in counts.keys() & self._service.queues.keys():
                stack.enter_context(self._service.queues[name].arriving(counts[name]))
            await self._commits.commit()

    async def _commit_parts(self, parts: list[Part]) -> None:
        await self._service.store.write_concurrently(add_parts, parts)

    async def _commit(self, group: list[Delivery]) -> None:
        added = await self._service.store.write_concurrently(
            queue_deliveries, group, self._service.config.plan.capture.reasons
        )
        for name in added.keys() & self._service.queues.keys():
            self._service.queues[name].enqueued(added[name])


def _rules_of(service: ServiceContext) -> UnitRules:
    return UnitRules([it for it in service.config.plan.evaluators if it.sample_rate])
