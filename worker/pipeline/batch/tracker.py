"""Submits recorded batches, polls them, and collects those that have ended."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from venire.budget import Nanos, format_usd, to_usd
from venire.judges import Vote
from venire.judges.record import ANY_RECORD
from venire.pipeline.batch.endpoint import BatchEndpoint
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

ATTEMPTS = 3  # for a call that expires or fails transiently
LISTING_LAG = 60.0  # allowed for a batch that has arrived to show in the provider's list
_SENDING_SECONDS = 30.0
_SENDING_BYTES_A_SECOND = 50_000
_MAX_TRANSIENT_ERRORS = 12  # polls of one batch in a row
_MAX_PERMANENT_ERRORS = 2  # one may only mean that another process has just collected it
_TRANSIENT = (CallErrorKind.TRANSIENT, CallErrorKind.TIMEOUT, CallErrorKind.RATE_LIMITED)


class BatchTracker:
    def __init__(self, pipeline: Pipeline, notify: Callable[[str], None]) -> None:
        self.endpoints = {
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
        self._asks = {  # by the digest of their instructions, to read replies with
            ask.call.instructions.digest.hex(): ask
            for evaluator in pipeline.plan.evaluators
            if evaluator.judge.seats
            for ask in evaluator.judge.asks(ANY_RECORD).values()
        }
        self._ours: dict[str, tuple[BatchEndpoint, Provider, Nanos]] = {}  # recorded by this run
        self._attempts: Counter[bytes] = Counter()
        self._errors: dict[str, list[str]] = {}  # in a row, by batch
        self._announced: set[str] = set()  # unconfirmed batches that the user was told of
        self._ruled_out: set[tuple[str, str]] = set()  # (ours, another at the provider)

    def adopt(self, batch: Batch, endpoint: BatchEndpoint, provider: Provider) -> None:
        """This run has recorded the batch, so it counts against the run's own cap."""
        self.pending[batch.id] = batch
        self._ours[batch.id] = endpoint, provider, batch.held
        endpoint.budget.batched += batch.held

    async def submit(self, batch: Batch, endpoint: BatchEndpoint, lines: list[bytes]) -> bool:
        if endpoint.halt.requested:
            await self._persist(partial(close_batch, batch=batch))
            return False
        try:
            target, body = await endpoint.api.prepare(batch.id, lines)
            lines.clear()
            # After this deadline, other processes treat the request as over.
            seconds = _SENDING_SECONDS + len(body) / _SENDING_BYTES_A_SECOND
            deadline = self._clock.time() + seconds
            if not await self._persist(partial(_mark_sent, batch, seconds)):
                return False
            batch = batch._replace(state="sent")
            if (seconds := deadline - self._clock.time()) <= 0:
                raise CallError(
                    CallErrorKind.TIMEOUT, "The store took too long to record the batch."
                )
            remote_id = await endpoint.api.start(target, body, seconds)
        except CallError as error:
            await self._not_submitted(batch, endpoint, error)
            return False
        await self._mark_open(batch, remote_id)
        held = format_usd(to_usd(batch.held))
        self._notify(f"Submitted {batch.calls:,} calls to {batch.model}, holding {held}.")
        return True

    async def poll(self) -> None:
        """Advance each stored batch as far as it can go now."""
        for batch in await self._persist(all_batches):
            if batch.id not in self.stuck and not batch.sender:
                await self._advance(batch)
        batches = await self._persist(all_batches)
        self.pending = {batch.id: batch for batch in batches if batch.state != "closed"}
        for batch_id in self._ours.keys() - self.pending.keys():
            endpoint, _, held = self._ours.pop(batch_id)
            endpoint.budget.batched -= held

    def problem(self, batch_id: str) -> str | None:
        """Why the last poll of this batch failed, if it did."""
        errors = self._errors.get(batch_id)
        return self.stuck.get(batch_id) or (f"Batch {batch_id}: {errors[-1]}" if errors else None)

    def _count_failure(self, key: bytes, vote: Vote) -> None:
        self._attempts[key] += 1
        if self._attempts[key] >= ATTEMPTS or vote.cause == "too_long":
            self.failed[key] = vote

    async def _not_submitted(self, batch: Batch, endpoint: BatchEndpoint, error: CallError) -> None:
        if batch.state == "sent" and error.maybe_billed:
            self._notify(f"Batch {batch.id} may not have reached {batch.model}. {error}")
            await self._persist(lambda db: advance(db, batch, sender=None, sent_by=db.now))
        else:
            await self._persist(partial(close_batch, batch=batch))
        if isinstance(error, BatchTooLarge):
            endpoint.note_too_large(batch.calls, str(error))
        elif error.kind in _TRANSIENT:
            endpoint.note_failure(str(error))
        else:
            endpoint.stop(f"A batch was refused. {error} Without --batch, calls are made live.")

    async def _mark_open(self, batch: Batch, remote_id: str) -> None:
        await self._persist(
            partial(advance, batch=batch, state="open", sender=None, remote_id=remote_id)
        )

    async def _advance(self, batch: Batch) -> None:
        if batch.state == "prepared":  # by a process that has died
            if not await self._persist(partial(close_batch, batch=batch)):
                return
            batch = batch._replace(state="closed")
        endpoints = [endpoint for endpoint in self.endpoints.values() if endpoint.serves(batch)]
        if not endpoints:
            self._mark_stuck(batch, f"The configuration no longer has its seat, {batch.model}.")
            return
        endpoint = min(
            endpoints, key=lambda endpoint: endpoint.evaluator.account != batch.evaluator
        )
        try:
            if batch.state == "closed":
                await self._clean_up(batch, endpoint)
            elif batch.state == "sent":
                await self._find_unconfirmed(batch, endpoint)
            else:
                await self._collect(batch, endpoint)
        except CallError as error:
            self._errors.setdefault(batch.id, []).append(str(error))
            transient = error.kind in _TRANSIENT
            most = _MAX_TRANSIENT_ERRORS if transient else _MAX_PERMANENT_ERRORS
            if len(self._errors[batch.id]) >= most:
                self._mark_stuck(batch, str(error))
        else:
            self._errors.pop(batch.id, None)

    def _mark_stuck(self, batch: Batch, reason: str) -> None:
        doubt = "may or may not have started" if batch.state == "sent" else "cannot be collected"
        self.stuck[batch.id] = (
            f"Batch {batch.id} {doubt}. {reason} Fix that and run again, or abandon it with "
            f"`venire batches --abandon {batch.id}`."
        )

    async def _find_unconfirmed(self, batch: Batch, endpoint: BatchEndpoint) -> None:
        """Find a batch whose start was not confirmed, or make sure that it never arrived."""
        began, others = await self._persist(lambda db: (db.now, all_batches(db)))
        known, unsure = {other.remote_id for other in others}, False
        for remote in [remote async for remote in endpoint.api.since(batch.sent_at)]:
            if remote.id in known or (batch.id, remote.id) in self._ruled_out:
                continue
            is_ours = await endpoint.api.is_named(remote, batch.id, batch.calls)
            if is_ours:
                await self._mark_open(batch, remote.id)
                await self._collect(batch._replace(state="open", remote_id=remote.id), endpoint)
                return
            if is_ours is None:
                unsure = True
            else:
                self._ruled_out.add((batch.id, remote.id))
        if batch.id not in self._announced:
            self._announced.add(batch.id)
            self._notify(
                f"Checking whether batch {batch.id} arrived, before paying again. "
                f"`venire batches --abandon {batch.id}` ends the wait."
            )
        if unsure:
            return
        if endpoint.fingerprint(batch.id) != batch.account:
            self._mark_stuck(batch, "It was sent with another key or to another endpoint.")
        elif began >= batch.sent_by + LISTING_LAG:
            await self._persist(partial(close_batch, batch=batch))

    async def _collect(self, batch: Batch, endpoint: BatchEndpoint) -> None:
        ask = self._asks.get(batch.instructions)
        if batch.state == "unread" and not ask:
            self._mark_stuck(batch, "It is paid for, but its judge's question has changed since.")
            return
        remote = await endpoint.api.status(batch.remote_id or "")
        if remote.ending is None:
            return
        provider = self._ours[batch.id][1] if batch.id in self._ours else endpoint.api.provider()
        settlement = Settlement(batch, remote, endpoint, provider, ask, self._clock.time())
        calls = await self._persist(partial(calls_of, batch_id=batch.id))
        settlement.read(calls, await endpoint.api.results(remote))
        reasons = self._pipeline.plan.capture.reasons
        if not await self._persist(partial(settlement.write, reasons)):
            return
        if batch.state == "open":
            self._count_money(endpoint, settlement)
        if ask:
            self._apply_results(batch, endpoint, remote, settlement)
        if ask or not settlement.bill.calls:
            await self._delete(batch, endpoint, remote.to_delete)

    def _count_money(self, endpoint: BatchEndpoint, settlement: Settlement) -> None:
        bill = settlement.bill
        endpoint.budget.spent += bill.spent
        endpoint.budget.forfeited += bill.forfeited
        endpoint.budget.saved.update(settlement.saved)
        if bill.calls:
            endpoint.note_success()
            cost = format_usd(to_usd(bill.spent + bill.forfeited))
            self._notify(f"Collected {bill.calls:,} replies of {endpoint.seat.model} for {cost}.")
        endpoint.raise_bound(*settlement.overbilled)

    def _apply_results(
        self, batch: Batch, endpoint: BatchEndpoint, remote: RemoteBatch, settlement: Settlement
    ) -> None:
        client = endpoint.api.client
        problem = client.endpoint.masker.line(remote.problem)
        endpoint.meter.raise_limit(settlement.higher_limit)
        if settlement.rejected_default:
            client.provider = client.provider.without(settlement.rejected_default)
        if self._pipeline.options.retry_failed:
            self.failed.update({s.key: s.vote for s in settlement.votes if not s.vote.is_whole})
        if remote.ending == "failed" and has_no_room(problem):
            endpoint.note_too_large(batch.calls, problem)
        elif batch.id not in self._ours:
            return  # what stopped an earlier run may have been fixed since
        elif remote.ending == "failed":
            endpoint.stop(f"The provider failed a batch. {problem}".strip())
        elif remote.ending == "cancelled":
            endpoint.stop("A batch was cancelled at the provider.")
        elif settlement.fatal:
            endpoint.stop(settlement.fatal)
        else:
            for key, vote in settlement.transient.items():
                self._count_failure(key, vote)

    async def _clean_up(self, batch: Batch, endpoint: BatchEndpoint) -> None:
        try:
            if batch.remote_id:
                remote = await endpoint.api.status(batch.remote_id)
                if remote.ending:
                    await self._delete(batch, endpoint, remote.to_delete)
            else:
                await self._delete(batch, endpoint, await endpoint.api.uploads(batch.id))
        except CallError as error:
            if error.kind in _TRANSIENT:
                raise
            await self._persist(partial(forget_batch, batch_id=batch.id))

    async def _delete(self, batch: Batch, endpoint: BatchEndpoint, targets: Sequence[str]) -> None:
        try:
            for target in targets:
                await endpoint.api.delete(target)
        except CallError as error:
            if error.kind in _TRANSIENT:
                raise
            self._notify(f"Batch {batch.id} could not be deleted at the provider. {error}")
        await self._persist(partial(forget_batch, batch_id=batch.id))


def _mark_sent(batch: Batch, seconds: float, db: Database) -> bool:
    return advance(db, batch, state="sent", sent_at=db.now, sent_by=db.now + seconds)
