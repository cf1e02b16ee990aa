"""Prices, the hard cap, and pacing."""

from venire.budget.hold import Hold
from venire.budget.money import Nanos, format_usd, to_nanos, to_usd
from venire.budget.prices import Price, listed_price
from venire.budget.purse import OverBudget, Purse
from venire.budget.treasury import Treasury

__all__ = [
    "Hold",
    "Nanos",
    "OverBudget",
    "Price",
    "Purse",
    "Treasury",
    "format_usd",
    "listed_price",
    "to_nanos",
    "to_usd",
]
