"""Buys votes one call at a time: reserve, send, settle."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import anyio
from msgspec.structs import replace

from venire.budget import Meter, Nanos, OverBudget, Reservation, format_usd, to_usd
from venire.budget.budget import Account
from venire.judges import Ask, Slot, Verdict, Vote
from venire.pipeline.committer import Committer
from venire.pipeline.work import Job, Step
from venire.plan import Evaluator
from venire.store.judging.votes import StoredVote
from venire.transports import Call, CallError, CallErrorKind, Reply, Seat

if TYPE_CHECKING:
    from venire.transports.pool import ProviderClient

log = logging.getLogger(__name__)

# This many failures in a row are the seat's doing, not the rows'.
FAILURES_TO_HALT = 200

_CAUSES = {
    CallErrorKind.TIMEOUT: "timeout",
    CallErrorKind.TOO_LONG: "too_long",
    CallErrorKind.TRUNCATED: "truncated",
    CallErrorKind.REFUSED: "provider_refusal",
}
_NOT_FAILURES = (CallErrorKind.RATE_LIMITED, CallErrorKind.SCHEMA_REJECTED)
_ROW_CAUSES = ("too_long", "provider_refusal")


class Halted(Exception):
    """The evaluator was halted before this call was sent."""


class Halt:
    """Stops an evaluator from sending, and tells when its calls in flight have ended."""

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

    def reset(self) -> None:
        self.requested, self.reason = False, None
        self.complete.clear()

    def call_started(self) -> None:
        if self.requested:
            raise Halted
        self.in_flight += 1

    def call_ended(self) -> None:
        self.in_flight -= 1
        if self.requested:
            self.request()


class LiveExecutor:
    """Makes one evaluator's live calls, and owns its budget and its halt."""

    def __init__(
        self,
        evaluator: Evaluator,
        committer: Committer,
        clients: Mapping[Seat, "ProviderClient"],
    ) -> None:
        self.budget = committer.budget_manager.budget(evaluator.id, evaluator.cap)
        self.halt = Halt()
        self.meters = {seat: Meter(seat.model, evaluator.prices[seat]) for seat in clients}
        self._evaluator = evaluator
        self._committer = committer
        self._clients = clients
        self._cap = evaluator.cap or math.inf
        self._now = self.budget.clock.time
        self._failures: Counter[Seat] = Counter()

    async def advance(self, job: Job, step: Step, batched: Container[Seat] = ()) -> Step:
        """Buy votes until there is a verdict, or the next step needs a seat in `batched`."""
        try:
            while not isinstance(step, Verdict):
                if batched and any(job.asks[slot].call.seat in batched for slot in step):
                    break
                await self.buy(job, step)
                step = job.next_step()
        finally:
            if job.reservation:
                job.reservation.close()
        return step

    def worst_case(self, job: Job, batched: Container[Seat] = ()) -> Nanos:
        """The most that the rest of this judgment could cost."""
        now, worst = self._now(), 0
        for ask in job.unvoted().values():
            seat = ask.call.seat
            batch = bool(batched) and seat in batched
            worst += self.meters[seat].worst_case(ask.call, now, batch=batch)
        return worst

    async def buy(self, job: Job, slots: Sequence[Slot]) -> None:
        """Put a vote in each slot, or raise `OverBudget` or `Halted`."""
        if job.reservation is None:
            worst = self.worst_case(job)
            job.reservation = Reservation(self.budget, await self.budget.reserve(worst), worst)
        asks = job.distinct(slots)
        if len(asks) == 1:
            await self._buy_one(job, job.reservation, *asks.popitem())
            return
        # One call's refusal must not cancel the others, which may already be billed.
        stops: list[Exception] = []

        async def buy_one(reservation: Reservation, key: bytes, ask: Ask) -> None:
            try:
                await self._buy_one(job, reservation, key, ask)
            except (OverBudget, Halted) as stop:
                stops.append(stop)

        async with anyio.create_task_group() as calls:
            for key, ask in asks.items():
                calls.start_soon(buy_one, job.reservation, key, ask)
        if stops:
            raise stops[0]

    async def _buy_one(self, job: Job, reservation: Reservation, key: bytes, ask: Ask) -> None:
        seat = ask.call.seat
        errors: list[CallError] = []
        try:
            attempt = partial(self._attempt, job, reservation, ask.call, errors)
            reply, cost = await self._clients[seat].with_retries(attempt)
        except (CallError, OverBudget) as error:
            if isinstance(error, CallError) and error.kind is CallErrorKind.FATAL:
                self.halt.request(f"{seat.model}: {error}")
                raise Halted from error
            if not errors or (errors[-1].kind in _NOT_FAILURES and isinstance(error, OverBudget)):
                raise
            vote, permanent = failed_vote(errors[-1])
        else:
            vote, permanent = read_vote(ask, reply, cost)
        job.add_vote(key, vote)
        if permanent:
            limit = seat.max_output_tokens if vote.cause else None
            self._committer.add_vote(StoredVote(key, vote, limit, job.work.content_hash))
        if vote.cause is None:
            self._failures[seat] = 0
        elif vote.cause not in _ROW_CAUSES:
            self._count_failure(seat, vote)

    async def _attempt(
        self, job: Job, reservation: Reservation, call: Call, errors: list[CallError]
    ) -> tuple[Reply, Nanos]:
        client, meter = self._clients[call.seat], self.meters[call.seat]
        while True:
            worst, margin = meter.worst_case(call, self._now()), meter.margin
            account = await reservation.take(worst)
            maybe_billed = False
            try:
                with await client.permit(call):
                    while self._committer.behind:
                        await self._committer.flush()
                    if not self.budget.is_current(account) or margin != meter.margin:
                        reservation.give_back(account, worst)  # it went stale during the wait
                        continue
                    self.halt.call_started()
                    maybe_billed = True
                    try:
                        reply = await client.send(call, worst / self._cap)
                    finally:
                        self.halt.call_ended()
            except BaseException as error:
                if isinstance(error, CallError):
                    maybe_billed = error.maybe_billed
                    errors.append(error)
                    if maybe_billed and worst and client.breaker.outage:
                        self._log_forfeit(worst, client.breaker.seconds_to_probe())
                if maybe_billed:
                    self._forfeit(job, account, worst)
                else:
                    reservation.give_back(account, worst)
                raise
            return reply, self._settle(job, account, worst, call, reply)

    def _settle(self, job: Job, account: Account, worst: Nanos, call: Call, reply: Reply) -> Nanos:
        meter, now = self.meters[call.seat], self._now()
        cost = meter.cost(reply.usage, now, self.budget.saved)
        if cost is None or reply.usage is None:
            self._forfeit(job, account, worst)
            return worst
        if cost > worst:  # another call in flight may have raised the bound already
            meter.raise_bound(meter.worst_case(call, now), cost)
        job.cost += cost
        self.budget.settle(account, worst, cost, reply.usage)
        return cost

    def _forfeit(self, job: Job, account: Account, worst: Nanos) -> None:
        job.cost += worst
        self.budget.forfeit(account, worst)

    def _log_forfeit(self, worst: Nanos, pause: float) -> None:
        name, usd, seconds = self._evaluator.id, to_usd(worst), round(pause)
        log.warning(
            "%s: A call got no answer but may be billed, so %s counts as spent. "
            "The next probe is in %d s, or at a reload.",
            *(name, format_usd(usd), seconds),
            extra={"action": "forfeited", "evaluator": name, "usd": usd, "retry_in": seconds},
        )

    def _count_failure(self, seat: Seat, vote: Vote) -> None:
        self._failures[seat] += 1
        if self._failures[seat] >= FAILURES_TO_HALT:
            self.halt.request(
                f"{seat.model} gave no verdict {FAILURES_TO_HALT} times in a row ({vote.cause})."
            )


def read_vote(ask: Ask, reply: Reply, cost: Nanos) -> tuple[Vote, bool]:
    """The vote, and whether it is permanent. Only then is it stored, and never bought again."""
    vote = replace(ask.read(reply), answered_by=reply.model, cost_usd=to_usd(cost))
    return vote, vote.cause != "provider_error"


def failed_vote(error: CallError) -> tuple[Vote, bool]:
    """Like `read_vote`, for a call that failed."""
    vote = Vote(cause=_CAUSES.get(error.kind, "provider_error"), reason=str(error))
    return vote, error.kind in (CallErrorKind.REFUSED, CallErrorKind.REJECTED)
