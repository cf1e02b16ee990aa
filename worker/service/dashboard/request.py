"""The page of one request: its text, and every evaluator's verdict on it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from venire.evidence.reports.figures import grouped
from venire.outcome import Outcome
from venire.plan import Plan
from venire.service.dashboard.labels import labels_on
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.service.http.problems import HttpProblem
from venire.store import Database
from venire.store.judging.versions import Description, known_descriptions
from venire.store.reporting.one_request import LoggedOutcome, has_outcomes, outcomes_under

_MOST_OTHERS = 12


class WantedRequest(BaseModel):
    """An id, and what tells apart the requests that share it. By default, the latest."""

    id: str
    content: str = ""
    model: str = ""
    at: float | None = None
    run: str = ""


class Judged(NamedTuple):
    outcome: Outcome
    description: Description | None
    is_earlier: bool  # another version of its evaluator is configured, or judged it since


def one_request(
    db: Database, plan: Plan, log: LogIndex | None, wanted: WantedRequest
) -> dict[str, Any]:
    if not (found := outcomes_under(db, wanted.id)):
        detail = "No outcome has this request id. It may not have been sampled, or judged yet."
        raise HttpProblem(404, "not_found", detail)
    ours = [it for it in found if it.outcome.source == "venire"]
    chosen = max(ours or found, key=lambda it: _fit(it, wanted))
    first = chosen.outcome
    alike = [it for it in found if _is_alike(it.outcome, first)]
    by_version = grouped(alike, lambda it: [_version(it.outcome)])
    shown = [max(same, key=lambda it: _nearness(it, chosen)) for same in by_version.values()]
    shown = [it for it in shown if it.stands or it.run_id == chosen.run_id]
    judged = _with_descriptions(db, plan, [it.outcome for it in shown])
    on_show = {it.request for it in shown}
    others = {it.request: it.outcome for it in ours if it.stands and it.request not in on_show}
    wholes = {"trace": first.trace_id, "session": chosen.session_id}
    return {
        "req_id": wanted.id,
        "first": first,
        "chosen": chosen,
        "record": texts_of(db, log, [first.req_id]).get((first.req_id, first.content_hash)),
        "labelled": labels_on(db, plan, first.req_id, first.content_hash),
        "current": [it.outcome for it in judged if not it.is_earlier],
        "cards": list(grouped(judged, lambda it: [_card(it)]).values()),
        "others": list(others.values())[::-1][:_MOST_OTHERS],
        "more_others": max(0, len(others) - _MOST_OTHERS),
        "wholes": [
            (unit, name, has_outcomes(db, name))
            for unit, name in wholes.items()
            if name and name != first.req_id
        ],
    }


def _fit(it: LoggedOutcome, wanted: WantedRequest) -> tuple[int, ...]:
    return (
        it.outcome.content_hash == wanted.content,
        it.outcome.model == wanted.model,
        wanted.run in (it.run_id, it.run_name),
        wanted.at is not None and abs(it.outcome.ts.timestamp() - wanted.at) < 0.001,
        it.stands,
        it.seq,
    )


def _is_alike(it: Outcome, other: Outcome) -> bool:
    """Another tool's outcome names only the id."""
    return it.source != "venire" or (it.content_hash, it.model) == (other.content_hash, other.model)


def _version(it: Outcome) -> tuple[str, ...]:
    return it.evaluator, it.eval_ver, it.source, it.metric


def _nearness(it: LoggedOutcome, chosen: LoggedOutcome) -> tuple[int, ...]:
    return it is chosen, it.request == chosen.request, it.run_id == chosen.run_id, it.stands, it.seq


def _with_descriptions(db: Database, plan: Plan, outcomes: Sequence[Outcome]) -> list[Judged]:
    """Current versions come first, and among those the judges, as they are configured."""
    descriptions = known_descriptions(db, plan.evaluators, [it.evaluator for it in outcomes])
    places = {it.id: place for place, it in enumerate(plan.evaluators)}
    current = {it.evaluator: it.eval_ver for it in outcomes}
    current |= {it.id: it.version for it in plan.evaluators}
    judged = [
        Judged(
            it, descriptions.get((it.evaluator, it.eval_ver)), current[it.evaluator] != it.eval_ver
        )
        for it in outcomes
    ]
    return sorted(
        judged,
        key=lambda it: (it.is_earlier, not it.outcome.votes, places.get(it.outcome.evaluator, 0)),
    )


def _card(it: Judged) -> tuple[object, ...]:
    """A checklist's criteria, `ID/NAME`, share a card."""
    checklist, slash, _ = it.outcome.evaluator.partition("/")
    is_criterion = slash and it.outcome.source == "venire" and not it.is_earlier
    return (checklist,) if is_criterion else _version(it.outcome)
