"""Reads an ended batch: its votes, its failures and its bill."""

from collections import Counter
from collections.abc import Sequence

from venire.budget import Nanos
from venire.budget.ledger import Entry, day_of
from venire.judges import Ask, Vote
from venire.pipeline.batch.endpoint import BatchEndpoint
from venire.pipeline.live import WOULD_RECUR, failed_vote, read_vote
from venire.store import Database
from venire.store.judging.batches import Batch, HeldCall, add_costs, advance, close_batch
from venire.store.judging.ledger import StoredLedger
from venire.store.judging.votes import StoredVote, save_votes
from venire.transports import Call, CallError, CallErrorKind, Usage
from venire.transports.providers import Provider
from venire.transports.providers.batch import BatchResult, RemoteBatch


def call_id(batch_id: str, key: bytes) -> str:
    return f"{batch_id}-{key.hex()}"


class Settlement:
    def __init__(
        self,
        batch: Batch,
        remote: RemoteBatch,
        desk: BatchEndpoint,
        wire: Provider,
        ask: Ask | None,
        now: float,
    ) -> None:
        """Without an `ask` to read the replies, only the money is settled."""
        self.spent: Nanos = 0
        self.forfeited: Nanos = 0
        self.excess: Nanos = 0  # the most that a call cost above its worst case
        self.saved: Counter[str] = Counter()
        self.votes: list[StoredVote] = []
        self.unlucky: dict[bytes, Vote] = {}  # failures that another try may cure
        self.rejected_default: str | None = None
        self.fatal: str | None = None
        self.billed_calls = 0
        self._costs: dict[bytes, Nanos] = {}
        self._input_tokens = self._output_tokens = 0
        self._batch, self._remote = batch, remote
        self._desk, self._wire, self._ask = desk, wire, ask
        self._redact = desk.api.client.endpoint.masker
        # It was held against each day until then, so the cost fits on any of them.
        self._ended_at = min(now, max(batch.sent_at, remote.ended_at or now))

    def read(self, calls: Sequence[HeldCall], results: Sequence[BatchResult]) -> None:
        by_id = {result.id: result for result in results}
        found = [(call, by_id.get(call_id(self._batch.id, call.key))) for call in calls]
        missing = [call for call, result in found if result is None]
        answered = sum(result.status == 200 for _, result in found if result)
        if missing and (self._remote.ending == "done" or answered < self._remote.succeeded):
            # They may have been paid for, and the next try may find them.
            message = f"Its results lack {len(missing):,} of its {len(calls):,} calls."
            raise CallError(CallErrorKind.TRANSIENT, message)
        not_run = Vote(cause="timeout", reason="Its batch ended before the call was run.")
        for call, result in found:
            if result is None:
                self.unlucky[call.key] = not_run
            elif result.status == 200:
                self._reply(call, result.body)
            else:
                self._error(call, result)

    def write(self, reasons: bool, db: Database) -> bool:
        """False if another process has collected the batch."""
        batch = self._batch
        keeps = self._ask is None and self.billed_calls
        if not (advance(db, batch, state="unread", held=0) if keeps else close_batch(db, batch)):
            return False
        save_votes(db, self.votes, reasons=reasons)
        if batch.state == "open":
            add_costs(db, self._costs)
            money = self.spent, self.forfeited, 0
            counts = self.billed_calls, self._input_tokens, self._output_tokens
            entry = Entry(batch.evaluator, day_of(self._ended_at), *money, *counts)
            StoredLedger(db, batch.id, 0).put(entry)
        return True

    def _reply(self, call: HeldCall, body: bytes) -> None:
        try:
            reply = self._redact.reply(self._wire.decode(body))
        except CallError as fault:
            if fault.maybe_billed:
                self._charge(call, None)
            self._fail(call, fault)
            return
        cost = self._charge(call, reply.usage)
        if self._ask:
            vote = read_vote(self._ask, reply, cost)
            self._keep(call, vote, lasting=vote.cause != "provider_error")

    def _error(self, call: HeldCall, result: BatchResult) -> None:
        fault = self._wire.error(result.status, {}, result.body, self._ended_at)
        if self._ask and fault.kind in (CallErrorKind.FATAL, CallErrorKind.REJECTED):
            like = Call(self._desk.seat, self._ask.call.instructions, "")
            if default := self._wire.rejected_default(like, result.status, result.body):
                self.rejected_default = default
                return
        if result.status == 408:
            fault.kind = CallErrorKind.TIMEOUT
        self._fail(call, fault)

    def _fail(self, call: HeldCall, fault: CallError) -> None:
        fault.args = (self._redact.line(str(fault)),)
        if fault.kind is CallErrorKind.FATAL:
            self.fatal = str(fault)
        else:
            self._keep(call, failed_vote(fault), lasting=fault.kind in WOULD_RECUR)

    def _keep(self, call: HeldCall, vote: Vote, *, lasting: bool) -> None:
        if lasting:
            limit = self._batch.output_limit if vote.cause else None
            self.votes.append(StoredVote(call.key, vote, limit, call.content_hash))
        else:
            self.unlucky[call.key] = vote

    def _charge(self, call: HeldCall, usage: Usage | None) -> Nanos:
        self.billed_calls += 1
        if usage is None:
            cost = call.worst
            self.forfeited += cost
        else:
            price, when = self._desk.price, self._ended_at
            cost = price.cost(usage, when, batch=True)
            self.spent += cost
            self.excess = max(self.excess, cost - call.worst)
            self.saved["batch"] += price.cost(usage, when) - cost
            self.saved["cache"] += price.saved_by_cache(usage, when)
            self._input_tokens += usage.input_tokens
            self._output_tokens += usage.output_tokens
        self._costs[call.key] = cost
        return cost
