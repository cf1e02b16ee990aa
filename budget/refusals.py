"""Tells a row that is too dear from a cap that is used up."""

from collections import deque
from statistics import median_low

from venire.budget.ledger import Room
from venire.budget.money import Nanos
from venire.core import VenireError

TOO_DEAR = "too_dear"  # the flag on the outcome of a row that was refused alone

_RECENT = 64
_MISFITS_TO_CLOSE = 16


class OverBudget(VenireError):
    def __init__(self, limit: str, *, too_dear: bool = False) -> None:
        super().__init__(f"What is left of `{limit}` does not cover this judgment's worst case.")
        self.limit = limit
        self.too_dear = too_dear


class Refusals:
    """Closes a cap once a quarter of the recent rows would not fit in what is left.

    Going on with only the cheap rows would skew the sample. Until then a row is refused alone.
    """

    def __init__(self) -> None:
        self.closed = False
        self.closes_below = 0.5  # of the cap; with more left, no row closes it
        self.smallest: Nanos = 0  # the worst case of an empty record
        self._recent: deque[Nanos] = deque(maxlen=_RECENT)  # worst cases, granted or not

    def note(self, amount: Nanos) -> None:
        self._recent.append(amount)

    def refuse(self, amount: Nanos, room: Room) -> OverBudget:
        if not self.closed and amount <= room.cap:  # a row above the whole cap tells nothing of it
            self.note(amount)
            self.closed = self._is_used_up(room)
        if self.closed:
            return OverBudget(room.limit)
        is_dear = 2 * amount > room.cap or amount > 2 * median_low(self._recent)
        return OverBudget(room.limit, too_dear=is_dear and amount > 2 * self.smallest)

    def reconsider(self, room: Room | None) -> None:
        """Reopen, if the cap has room again."""
        self.closed = self.closed and room is not None and self._is_used_up(room)

    def _is_used_up(self, room: Room) -> bool:
        misfits = sum(amount > room.amount for amount in self._recent)
        is_low = room.amount < max(room.cap * self.closes_below, 2 * self.smallest)
        return is_low and misfits >= _MISFITS_TO_CLOSE
