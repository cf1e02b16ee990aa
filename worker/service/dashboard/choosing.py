"""Which evaluator a page is about."""

from collections.abc import Sequence

from venire.evidence.reports.tracked import Tracked
from venire.service.http.problems import HttpProblem


def can_be_validated(tracked: Tracked) -> bool:
    """Without its configuration, nothing tells what one of our own evaluators was asked."""
    return tracked.outside or can_be_labelled(tracked)


def can_be_labelled(tracked: Tracked) -> bool:
    return tracked.subject.judge is not None and not tracked.is_check


def chosen(among: Sequence[Tracked], name: str) -> Tracked | None:
    """Without a name, the first judge."""
    if not name:
        return min(among, key=lambda it: it.is_check, default=None)
    for tracked in among:
        if tracked.name == name:
            return tracked
    known = ", ".join(it.name for it in among[:20]) or "none"
    raise HttpProblem(404, "not_found", f"This page has no such evaluator. It has: {known}.")
