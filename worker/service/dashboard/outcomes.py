"""The Outcomes page. Its counts are made as a report's are, so a link opens what it promised."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from venire.core import SetupError
from venire.evidence.reports.evaluators import KnownEvaluator, evaluators_of_run, known_evaluators
from venire.evidence.validation.wording import NO_MODEL
from venire.judges.scales import WINNERS, split_choice
from venire.model_names import merged_names, without_route
from venire.plan import Plan
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.service.http.problems import HttpProblem
from venire.store import Database
from venire.store.db.text import as_key
from venire.store.judging.facets import TOOL
from venire.store.judging.rollups import DAY, EVER, last_seq
from venire.store.judging.runs import StoredRun, find_run, runs_where
from venire.store.reporting.browsing import (
    LENGTH,
    Facet,
    Filters,
    Lengths,
    Place,
    newest_outcomes,
    offered_values,
)
from venire.store.reporting.counts import Count, Scope, count_outcomes, with_other_names

PAGE_SIZE = 50
MOST_OFFERED = 200  # values in one filter, the commonest or the latest
MOST_OF_A_SLICE = 40
MOST_COUNTED = 50_000  # outcomes in the store; beyond that, a slice is listed but not counted

ResultFilter = Literal[
    "",
    "pass",
    "fail",
    "a",
    "b",
    "tie",
    "flipped",
    "abstained",
    "failed",
    "refused",
    "unscored",
]
_RESULTS: dict[ResultFilter, tuple[str, Filters]] = {
    "": ("All", {}),
    "pass": ("Pass", {"passed": [1]}),
    "fail": ("Fail", {"passed": [0]}),
    "a": ("A wins", {"winner": ["a"]}),
    "b": ("B wins", {"winner": ["b"]}),
    "tie": ("Tie", {"winner": ["tie"]}),
    "flipped": ("Flipped", {"flipped": [1]}),
    "abstained": ("Abstained", {"status": ["abstained"]}),
    "failed": ("Judging failed", {"status": ["failed"]}),
    "refused": ("Refused", {"status": ["refused"]}),
    "unscored": ("Failed or refused", {"status": ["failed", "refused"]}),
}
_A_DAY = len("2027-01-31")


def _checked_time(text: str) -> str:
    """A day, or a moment in UTC as a browser's field holds it."""
    if len(text) <= _A_DAY:
        return text and date.fromisoformat(text).isoformat()
    moment = datetime.fromisoformat(text)
    try:
        moment = moment.astimezone(UTC) if moment.tzinfo else moment
    except OverflowError as error:
        raise ValueError(error) from None
    return moment.replace(tzinfo=None).isoformat().removesuffix(":00")


_Time = Annotated[str, AfterValidator(_checked_time)]
_PLACE = r"^(-?[0-9]{1,12}(\.[0-9]+)?(e-[0-9]+)?_[0-9]{1,18}_[0-9]{1,18})?$"


class TimeFilter(BaseModel):
    since: _Time = ""
    until: _Time = ""  # a day is included, and a moment is not

    @property
    def times(self) -> tuple[float, float]:
        since, until = (
            datetime.fromisoformat(it).replace(tzinfo=UTC).timestamp() if it else end
            for it, end in ((self.since, -EVER), (self.until, EVER))
        )
        return since, until + DAY * (len(self.until) == _A_DAY)


class OutcomeFilter(TimeFilter):
    """The Outcomes page's filter form. An empty field filters nothing."""

    evaluator: str = ""
    version: str = ""
    run: str = ""
    result: ResultFilter = ""
    cause: str = ""
    category: str = ""
    model: str = ""
    tag: str = ""
    slice: str = ""  # `tool`, `length` or `metadata.KEY`
    value: str = ""  # of the slice; empty for the rows that have none
    before: Annotated[str, Field(pattern=_PLACE, exclude=True)] = ""
    # Other ways to give a slice. The form's one list holds the kind and the value, with a tab.
    tool: Annotated[str, Field(exclude=True)] = ""
    facet: Annotated[str, Field(exclude=True)] = ""

    @model_validator(mode="after")
    def _one_slice(self) -> Self:
        if self.tool:
            self.slice, self.value = TOOL, self.tool
        elif self.facet:
            self.slice, _, self.value = self.facet.partition("\t")
        if self.slice == LENGTH:
            Lengths.named(self.value)
        return self

    @property
    def sliced(self) -> Facet | Lengths | None:
        if self.slice == LENGTH:
            return Lengths.named(self.value)
        return Facet(self.slice, self.value) if self.slice else None

    @property
    def place(self) -> Place | None:
        if not self.before:
            return None
        ts, position, seq = self.before.split("_")
        return Place(float(ts), int(position), int(seq))

    @property
    def filters(self) -> Filters:
        """All but the result."""
        if self.cause in ("failed", "refused"):  # a report's name for those that have no cause
            return {"status": [self.cause], "cause": [self.cause, ""]}
        given = {"cause": self.cause, "winner": self.category}
        return {name: [as_key(value)] for name, value in given.items() if value}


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
    run = _run_named(db, wanted.run) if wanted.run else None
    evaluators = (
        evaluators_of_run(run, plan.evaluators) if run else known_evaluators(db, plan.evaluators)
    )
    evaluator = select_evaluator(evaluators, wanted.evaluator)
    if evaluator is None:
        return {"evaluator": None}
    versions = [evaluator.judge_version.version, *reversed(evaluator.other_versions)]
    unfiltered = evaluator.scope
    if wanted.version in versions:  # the form may still hold another evaluator's
        unfiltered = replace(unfiltered, eval_ver=wanted.version)
    all_counts = count_outcomes(db, unfiltered)
    since, until = wanted.times
    scope = replace(unfiltered, since=since, until=until, tag=wanted.tag or None)
    scope = _of_model(db, scope, model_filter(wanted.model), all_counts)
    facet = wanted.sliced
    counts = all_counts if scope == unfiltered and not facet else _counts(db, scope, facet)
    filters = _both(wanted.filters, _RESULTS[wanted.result][1])
    found = newest_outcomes(db, scope, filters, PAGE_SIZE, wanted.place, facet=facet)
    is_pair = any(count.winner in WINNERS or count.flipped for count in all_counts)
    hidden = ("unscored", *(("pass", "fail") if is_pair else ()))
    return {
        "evaluator": evaluator,
        "evaluators": evaluators,
        "wanted": wanted,
        "run": run,
        "kept": wanted.model_dump() | {"evaluator": evaluator.name},
        "results": [
            (result, title, _matches(counts, _both(wanted.filters, its)))
            for result, (title, its) in _RESULTS.items()
            if result == wanted.result or (result not in hidden and _matches(all_counts, its))
        ],
        "matches": _matches(counts, filters),
        "versions": versions,
        "offered": _offered(db, unfiltered, all_counts),
        "any": bool(all_counts) or len(versions) > 1,
        "found": found,
        "older": found.before and "_".join(map(repr, found.before)),
        "cut_short": found.before is not None and len(found.outcomes) < PAGE_SIZE,
        "texts": texts_of(db, log, [it.req_id for it in found.outcomes]),
    }


def _run_named(db: Database, name: str) -> StoredRun:
    try:
        return find_run(db, as_key(name))
    except SetupError:
        raise HttpProblem(404, "not_found", "No run has this id or name.") from None


def _of_model(db: Database, scope: Scope, model: str | None, counts: Sequence[Count]) -> Scope:
    """The rows of one line of a report by model: every route, but no other snapshot.

    A name that no line has selects its snapshots, as `report --model` does.
    """
    scope = replace(scope, model=model)
    same = {it.model for it in counts if model and without_route(it.model) == without_route(model)}
    return replace(scope, other_names=tuple(same)) if same else with_other_names(db, scope)


def _counts(db: Database, scope: Scope, facet: Facet | Lengths | None) -> list[Count] | None:
    if not facet:
        return count_outcomes(db, scope)
    if isinstance(facet, Lengths) or (not scope.sample and last_seq(db) > MOST_COUNTED):
        return None
    counts = count_outcomes(db, replace(scope, by_facets=True), by_tags=True)
    return [count for count in counts if facet.matches(count.tags)]


def _offered(db: Database, scope: Scope, counts: Sequence[Count]) -> dict[str, Any]:
    """The values that each filter can take."""
    values = offered_values(db, scope)
    tags = values.pop("tag", Counter())
    latest = "SELECT run FROM samples WHERE evaluator = ? ORDER BY run DESC LIMIT ?"
    runs = runs_where(db, f"removed = 0 AND number IN ({latest})", scope.evaluator, MOST_OFFERED)
    models = merged_names(count.model for count in counts).values()
    return {
        "models": sorted({it or NO_MODEL for it in models}),
        "causes": sorted({count.cause for count in counts} - {""}),
        "categories": sorted({it for count in counts if (it := split_choice(count.winner)[1])}),
        "tags": _commonest(tags, MOST_OFFERED),
        "has_more_tags": len(tags) > MOST_OFFERED,
        "slices": {kind: _commonest(values[kind], MOST_OF_A_SLICE) for kind in sorted(values)},
        "runs": runs[::-1] if scope.external_metric is None else [],
    }


def _commonest(counts: Counter[str], most: int) -> list[str]:
    return sorted(value for value, _ in counts.most_common(most))


def _both(one: Filters, other: Filters) -> Filters:
    both = {**one, **other}
    for name in one.keys() & other.keys():
        # SQL has no empty list, and no outcome has this status or winner.
        both[name] = [it for it in one[name] if it in other[name]] or ["?"]
    return both


def _matches(counts: Sequence[Count] | None, filters: Filters) -> int | None:
    if counts is None:
        return None
    return sum(c.n for c in counts if all(getattr(c, key) in it for key, it in filters.items()))
