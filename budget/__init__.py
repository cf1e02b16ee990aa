"""Prices, the hard cap, and pacing."""

from venire.budget.budget import Budget, Reservation
from venire.budget.manager import BudgetManager
from venire.budget.meter import Meter
from venire.budget.money import Nanos, format_usd, to_nanos, to_usd
from venire.budget.price_table import listed_price
from venire.budget.prices import Price
from venire.budget.refusals import OverBudget

__all__ = [
    "Budget",
    "BudgetManager",
    "Meter",
    "Nanos",
    "OverBudget",
    "Price",
    "Reservation",
    "format_usd",
    "listed_price",
    "to_nanos",
    "to_usd",
]
