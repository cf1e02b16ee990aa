"""The provider's own account of what it has charged, in exact decimals."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import date, timedelta
from decimal import Decimal

from venire.mock.script import Request
from venire.transports import Usage

Amount = Decimal | int | float | str
EPOCH = date(1970, 1, 1)
SECONDS_A_DAY = 86_400


class MockPrice:
    """USD per million tokens. Unless given, a cache read is 0.1 and a write 1.25 times input."""

    def __init__(
        self,
        input: Amount = 1,
        output: Amount = 5,
        cache_read: Amount | None = None,
        cache_write: Amount | None = None,
    ) -> None:
        self.input = Decimal(str(input))
        self.output = Decimal(str(output))
        self.cache_read = Decimal(str(self.input / 10 if cache_read is None else cache_read))
        self.cache_write = Decimal(str(self.input * 5 / 4 if cache_write is None else cache_write))

    def of(self, usage: Usage, *, hour_cache: bool = False) -> Decimal:
        uncached = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        return (
            uncached * self.input
            + usage.cache_read_tokens * self.cache_read
            + usage.cache_write_tokens * (self.input * 2 if hour_cache else self.cache_write)
            + usage.output_tokens * self.output
        ).scaleb(-6)


DEFAULT_PRICE, FREE = MockPrice(), MockPrice(0, 0)


class Bill:
    """A call is charged as it arrives, so a client that hangs up has still paid."""

    def __init__(self, prices: Mapping[str, MockPrice | tuple[Amount, Amount]]) -> None:
        self._prices = {
            m: p if isinstance(p, MockPrice) else MockPrice(*p) for m, p in prices.items()
        }
        self._usd: dict[tuple[str, int], Decimal] = defaultdict(Decimal)
        self.calls = 0
        self.tokens: Counter[str] = Counter()  # input, output, cache_read, cache_write

    def charge(self, request: Request, usage: Usage, *, hour_cache: bool) -> None:
        price = self._prices.get(
            request.model, FREE if request.vendor == "sidecar" else DEFAULT_PRICE
        )
        usd = price.of(usage, hour_cache=hour_cache)
        request.usage, request.usd = usage, usd / 2 if request.batch or request.flex else usd
        self._usd[request.model, int(request.time // SECONDS_A_DAY)] += request.usd
        self.calls += 1
        self.tokens["input"] += usage.input_tokens
        self.tokens["output"] += usage.output_tokens
        self.tokens["cache_read"] += usage.cache_read_tokens
        self.tokens["cache_write"] += usage.cache_write_tokens

    @property
    def usd(self) -> Decimal:
        return sum(self._usd.copy().values(), Decimal(0))

    @property
    def by_model(self) -> dict[str, Decimal]:
        totals: dict[str, Decimal] = defaultdict(Decimal)
        for (model, _), usd in self._usd.copy().items():
            totals[model] += usd
        return dict(totals)

    @property
    def by_day(self) -> dict[date, Decimal]:
        """By the UTC day on which each call arrived."""
        totals: dict[date, Decimal] = defaultdict(Decimal)
        for (_, day), usd in self._usd.copy().items():
            totals[EPOCH + timedelta(day)] += usd
        return dict(totals)
