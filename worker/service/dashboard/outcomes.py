"""The list of outcomes, and one request with all that was said of it."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field

from venire.evidence.reports.evaluators import KnownEvaluator, known_evaluators
from venire.evidence.validation.wording import NO_MODEL
from venire.plan import Plan
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.service.http.problems import HttpProblem
from venire.store import Database
from venire.store.judging.rollups import DAY, EVER
from venire.store.reporting.browsing import Filters, newest_outcomes, outcomes_of
from venire.store.reporting.counts import Count, count_outcomes

PAGE = 50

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
    """As a form sends it: an empty field filters nothing."""

    evaluator: str = ""
    version: str = ""
    result: ResultFilter = ""
    cause: str = ""
    model: str = ""
    tag: str = ""
    since: _Day = None
    until: _Day = None  # included
    before: Annotated[int, Field(ge=0, le=2**62)] = 2**62


def select_evaluator(among: Sequence[KnownEvaluator], name: str) -> KnownEvaluator | None:
    """Without a name, the first judge."""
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
    whole = evaluator.scope
    if wanted.version in versions:  # the form may still hold another evaluator's
        whole = replace(whole, eval_ver=wanted.version)
    scope = replace(
        whole,
        since=_midnight(wanted.since) if wanted.since else -EVER,
        until=_midnight(wanted.until) + DAY if wanted.until else EVER,
        model={"": None, NO_MODEL: ""}.get(wanted.model, wanted.model),
        tag=wanted.tag.strip() or None,
    )
    ever, counts = count_outcomes(db, whole), count_outcomes(db, scope)
    cause: Filters = {"cause": wanted.cause} if wanted.cause else {}
    found = newest_outcomes(db, scope, {**_RESULTS[wanted.result][1], **cause}, PAGE, wanted.before)
    hidden = ("pass", "fail") if any(count.winner for count in ever) else ()
    return {
        "evaluator": evaluator,
        "evaluators": evaluators,
        "wanted": wanted,
        "kept": wanted.model_dump(exclude={"before"}) | {"evaluator": evaluator.name},
        "results": [
            (result, title, _matches(counts, {**alike, **cause}))
            for result, (title, alike) in _RESULTS.items()
            if result == wanted.result or (result not in hidden and _matches(ever, alike))
        ],
        "versions": versions,
        "models": sorted({count.model or NO_MODEL for count in ever}),
        "causes": sorted({count.cause for count in ever} - {""}),
        "any": bool(ever),
        "found": found,
        "cut_short": found.before is not None and len(found.outcomes) < PAGE,
        "texts": texts_of(db, log, [it.req_id for it in found.outcomes]),
    }


def one_request(db: Database, log: LogIndex | None, req_id: str, content: str) -> dict[str, Any]:
    """An id may have come with several contents. The latest is shown unless one is named."""
    outcomes = outcomes_of(db, req_id)
    if not outcomes:
        detail = "No outcome has this request id. It may not have been sampled, or judged yet."
        raise HttpProblem(404, "not_found", detail)
    contents = list(dict.fromkeys(it.content_hash for it in outcomes if it.source == "venire"))
    if content not in contents:
        content = next(iter(contents), "")
    shown = [it for it in outcomes if it.source != "venire" or it.content_hash == content]
    texts = texts_of(db, log, [outcomes[0].req_id])
    return {
        "req_id": req_id,
        "outcomes": sorted(shown, key=lambda it: (not it.votes, it.evaluator)),
        "record": texts.get((outcomes[0].req_id, content)),
        "others": [other for other in contents if other != content],
    }


def _matches(counts: Sequence[Count], alike: Filters) -> int:
    return sum(c.n for c in counts if all(getattr(c, key) == it for key, it in alike.items()))


def _midnight(day: date) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp()
