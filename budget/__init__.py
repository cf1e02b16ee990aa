"""Prices, the hard cap, and pacing."""

from venire.budget.budget import Budget, OverBudget
from venire.budget.manager import BudgetManager
from venire.budget.money import Nanos, format_usd, to_nanos, to_usd
from venire.budget.prices import Price, listed_price
from venire.budget.reservation import Reservation

__all__ = [
    "Budget",
    "BudgetManager",
    "Nanos",
    "OverBudget",
    "Price",
    "Reservation",
    "format_usd",
    "listed_price",
    "to_nanos",
    "to_usd",
]
