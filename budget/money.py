"""Money is counted in whole nanodollars, so that sums are exact."""

from decimal import Decimal
from typing import TypeAlias

Nanos: TypeAlias = int

NANOS_PER_USD = 10**9


def to_nanos(usd: Decimal | float) -> Nanos:
    return int(Decimal(str(usd)) * NANOS_PER_USD)


def to_usd(amount: Nanos) -> float:
    return amount / NANOS_PER_USD


def format_usd(usd: float) -> str:
    """Cents are too coarse for a single call, and a real cost must never read as zero."""
    if usd < 0:
        return f"-{format_usd(-usd)}"
    if usd == 0 or usd >= 1:
        return f"${usd:,.2f}"
    return f"${usd:.4f}" if usd >= 0.001 else f"${usd:.9f}".rstrip("0")
