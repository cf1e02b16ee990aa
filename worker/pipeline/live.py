"""Buys votes one call at a time: reserve, send, settle."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from venire.budget import Nanos, OverBudget, Reservation, format_usd, to_usd
from venire.budget.budget import Account
from venire.judges import Ask, Slot, Vote
from venire.pipeline.committer import Committer
from venire.pipeline.work import Job
from venire.plan import Evaluator
from venire.store.judging.votes import StoredVote
from venire.transports import Call, CallError, CallErrorKind, Reply, Seat

if TYPE_CHECKING:
    from venire.transports.pool import ProviderClient

log = logging.getLogger(__name__)

# So many in a row mean that the seat is at fault, not the rows.
FAILURES_TO_HALT = 200

_CAUSES = {
    CallErrorKind.TIMEOUT: "timeout",
    CallErrorKind.TOO_LONG: "too_long",
    CallErrorKind.REFUSED: "provider_refusal",
}
WOULD_RECUR = (CallErrorKind.REFUSED, CallErrorKind.REJECTED)
_NO_FAILURE = (CallErrorKind.RATE_LIMITED, CallErrorKind.SCHEMA_REJECTED)
_THE_ROWS_OWN = ("too_long", "provider_refusal")


class Halted(Exception):
    """The evaluator was halted before this call was sent."""


class Halt:
    """Stops an evaluator from sending, and tells when its calls in flight have landed."""

    def __init__(self) -> None:
        self.requested = False
        self.reason: str | None = None  # None when the user asked for it
        self.in_flight = 0
        self.complete = asyncio.Event()

    def request(self, reason: str | None = None) -> None:
        self.requested = True
        self.reason = self.reason or reason
        if not self.in_flight:
            self.complete.set()

    def lift(self) -> None:
        self.requested, self.reason = False, None
        self.complete.clear()

    def depart(self) -> None:
        if self.requested:
            raise Halted
        self.in_flight += 1

    def land(self) -> None:
        self.in_flight -= 1
        if self.requested:
            self.request()


class LiveExecutor:
    def __init__(
        self,
        evaluator: Evaluator,
        committer: Committer,
        channels: Mapping[Seat, "ProviderClient"],
    ) -> None:
        self.budget = committer.budget_manager.budget(evaluator.id, evaluator.cap)
        self.halt = Halt()
        self._evaluator = evaluator
        self._committer = committer
        self._channels = channels
        self._cap = evaluator.cap or math.inf
        self._now = self.budget.clock.time
        self._excess = dict.fromkeys(channels, 0)  # allowed for once a seat bills past its bound
        self._failures: Counter[Seat] = Counter()

    async def buy(self, job: Job, slots: Sequence[Slot]) -> None:
        if job.reservation is None:
            worst = sum([self._worst(ask.call) for ask in job.unvoted().values()])
            job.reservation = Reservation(self.budget, await self.budget.reserve(worst), worst)
        asks = job.distinct(slots)
        if len(asks) == 1:
            await self._buy_one(job, job.reservation, *asks.popitem())
            return
        # One call's trouble must not cancel the others: they are paid for by now.
        troubles: list[Exception] = []

        async def buy_one(hold: Reservation, key: bytes, ask: Ask) -> None:
            try:
                await self._buy_one(job, hold, key, ask)
            except (OverBudget, Halted) as trouble:
                troubles.append(trouble)

        async with anyio.create_task_group() as calls:
            for key, ask in asks.items():
                calls.start_soon(buy_one, job.reservation, key, ask)
        if troubles:
            raise troubles[0]

    async def _buy_one(self, job: Job, hold: Reservation, key: bytes, ask: Ask) -> None:
        seat = ask.call.seat
        faults: list[CallError] = []
        try:
            attempt = partial(self._attempt, job, hold, ask.call, faults)
            reply, cost = await self._channels[seat].with_retries(attempt)
        except (CallError, OverBudget) as error:
            if isinstance(error, CallError) and error.kind is CallErrorKind.FATAL:
                self.halt.request(f"{seat.model}: {error}")
                raise Halted from error
            if not faults or (faults[-1].kind in _NO_FAILURE and isinstance(error, OverBudget)):
                raise
            vote, lasting = failed_vote(faults[-1]), faults[-1].kind in WOULD_RECUR
        else:
            vote = read_vote(ask, reply, cost)
            lasting = vote.cause != "provider_error"
        job.count(key, vote)
        if lasting:
            limit = seat.max_output_tokens if vote.cause else None
            self._committer.add_vote(StoredVote(key, vote, limit, job.work.content_hash))
        if vote.cause is None:
            self._failures[seat] = 0
        elif vote.cause not in _THE_ROWS_OWN:
            self._count_failure(seat, vote)

    async def _attempt(
        self, job: Job, hold: Reservation, call: Call, faults: list[CallError]
    ) -> tuple[Reply, Nanos]:
        channel = self._channels[call.seat]
        while True:
            worst, excess = self._worst(call), self._excess[call.seat]
            account = await hold.take(worst)
            maybe_billed = False
            try:
                with await channel.permit(call):
                    while self._committer.behind:
                        await self._committer.flush()
                    if not self.budget.is_current(account) or excess != self._excess[call.seat]:
                        hold.give_back(account, worst)  # it went stale during the wait
                        continue
                    self.halt.depart()
                    maybe_billed = True
                    try:
                        reply = await channel.send(call, worst / self._cap)
                    finally:
                        self.halt.land()
            except BaseException as error:
                if isinstance(error, CallError):
                    maybe_billed = error.maybe_billed
                    faults.append(error)
                    if maybe_billed and worst and channel.breaker.outage:
                        self._tell_of_loss(worst, channel.breaker.seconds_to_probe())
                if maybe_billed:
                    self._forfeit(job, account, worst)
                else:
                    hold.give_back(account, worst)
                raise
            return reply, self._settle(job, account, worst, call, reply)

    def _worst(self, call: Call) -> Nanos:
        return self._bound(call) + self._excess[call.seat]

    def _bound(self, call: Call) -> Nanos:
        price = self._evaluator.prices[call.seat]
        return price.worst_case(call, self._now())

    def _settle(self, job: Job, account: Account, worst: Nanos, call: Call, reply: Reply) -> Nanos:
        # Some proxies send zeros in place of a count.
        if reply.usage is None or not reply.usage.input_tokens:
            self._forfeit(job, account, worst)
            return worst
        price, now = self._evaluator.prices[call.seat], self._now()
        cost = price.cost(reply.usage, now)
        if saved := price.saved_by_cache(reply.usage, now):
            self.budget.saved["cache"] += saved
        if cost > worst:
            self._raise_bound(call, cost)
        job.cost += cost
        self.budget.settle(account, worst, cost, reply.usage)
        return cost

    def _forfeit(self, job: Job, account: Account, worst: Nanos) -> None:
        job.cost += worst
        self.budget.forfeit(account, worst)

    def _tell_of_loss(self, worst: Nanos, pause: float) -> None:
        name, usd, seconds = self._evaluator.id, to_usd(worst), round(pause)
        log.warning(
            "%s: A call got no answer but may be billed, so %s counts as spent. "
            "The next probe is in %d s, or at a reload.",
            *(name, format_usd(usd), seconds),
            extra={"action": "forfeited", "evaluator": name, "usd": usd, "retry_in": seconds},
        )

    def _raise_bound(self, call: Call, cost: Nanos) -> None:
        worst = self._worst(call)
        if cost <= worst:
            return  # another call in flight has raised it already
        log.warning(
            "%s billed %s for a call whose worst case was %s. Later calls reserve more.",
            *(call.seat.model, format_usd(to_usd(cost)), format_usd(to_usd(worst))),
            extra={"action": "over_billed"},
        )
        self._excess[call.seat] = 2 * cost - self._bound(call)

    def _count_failure(self, seat: Seat, vote: Vote) -> None:
        self._failures[seat] += 1
        if self._failures[seat] >= FAILURES_TO_HALT:
            self.halt.request(
                f"{seat.model} gave no verdict {FAILURES_TO_HALT} times in a row ({vote.cause})."
            )


def read_vote(ask: Ask, reply: Reply, cost: Nanos) -> Vote:
    return replace(ask.read(reply), answered_by=reply.model, cost_usd=to_usd(cost))


def failed_vote(fault: CallError) -> Vote:
    return Vote(cause=_CAUSES.get(fault.kind, "provider_error"), reason=str(fault))
