"""Buys votes one call at a time: reserve, send, settle."""

import logging
import math
from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NoReturn
from weakref import WeakKeyDictionary

import anyio
import msgspec
from msgspec.structs import replace

from venire.budget import Meter, Nanos, OverBudget, Reservation, format_usd, to_usd
from venire.budget.budget import Account
from venire.budget.ledger import day_of
from venire.judges import Ask, Slot, Verdict, Vote
from venire.judges.record import ANY_RECORD
from venire.judges.replies import ran_out_reasoning
from venire.pipeline.committer import Committer
from venire.pipeline.failures import REJECTIONS, Failures
from venire.pipeline.halt import Halt, Halted
from venire.pipeline.work import Job, Step
from venire.plan import Evaluator
from venire.store.judging.ledger import read_margin
from venire.store.judging.votes import StoredVote
from venire.transports import Call, CallError, CallErrorKind, Reply, Seat

if TYPE_CHECKING:
    from venire.transports.pool import ProviderClient

log = logging.getLogger(__name__)

# After this many in a row, a harmless record shows whether the seat is to blame.
REJECTIONS_TO_CHECK = 5
_FIRST_FAILURES_TO_CHECK = 8
FAILURES_TO_HALT = 200  # many, so that a seat that has worked is not stopped by a short outage

_CAUSES = {
    CallErrorKind.TIMEOUT: "timeout",
    CallErrorKind.TOO_LONG: "too_long",
    CallErrorKind.REFUSED: "provider_refusal",
}
_NOT_FAILURES = (CallErrorKind.RATE_LIMITED, CallErrorKind.SCHEMA_REJECTED)
_SEAT_WORKS = (None, "too_long", "provider_refusal")  # a verdict, or a cause that lies in the row

# What a meter has learnt lasts as long as the seat's client, which several runs may share.
_METERS: "WeakKeyDictionary[ProviderClient, Meter]" = WeakKeyDictionary()


class _Request(msgspec.Struct):
    """One call, through its attempts."""

    job: Job
    reservation: Reservation
    call: Call
    sent: Call  # with the output limit of the latest attempt
    is_test: bool = False
    error: CallError | None = None  # the latest attempt's


class LiveExecutor:
    """Makes one evaluator's live calls, and owns its budget and its halt."""

    def __init__(
        self,
        evaluator: Evaluator,
        committer: Committer,
        clients: Mapping[Seat, "ProviderClient"],
    ) -> None:
        self.budget = committer.budget_manager.budget(evaluator.account, evaluator.cap)
        self.halt = Halt()
        self.meters = {
            seat: _METERS.setdefault(client, Meter(seat, evaluator.prices[seat]))
            for seat, client in clients.items()
        }
        self._failures = {seat: Failures(committer) for seat in clients}
        self._evaluator = evaluator
        self._committer = committer
        self._clients = clients
        self._cap = evaluator.cap or math.inf
        self._now = self.budget.clock.time
        self._test_asks = list(evaluator.judge.asks(ANY_RECORD).values()) if clients else []
        self._has_read_margins = not clients
        self._note_smallest()

    async def read_margins(self) -> None:
        """A seat that billed above its bound earlier today would do so again in each new run."""
        if self._has_read_margins:
            return
        key = self._evaluator.account, day_of(self._now())
        margins = await self._committer.persist(
            lambda db: {seat: read_margin(db, *key, seat.model) for seat in self.meters}
        )
        for seat, margin in margins.items():
            self.meters[seat].raise_margin(margin)
        self._has_read_margins = True
        self._note_smallest()

    def save_margin(self, seat: Seat) -> None:
        if margin := self.meters[seat].margin:
            day = day_of(self._now())
            self._committer.add_margin(self._evaluator.account, day, seat.model, margin)
            self._note_smallest()

    def _note_smallest(self) -> None:
        self.budget.refusals.smallest = sum(
            self.meters[ask.call.seat].worst_case(ask.call, self._now()) for ask in self._test_asks
        )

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
        if len(slots) == 1:
            await self._buy_one(job, job.reservation, job.keys[slots[0]], job.asks[slots[0]])
            return
        # One call's refusal must not cancel the others, which may already be billed.
        stops: list[Exception] = []

        async def buy_one(reservation: Reservation, key: bytes, ask: Ask) -> None:
            try:
                await self._buy_one(job, reservation, key, ask)
            except (OverBudget, Halted) as stop:
                stops.append(stop)

        async with anyio.create_task_group() as calls:
            for key, ask in job.distinct(slots).items():
                calls.start_soon(buy_one, job.reservation, key, ask)
        if stops:
            raise stops[0]

    async def _buy_one(self, job: Job, reservation: Reservation, key: bytes, ask: Ask) -> None:
        seat = ask.call.seat
        request, failures = _Request(job, reservation, ask.call, ask.call), self._failures[seat]
        kind = None  # of the error, if no reply came
        try:
            reply, cost, is_final = await self._send(request)
        except (CallError, OverBudget) as error:
            last = request.error
            if isinstance(error, CallError) and error.kind is CallErrorKind.FATAL:
                self._stop(seat, str(error))
            if last is None or (last.kind in _NOT_FAILURES and isinstance(error, OverBudget)):
                raise
            (vote, permanent), kind = failed_vote(last), last.kind
        else:
            vote, permanent = read_vote(ask, reply, cost)
            permanent &= is_final
        if kind or vote.cause not in _SEAT_WORKS:
            failures.in_doubt += 1
            if self._is_time_to_check(seat, kind):
                await self._stop_if_seat_is_to_blame(request, kind)
        else:
            failures.blame_rows()
        job.add_vote(key, vote)
        if self._evaluator.sharers > 1 and not (permanent and self._committer.capture.reasons):
            self._committer.shared_votes.add(key, vote, self._evaluator.id)
        if permanent:
            limit = None if vote.is_whole else seat.max_output_tokens
            stored = StoredVote(key, vote, limit, job.work.content_hash)
            if failures.in_doubt:
                failures.store(stored, kind)
            else:
                self._committer.add_vote(stored)
        if vote.cause is None:
            failures.since_verdict = 0
        elif vote.cause not in _SEAT_WORKS:
            self._count_failure(seat, vote)

    async def _send(self, request: _Request) -> tuple[Reply, Nanos, bool]:
        """The reply, its cost, and whether it is final: it is not if only the cap cut it off."""
        seat = request.call.seat
        client, meter = self._clients[seat], self.meters[seat]
        while True:
            try:
                reply, cost = await client.with_retries(partial(self._attempt, request))
            except CallError as error:
                if (lowered := meter.limit.lowered(request.sent, error)) is None:
                    raise
                request.call, request.error = lowered, None
                continue
            may_double = not request.call.output_limit and ran_out_reasoning(reply, request.sent)
            if not (doubled := may_double and meter.limit.doubled(request.sent)):
                return reply, cost, True
            room = self.budget.room
            if room and meter.worst_case(doubled, self._now()) > room.amount - cost:
                return reply, cost, False
            meter.raise_limit(doubled.max_output_tokens)
            request.error = None

    async def _attempt(self, request: _Request) -> tuple[Reply, Nanos]:
        job, reservation = request.job, request.reservation
        client, meter = self._clients[request.call.seat], self.meters[request.call.seat]
        failures = self._failures[request.call.seat]
        while True:
            if failures.holds_rows and not request.is_test:
                reservation.close()  # the test call may need the money
                async with failures.checking:
                    continue
            request.sent = call = meter.limit.apply(request.call)
            worst, revision = meter.worst_case(call, self._now()), meter.revision
            account = await reservation.take(worst)
            maybe_billed = False
            try:
                await meter.slow_start.enter(first=request.is_test)
                try:
                    with await client.permit(call):
                        while self._committer.behind:
                            await self._committer.next_commit()
                        is_stale = revision != meter.revision or not self.budget.is_current(account)
                        if is_stale or (failures.holds_rows and not request.is_test):
                            reservation.give_back(account, worst)
                            continue
                        self.halt.call_started()
                        maybe_billed = True
                        try:
                            reply = await client.send(call, worst / self._cap)
                        finally:
                            self.halt.call_ended()
                except CallError as error:
                    maybe_billed, request.error = error.maybe_billed, error
                    if maybe_billed and worst and client.breaker.outage:
                        self._log_forfeit(worst, client.breaker.seconds_to_probe())
                    raise
                finally:
                    meter.slow_start.leave(billed=maybe_billed)
            except BaseException:
                if maybe_billed:
                    self._forfeit(job, account, worst)
                else:
                    reservation.give_back(account, worst)
                raise
            return reply, self._settle(job, account, worst, call, reply)

    def _is_time_to_check(self, seat: Seat, kind: CallErrorKind | None) -> bool:
        failures = self._failures[seat]
        if kind is CallErrorKind.REJECTED and self._clients[seat].breaker.waits_out_outages:
            return True  # the daemon cannot send a failed row again
        if kind in REJECTIONS:
            return failures.in_doubt >= REJECTIONS_TO_CHECK
        most = FAILURES_TO_HALT if failures.has_worked else _FIRST_FAILURES_TO_CHECK
        return failures.in_doubt >= most

    async def _stop_if_seat_is_to_blame(self, row: _Request, kind: CallErrorKind | None) -> None:
        """Send a harmless record. If that fails as the row did, every row will."""
        seat = row.call.seat
        failures = self._failures[seat]
        row.reservation.close()  # the test call may need the money
        async with failures.checking:
            if not failures.in_doubt:
                return
            if self.halt.requested:
                raise Halted
            ask = next(ask for ask in self._test_asks if ask.call.seat is seat)
            test = _Request(row.job, row.reservation, ask.call, ask.call, is_test=True)
            try:
                reply, _, _ = await self._send(test)
            except OverBudget:
                return
            except CallError as error:
                if error.kind in (kind, CallErrorKind.FATAL):
                    self._stop(seat, f"A test call on a harmless record failed too. {error}")
                return
            if kind is None and (vote := ask.read(reply)).cause not in _SEAT_WORKS:
                self._stop(
                    seat, f"It fails even on a harmless record ({vote.cause}). {vote.reason}"
                )
            failures.blame_rows()

    def _stop(self, seat: Seat, reason: str) -> NoReturn:
        self._failures[seat].blame_seat()
        self.halt.request(f"{seat.model}: {reason}")
        raise Halted

    def _settle(self, job: Job, account: Account, worst: Nanos, call: Call, reply: Reply) -> Nanos:
        meter, now, usage = self.meters[call.seat], self._now(), reply.usage
        cost = meter.cost(usage, now, self.budget.saved)
        if cost is None or usage is None:
            self._forfeit(job, account, worst)
            return worst
        if cost > worst or usage.output_tokens > call.max_output_tokens:
            meter.note_overrun(call, usage, cost, now)
            self.save_margin(call.seat)
        job.cost += cost
        self.budget.settle(account, worst, cost, usage)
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
        self._failures[seat].since_verdict += 1
        if self._failures[seat].since_verdict >= FAILURES_TO_HALT:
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
