"""What a call costs, and the most that it could."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from math import ceil
from typing import Literal, NamedTuple, Self

from venire.budget.money import Nanos, to_nanos
from venire.transports import Call, Usage

# Rates are looked up again this often, because the table changes them by date and time of day.
_RATE_PERIOD = 900

Tier = Literal["batch", "flex"] | None  # None is the full price


class Rates(NamedTuple):
    """Picodollars a token, for every token of a request with more input than `above`."""

    above: int
    input: int
    output: int
    cache_read: int
    cache_write: int


class Price:
    """One model's rates."""

    def __init__(
        self,
        rates_at: Callable[[float, Tier], Sequence[Rates]],
        context_tokens: int | None = None,
        is_free: bool = False,
    ) -> None:
        self.is_free = is_free
        self.context_tokens = context_tokens
        self._rates_at = rates_at
        self._current: dict[Tier, tuple[float, Sequence[Rates]]] = {}  # highest `above` first

    @classmethod
    def fixed(cls, input_per_mtok: Decimal | float, output_per_mtok: Decimal | float) -> Self:
        """A user's own price. Cached input is taken to cost what providers usually charge."""
        input_rate, output_rate = to_picos(input_per_mtok), to_picos(output_per_mtok)
        rates = Rates(-1, input_rate, output_rate, input_rate, ceil(input_rate * 1.25))
        halved = Rates(-1, *(ceil(rate / 2) for rate in rates[1:]))
        return cls(
            lambda _, tier: [halved if tier else rates], None, not (input_rate or output_rate)
        )

    def cost(self, usage: Usage, now: float, *, batch: bool = False) -> Nanos:
        tier: Tier = "batch" if batch else "flex" if usage.flex else None
        rates = self._rates(usage.input_tokens, now, tier)
        uncached = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        picos = (
            uncached * rates.input
            + usage.cache_read_tokens * rates.cache_read
            + usage.cache_write_tokens * rates.cache_write
            + usage.output_tokens * rates.output
        )
        if usage.regional:
            picos += picos // 10
        by_rate = -(-picos // 1000)
        # A router may pick a more expensive host than the table knows, or add its own fee.
        return by_rate if usage.cost_usd is None else max(by_rate, to_nanos(usage.cost_usd))

    def saved_by_cache(self, usage: Usage, now: float) -> Nanos:
        """At live rates. Writes cost extra, so it can be negative."""
        if not (usage.cache_read_tokens or usage.cache_write_tokens):
            return 0
        rates = self._rates(usage.input_tokens, now, None)
        if rates.cache_read == rates.input:
            return 0  # the discount is not known
        read = usage.cache_read_tokens * (rates.input - rates.cache_read)
        return (read - usage.cache_write_tokens * (rates.cache_write - rates.input)) // 1000

    def worst_case(self, call: Call, now: float, *, batch: bool = False) -> Nanos:
        """The most that a call can cost, if the provider keeps to the token limits."""
        input_tokens, output_tokens = call.input_bound(), call.max_output_tokens
        rates = self._rates(input_tokens, now, "batch" if batch else None)
        picos = input_tokens * max(rates.input, rates.cache_write) + output_tokens * rates.output
        return -(-picos // 1000)

    def lacks_batch_rate(self, now: float) -> bool:
        """Whether a batch is booked at the full price."""
        return not self.is_free and self._rates(0, now, "batch") == self._rates(0, now, None)

    def _rates(self, input_tokens: int, now: float, tier: Tier) -> Rates:
        period = now // _RATE_PERIOD
        current = self._current.get(tier)
        if current is None or current[0] != period:
            current = self._current[tier] = period, self._rates_at(now, tier)[::-1]
        for rates in current[1]:
            if input_tokens > rates.above:
                break
        return rates


def to_picos(usd_per_mtok: Decimal | float) -> int:
    return ceil(Decimal(str(usd_per_mtok)) * 10**6)
