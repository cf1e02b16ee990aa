"""Takes recorded batches to their providers, and brings back whichever have ended."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from venire.budget import Nanos, format_usd, to_usd
from venire.judges import Vote
from venire.pipeline.batch.endpoint import BatchEndpoint, readers
from venire.pipeline.batch.settlement import Settlement
from venire.pipeline.pipeline import Pipeline
from venire.store import Database
from venire.store.judging.batches import (
    Batch,
    advance,
    all_batches,
    calls_of,
    close_batch,
    forget_batch,
)
from venire.transports import CallError, CallErrorKind
from venire.transports.providers import BATCH_APIS, Provider
from venire.transports.providers.batch import BatchTooLarge, RemoteBatch, has_no_room

log = logging.getLogger(__name__)

ATTEMPTS = 3  # at a call that expires or meets a passing fault
LISTING_LAG = 60.0  # allowed for a batch that has arrived to show in the provider's list
_SENDING_SECONDS = 30.0
_SENDING_BYTES_A_SECOND = 50_000
_POLLS_WITH_PASSING_FAULTS = 12
_POLLS_WITH_LASTING_FAULTS = 2  # one may only mean that another process has just collected it
_PASSING = (CallErrorKind.TRANSIENT, CallErrorKind.TIMEOUT, CallErrorKind.RATE_LIMITED)


class BatchTracker:
    def __init__(self, pipeline: Pipeline, notify: Callable[[str], None]) -> None:
        self.desks = {
            (evaluator, seat): BatchEndpoint(pipeline, evaluator, seat)
            for evaluator in pipeline.plan.evaluators
            for seat in evaluator.judge.seats
            if evaluator.sample_rate and seat.provider in BATCH_APIS
        }
        self.pending: dict[str, Batch] = {}  # not closed, as of the last poll
        self.stuck: dict[str, str] = {}  # why this run cannot collect a batch
        self.failed: dict[bytes, Vote] = {}  # votes that this run will not ask for again
        self._pipeline = pipeline
        self._persist = pipeline.committer.persist
        self._clock = pipeline.options.clock
        self._notify = notify
        self._readers = readers(pipeline.plan.evaluators)
        self._ours: dict[str, tuple[BatchEndpoint, Provider, Nanos]] = {}
        self._attempts: Counter[bytes] = Counter()
        self._faults: dict[str, list[str]] = {}  # in a row, by batch
        self._doubted: set[str] = set()
        self._strangers: set[tuple[str, str]] = set()

    def adopt(self, batch: Batch, desk: BatchEndpoint, wire: Provider) -> None:
        """This run has recorded the batch, so it counts against the run's own cap."""
        self.pending[batch.id] = batch
        self._ours[batch.id] = desk, wire, batch.held
        desk.budget.batched += batch.held

    async def submit(self, batch: Batch, desk: BatchEndpoint, lines: list[bytes]) -> bool:
        if desk.halt.requested:
            await self._persist(partial(close_batch, batch=batch))
            return False
        try:
            target, body = await desk.api.prepare(batch.id, lines)
            lines.clear()
            # Others take the request to be over by then, even if this process only stalls.
            seconds = _SENDING_SECONDS + len(body) / _SENDING_BYTES_A_SECOND
            deadline = self._clock.time() + seconds
            if not await self._persist(partial(_mark_sent, batch, seconds)):
                return False
            batch = batch._replace(state="sent")
            if (seconds := deadline - self._clock.time()) <= 0:
                raise CallError(
                    CallErrorKind.TIMEOUT, "The store took too long to record the batch."
                )
            remote_id = await desk.api.start(target, body, seconds)
        except CallError as fault:
            await self._not_submitted(batch, desk, fault)
            return False
        await self._mark_open(batch, remote_id)
        held = format_usd(to_usd(batch.held))
        self._notify(f"Submitted {batch.calls:,} calls to {batch.model}, holding {held}.")
        return True

    async def poll(self) -> None:
        """Move each batch in the store on as far as it will go."""
        for batch in await self._persist(all_batches):
            if batch.id not in self.stuck and not batch.sender:
                await self._attend(batch)
        batches = await self._persist(all_batches)
        self.pending = {batch.id: batch for batch in batches if batch.state != "closed"}
        for batch_id in self._ours.keys() - self.pending.keys():
            desk, _, held = self._ours.pop(batch_id)
            desk.budget.batched -= held

    def trouble(self, batch_id: str) -> str | None:
        """What kept the last poll from this batch, if anything did."""
        whys = self._faults.get(batch_id)
        return self.stuck.get(batch_id) or (f"Batch {batch_id}: {whys[-1]}" if whys else None)

    def _count_failure(self, key: bytes, vote: Vote) -> None:
        self._attempts[key] += 1
        if self._attempts[key] >= ATTEMPTS or vote.cause == "too_long":
            self.failed[key] = vote

    async def _not_submitted(self, batch: Batch, desk: BatchEndpoint, fault: CallError) -> None:
        if batch.state == "sent" and fault.maybe_billed:
            self._notify(f"Batch {batch.id} may not have reached {batch.model}. {fault}")
            await self._persist(lambda db: advance(db, batch, sender=None, sent_by=db.now))
        else:
            await self._persist(partial(close_batch, batch=batch))
        if isinstance(fault, BatchTooLarge):
            desk.turn_away(batch.calls, str(fault))
        elif fault.kind in _PASSING:
            desk.set_back(str(fault))
        else:
            desk.stop(f"A batch was refused. {fault} Without --batch, calls are made live.")

    async def _mark_open(self, batch: Batch, remote_id: str) -> None:
        await self._persist(
            partial(advance, batch=batch, state="open", sender=None, remote_id=remote_id)
        )

    async def _attend(self, batch: Batch) -> None:
        if batch.state == "prepared":  # by a process that has died
            if not await self._persist(partial(close_batch, batch=batch)):
                return
            batch = batch._replace(state="closed")
        desks = [desk for desk in self.desks.values() if desk.reaches(batch)]
        if not desks:
            self._give_up(batch, f"The configuration no longer has its seat, {batch.model}.")
            return
        desk = min(desks, key=lambda desk: desk.evaluator.id != batch.evaluator)
        try:
            if batch.state == "closed":
                await self._clear_away(batch, desk)
            elif batch.state == "sent":
                await self._look_for(batch, desk)
            else:
                await self._collect(batch, desk)
        except CallError as fault:
            self._faults.setdefault(batch.id, []).append(str(fault))
            passing = fault.kind in _PASSING
            most = _POLLS_WITH_PASSING_FAULTS if passing else _POLLS_WITH_LASTING_FAULTS
            if len(self._faults[batch.id]) >= most:
                self._give_up(batch, str(fault))
        else:
            self._faults.pop(batch.id, None)

    def _give_up(self, batch: Batch, why: str) -> None:
        doubt = "may or may not have started" if batch.state == "sent" else "cannot be collected"
        self.stuck[batch.id] = (
            f"Batch {batch.id} {doubt}. {why} Mend that and run again, or give it up with "
            f"`venire batches --abandon {batch.id}`."
        )

    async def _look_for(self, batch: Batch, desk: BatchEndpoint) -> None:
        """Find a batch whose start was not confirmed, or make sure that it never arrived."""
        began, others = await self._persist(lambda db: (db.now, all_batches(db)))
        known, unsure = {other.remote_id for other in others}, False
        for remote in [remote async for remote in desk.api.since(batch.sent_at)]:
            if remote.id in known or (batch.id, remote.id) in self._strangers:
                continue
            is_ours = await desk.api.is_named(remote, batch.id, batch.calls)
            if is_ours:
                await self._mark_open(batch, remote.id)
                await self._collect(batch._replace(state="open", remote_id=remote.id), desk)
                return
            if is_ours is None:
                unsure = True
            else:
                self._strangers.add((batch.id, remote.id))
        if batch.id not in self._doubted:
            self._doubted.add(batch.id)
            self._notify(
                f"Making sure whether batch {batch.id} arrived, before paying again. "
                f"`venire batches --abandon {batch.id}` ends the wait."
            )
        if unsure:
            return
        if desk.account(batch.id) != batch.account:
            self._give_up(batch, "It was sent with another key or to another endpoint.")
        elif began >= batch.sent_by + LISTING_LAG:
            await self._persist(partial(close_batch, batch=batch))

    async def _collect(self, batch: Batch, desk: BatchEndpoint) -> None:
        ask = self._readers.get(batch.instructions)
        if batch.state == "unread" and not ask:
            self._give_up(batch, "It is paid for, but its judge's question has changed since.")
            return
        remote = await desk.api.status(batch.remote_id or "")
        if remote.ending is None:
            return
        wire = self._ours[batch.id][1] if batch.id in self._ours else desk.api.provider()
        settlement = Settlement(batch, remote, desk, wire, ask, self._clock.time())
        calls = await self._persist(partial(calls_of, batch_id=batch.id))
        settlement.read(calls, await desk.api.results(remote))
        reasons = self._pipeline.plan.capture.reasons
        if not await self._persist(partial(settlement.write, reasons)):
            return
        if batch.state == "open":
            self._count_money(desk, settlement)
        if ask:
            self._learn(batch, desk, remote, settlement)
        if ask or not settlement.billed_calls:
            await self._delete(batch, desk, remote.to_delete)

    def _count_money(self, desk: BatchEndpoint, settlement: Settlement) -> None:
        desk.budget.spent += settlement.spent
        desk.budget.forfeited += settlement.forfeited
        desk.budget.saved.update(settlement.saved)
        if settlement.billed_calls:
            desk.succeed()
            cost = format_usd(to_usd(settlement.spent + settlement.forfeited))
            model = desk.seat.model
            self._notify(f"Collected {settlement.billed_calls:,} replies of {model} for {cost}.")
        if settlement.excess:
            desk.excess += 2 * settlement.excess
            log.warning(
                "%s billed %s above a call's worst case. Later batches reserve more.",
                *(desk.seat.model, format_usd(to_usd(settlement.excess))),
                extra={"action": "over_billed"},
            )

    def _learn(
        self, batch: Batch, desk: BatchEndpoint, remote: RemoteBatch, settlement: Settlement
    ) -> None:
        channel = desk.api.client
        problem = channel.endpoint.masker.line(remote.problem)
        if settlement.rejected_default:
            channel.provider = channel.provider.without(settlement.rejected_default)
        if self._pipeline.options.retry_failed:
            self.failed.update({s.key: s.vote for s in settlement.votes if s.vote.cause})
        if remote.ending == "failed" and has_no_room(problem):
            desk.turn_away(batch.calls, problem)
        elif batch.id not in self._ours:
            return  # what stopped an earlier run may have been mended since
        elif remote.ending == "failed":
            desk.stop(f"The provider failed a batch. {problem}".strip())
        elif remote.ending == "cancelled":
            desk.stop("A batch was cancelled at the provider.")
        elif settlement.fatal:
            desk.stop(settlement.fatal)
        else:
            for key, vote in settlement.unlucky.items():
                self._count_failure(key, vote)

    async def _clear_away(self, batch: Batch, desk: BatchEndpoint) -> None:
        try:
            if batch.remote_id:
                remote = await desk.api.status(batch.remote_id)
                if remote.ending:
                    await self._delete(batch, desk, remote.to_delete)
            else:
                await self._delete(batch, desk, await desk.api.uploads(batch.id))
        except CallError as fault:
            if fault.kind in _PASSING:
                raise
            await self._persist(partial(forget_batch, batch_id=batch.id))

    async def _delete(self, batch: Batch, desk: BatchEndpoint, targets: Sequence[str]) -> None:
        try:
            for target in targets:
                await desk.api.delete(target)
        except CallError as fault:
            if fault.kind in _PASSING:
                raise
            self._notify(f"Batch {batch.id} could not be deleted at the provider. {fault}")
        await self._persist(partial(forget_batch, batch_id=batch.id))


def _mark_sent(batch: Batch, seconds: float, db: Database) -> bool:
    return advance(db, batch, state="sent", sent_at=db.now, sent_by=db.now + seconds)
