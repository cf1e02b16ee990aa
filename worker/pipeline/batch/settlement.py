"""Reads an ended batch: its votes, its failures and its bill."""

from collections import Counter
from collections.abc import Sequence

from venire.budget import Nanos
from venire.budget.budget import Account
from venire.budget.ledger import day_of
from venire.judges import Ask, Vote
from venire.judges.replies import ran_out_reasoning
from venire.pipeline.batch.endpoint import BatchEndpoint
from venire.pipeline.live import REJECTIONS_TO_CHECK, failed_vote, read_vote
from venire.store import Database
from venire.store.judging.batches import Batch, HeldCall, add_costs, advance, close_batch
from venire.store.judging.ledger import StoredLedger
from venire.store.judging.votes import StoredVote, save_votes
from venire.transports import Call, CallError, CallErrorKind, Reply, Usage
from venire.transports.providers import Provider
from venire.transports.providers.batch import BatchResult, RemoteBatch
from venire.transports.types import CUT_OFF


def call_id(batch_id: str, key: bytes) -> str:
    return f"{batch_id}-{key.hex()}"


class Settlement:
    def __init__(
        self,
        batch: Batch,
        remote: RemoteBatch,
        endpoint: BatchEndpoint,
        provider: Provider,
        ask: Ask | None,
        now: float,
    ) -> None:
        """Without an `ask` to read the replies, only the money is settled."""
        self.overbilled = 0, 0  # the worst case and cost of the call furthest above its bound
        self.saved: Counter[str] = Counter()
        self.votes: list[StoredVote] = []
        self.transient: dict[bytes, Vote] = {}  # failures that a retry may cure
        self.rejected_default: str | None = None
        self.fatal: str | None = None
        self.higher_limit = 0  # for the calls that reasoning cut off
        self._rejected: dict[bytes, Vote] = {}
        self._costs: dict[bytes, Nanos] = {}
        self._batch, self._remote = batch, remote
        self._endpoint, self._provider, self._ask = endpoint, provider, ask
        self._masker = endpoint.api.client.endpoint.masker
        # The batch was held against every day until it ended, so its cost fits that day's cap.
        self._ended_at = min(now, max(batch.sent_at, remote.ended_at or now))
        self.bill = Account(batch.evaluator, day_of(self._ended_at))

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
                self.transient[call.key] = not_run
            elif result.status == 200:
                self._reply(call, result.body)
            else:
                self._error(call, result)
        if len(self._rejected) == len(calls) > 0:
            self._doubt_rejections()

    def _doubt_rejections(self) -> None:
        """With no call answered, the seat may be to blame, so a later run sends them again."""
        first = next(iter(self._rejected.values()))
        if first.cause == "provider_error":
            self.votes, self.transient = [], self._rejected
        if len(self._rejected) >= REJECTIONS_TO_CHECK:
            self.votes = []
            self.fatal = f"It rejected every call of a batch. {first.reason}"

    def write(self, reasons: bool, db: Database) -> bool:
        """False if another process has collected the batch."""
        batch = self._batch
        unread = self._ask is None and self.bill.calls
        if not (advance(db, batch, state="unread", held=0) if unread else close_batch(db, batch)):
            return False
        save_votes(db, self.votes, reasons=reasons)
        if batch.state == "open":
            add_costs(db, self._costs)
            StoredLedger(db, batch.id, 0).put(self.bill.entry())
        return True

    def _reply(self, call: HeldCall, body: bytes) -> None:
        try:
            reply = self._masker.reply(self._provider.decode(body))
        except CallError as error:
            if error.maybe_billed:
                self._charge(call, None)
            self._fail(call, error)
            return
        self._read(call, reply)

    def _read(self, call: HeldCall, reply: Reply) -> None:
        cost = self._charge(call, reply.usage)
        if not self._ask:
            return
        sent = Call(
            self._endpoint.seat, self._ask.call.instructions, "", 0, self._batch.output_limit
        )
        doubled = ran_out_reasoning(reply, sent) and self._endpoint.meter.limit.doubled(sent)
        if doubled:  # with no vote, its row joins the next wave
            self.higher_limit = doubled.max_output_tokens
        else:
            self._keep(call, *read_vote(self._ask, reply, cost))

    def _error(self, call: HeldCall, result: BatchResult) -> None:
        error = self._provider.error(result.status, {}, result.body, self._ended_at)
        if error.kind is CallErrorKind.TRUNCATED:
            self._read(call, CUT_OFF)
            return
        if self._ask and error.kind in (CallErrorKind.FATAL, CallErrorKind.REJECTED):
            like = Call(self._endpoint.seat, self._ask.call.instructions, "")
            if default := self._provider.rejected_default(like, result.status, result.body):
                self.rejected_default = default
                return
        if result.status == 408:
            error.kind = CallErrorKind.TIMEOUT
        self._fail(call, error)

    def _fail(self, call: HeldCall, error: CallError) -> None:
        error.args = (self._masker.line(str(error)),)
        if error.kind is CallErrorKind.FATAL:
            self.fatal = str(error)
        else:
            vote, permanent = failed_vote(error)
            self._keep(call, vote, permanent)
            if permanent:
                self._rejected[call.key] = vote

    def _keep(self, call: HeldCall, vote: Vote, permanent: bool) -> None:
        if permanent:
            seat, limit = self._endpoint.seat, self._batch.output_limit
            if limit <= seat.output_ceiling:  # a limit that was raised counts as the seat's own
                limit = min(limit, seat.max_output_tokens)
            failed_at = None if vote.is_whole else limit
            self.votes.append(StoredVote(call.key, vote, failed_at, call.content_hash))
        else:
            self.transient[call.key] = vote

    def _charge(self, call: HeldCall, usage: Usage | None) -> Nanos:
        cost = self._endpoint.meter.cost(usage, self._ended_at, self.saved, batch=True)
        if cost is None:
            cost, usage = call.worst, None
        self.bill.book(cost, usage)
        if cost - call.worst > self.overbilled[1] - self.overbilled[0]:
            self.overbilled = call.worst, cost
        self._costs[call.key] = cost
        return cost
