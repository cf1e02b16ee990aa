"""The Outcomes page."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from venire.evidence.reports.evaluators import KnownEvaluator, known_evaluators
from venire.evidence.validation.wording import NO_MODEL
from venire.judges.scales import WINNERS
from venire.model_names import merged_names
from venire.plan import Plan
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.service.http.problems import HttpProblem
from venire.store import Database
from venire.store.judging.rollups import DAY, EVER
from venire.store.reporting.browsing import Filters, newest_outcomes
from venire.store.reporting.counts import Count, count_outcomes, with_other_names

PAGE_SIZE = 50

ResultFilter = Literal["", "pass", "fail", "a", "b", "tie", "abstained", "failed", "refused"]
_RESULTS: dict[ResultFilter, tuple[str, Filters]] = {
    "": ("All", {}),
    "pass": ("Pass", {"passed": 1}),
    "fail": ("Fail", {"passed": 0}),
    "a": ("a wins", {"winner": "a"}),
    "b": ("b wins", {"winner": "b"}),
    "tie": ("Tie", {"winner": "tie"}),
    "abstained": ("Abstained", {"status": "abstained"}),
    "failed": ("Judging failed", {"status": "failed"}),
    "refused": ("Refused", {"status": "refused"}),
}
_Day = Annotated[date | None, BeforeValidator(lambda text: text or None)]


class OutcomeFilter(BaseModel):
    """The Outcomes page's filter form. An empty field filters nothing."""

    evaluator: str = ""
    version: str = ""
    result: ResultFilter = ""
    cause: str = ""
    model: str = ""
    tag: str = ""
    since: _Day = None
    until: _Day = None  # included
    before: Annotated[int, Field(ge=0, le=2**62)] = 2**62


def model_filter(field: str) -> str | None:
    """A form's model field as a filter: None for any model, "" for rows that name none."""
    return {"": None, NO_MODEL: ""}.get(field, field)


def select_evaluator(among: Sequence[KnownEvaluator], name: str) -> KnownEvaluator | None:
    """The evaluator that a page is about: the one named, or else the first judge."""
    if not name:
        return min(among, key=lambda it: it.is_check, default=None)
    for evaluator in among:
        if evaluator.name == name:
            return evaluator
    known = ", ".join(it.name for it in among[:20]) or "none"
    raise HttpProblem(404, "not_found", f"This page has no such evaluator. It has: {known}.")


def listing(
    db: Database, plan: Plan, log: LogIndex | None, wanted: OutcomeFilter
) -> dict[str, Any]:
    evaluators = known_evaluators(db, plan.evaluators)
    evaluator = select_evaluator(evaluators, wanted.evaluator)
    if evaluator is None:
        return {"evaluator": None}
    versions = [evaluator.judge_version.version, *evaluator.other_versions]
    unfiltered = evaluator.scope
    if wanted.version in versions:  # the form may still hold another evaluator's
        unfiltered = replace(unfiltered, eval_ver=wanted.version)
    scope = replace(
        unfiltered,
        since=_midnight(wanted.since) if wanted.since else -EVER,
        until=_midnight(wanted.until) + DAY if wanted.until else EVER,
        model=model_filter(wanted.model),
        tag=wanted.tag.strip() or None,
    )
    scope = with_other_names(db, scope)
    all_counts, counts = count_outcomes(db, unfiltered), count_outcomes(db, scope)
    cause: Filters = {"cause": wanted.cause} if wanted.cause else {}
    found = newest_outcomes(
        db, scope, {**_RESULTS[wanted.result][1], **cause}, PAGE_SIZE, wanted.before
    )
    hidden = ("pass", "fail") if any(count.winner in WINNERS for count in all_counts) else ()
    return {
        "evaluator": evaluator,
        "evaluators": evaluators,
        "wanted": wanted,
        "kept": wanted.model_dump(exclude={"before"}) | {"evaluator": evaluator.name},
        "results": [
            (result, title, _matches(counts, {**filters, **cause}))
            for result, (title, filters) in _RESULTS.items()
            if result == wanted.result or (result not in hidden and _matches(all_counts, filters))
        ],
        "versions": versions,
        "models": sorted(
            {it or NO_MODEL for it in merged_names(c.model for c in all_counts).values()}
        ),
        "causes": sorted({count.cause for count in all_counts} - {""}),
        "any": bool(all_counts),
        "found": found,
        "cut_short": found.before is not None and len(found.outcomes) < PAGE_SIZE,
        "texts": texts_of(db, log, [it.req_id for it in found.outcomes]),
    }


def _matches(counts: Sequence[Count], filters: Filters) -> int:
    return sum(c.n for c in counts if all(getattr(c, key) == it for key, it in filters.items()))


def _midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
