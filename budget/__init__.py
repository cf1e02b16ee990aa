"""Prices, the hard cap, and pacing."""

from venire.budget.money import Nanos, format_usd, to_nanos, to_usd
from venire.budget.prices import Price, listed_price

__all__ = ["Nanos", "Price", "format_usd", "listed_price", "to_nanos", "to_usd"]
