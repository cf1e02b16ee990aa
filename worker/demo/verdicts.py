"""What the scripted judges share: finding the row that they are sent, and a verdict on it."""

import re
from collections import defaultdict
from collections.abc import Iterable

from venire.demo.shop import INVENTED, WRONG_POLICY, Scripted
from venire.mock import Answer, Request

_ORDER = re.compile(r"A-\d{4}")


class RowFinder:
    """Knows a row by its order's number and its answer. Of several, it gives the first."""

    def __init__(self, rows: Iterable[Scripted]) -> None:
        self._by_order: defaultdict[str, list[Scripted]] = defaultdict(list)
        for row in rows:
            self._by_order[row.order].append(row)

    def find(self, request: Request) -> Scripted | None:
        order = _ORDER.search(request.text)
        rows = self._by_order.get(order[0], []) if order else []
        return next((it for it in rows if str(it.record.response) in request.text), None)


def verdict_on(row: Scripted, *, is_lenient: bool, errs: bool) -> Answer:
    """A lenient judge passes false statements. One that errs gives the wrong verdict."""
    if is_lenient and row.fault in (WRONG_POLICY, INVENTED):
        return Answer(True, "It is friendly, and gives an answer.")
    if errs:
        return Answer(bool(row.fault), "It seems helpful." if row.fault else "It is too brief.")
    return Answer(not row.fault, row.reason)
