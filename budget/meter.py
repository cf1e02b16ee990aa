"""What one seat's calls may cost, as learnt from its replies."""

import asyncio
import logging
import math
from collections import Counter, deque

from msgspec.structs import replace

from venire.budget.money import Nanos, format_usd, to_usd
from venire.budget.output_limit import OutputLimit
from venire.budget.prices import Price
from venire.transports import Call, Seat, Usage

log = logging.getLogger(__name__)


class Meter:
    """Bounds and prices one seat's calls, live or in a batch."""

    def __init__(self, seat: Seat, price: Price) -> None:
        self.limit = OutputLimit(seat)
        self.slow_start = SlowStart(paid=not price.is_free)
        self.revision = 0  # rises whenever a reply makes earlier worst cases too low
        self.margin: Nanos = 0  # added to each worst case, once the seat has billed above one
        self._most_output = 0  # tokens, where a reply passed its limit
        self._model = seat.model
        self._price = price

    def worst_case(self, call: Call, now: float, *, batch: bool = False) -> Nanos:
        call = self.limit.apply(call)
        if self._most_output and self._most_output > call.max_output_tokens:
            call = replace(call, output_limit=self._most_output)
        return self._price.worst_case(call, now, batch=batch) + self.margin

    def cost(
        self, usage: Usage | None, now: float, saved: Counter[str], *, batch: bool = False
    ) -> Nanos | None:
        """A reply's cost, with its savings added to `saved`. None means forfeit the worst case."""
        if usage is None or not usage.input_tokens:  # some proxies send zeros for a missing count
            return None
        cost = self._price.cost(usage, now, batch=batch)
        if batch:
            saved["batch"] += self._price.cost(usage, now) - cost
        if by_cache := self._price.saved_by_cache(usage, now):
            saved["cache"] += by_cache
        return cost

    def note_overrun(self, call: Call, usage: Usage, cost: Nanos, now: float) -> None:
        """A reply passed its output limit or its reservation: reserve at least that from now on."""
        worst = self.worst_case(call, now)  # another call in flight may have raised it already
        if cost > worst:
            self.raise_bound(worst, cost)
        elif not self.margin and usage.output_tokens > self._most_output:
            self._most_output = usage.output_tokens
            self.revision += 1

    def raise_bound(self, worst: Nanos, cost: Nanos) -> None:
        """If a call cost more than its worst case, make that worst case twice the cost."""
        if cost > worst:
            self.margin += 2 * cost - worst
            self.revision += 1
            self.slow_start.window = 1
            log.warning(
                "%s billed %s for a call whose worst case was %s. Later calls reserve more.",
                *(self._model, format_usd(to_usd(cost)), format_usd(to_usd(worst))),
                extra={"action": "over_billed"},
            )

    def raise_margin(self, margin: Nanos) -> None:
        """To what an earlier run has learnt."""
        if margin > self.margin:
            self.margin = margin
            self.revision += 1

    def raise_limit(self, tokens: int) -> None:
        if tokens > self.limit.tokens:
            self.limit.tokens = tokens
            self.revision += 1
            log.warning(
                "%s used up its output limit on reasoning, so the limit is now %s tokens. "
                "Set `max_output_tokens` to choose one.",
                *(self._model, f"{tokens:,}"),
                extra={"action": "output_limit_raised", "max_output_tokens": tokens},
            )


class SlowStart:
    """One call goes alone, and each that is billed lets one more fly, which doubles them a round.

    A seat that bills above its bounds is then found out while few calls are in flight.
    """

    def __init__(self, *, paid: bool) -> None:
        self.window = 1 if paid else math.inf
        self._in_flight = 0
        self._waiters: deque[asyncio.Future[None]] = deque()

    async def enter(self, *, first: bool = False) -> None:
        if self._in_flight < self.window and not self._waiters:
            self._in_flight += 1
            return
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.insert(0 if first else len(self._waiters), turn)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave(billed=False)
            raise

    def leave(self, *, billed: bool) -> None:
        self._in_flight -= 1
        self.window += billed
        while self._waiters and self._in_flight < self.window:
            if not (turn := self._waiters.popleft()).cancelled():
                self._in_flight += 1
                turn.set_result(None)
