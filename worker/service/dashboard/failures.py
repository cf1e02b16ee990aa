"""The Failures page. It shows the themes that are stored, and never asks a model."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from venire.evidence.reports.evaluators import KnownEvaluator, evaluators_of_run, known_evaluators
from venire.evidence.reports.failures import (
    Example,
    Failures,
    Themes,
    failures_in,
    read_verdicts,
)
from venire.evidence.reports.slices import MovedSlice, Slice
from venire.judges import Record
from venire.judges.templates import METADATA
from venire.outcome import Outcome
from venire.plan import Plan
from venire.service.dashboard.outcomes import MOST_OFFERED, TimeFilter, select_evaluator
from venire.service.dashboard.runs import judges_first
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.store import Database
from venire.store.judging.rollups import EVER
from venire.store.judging.runs import find_run, list_runs
from venire.store.reporting.browsing import LENGTH
from venire.store.reporting.counts import Scope
from venire.store.reporting.one_request import outcomes_under
from venire.store.reporting.themes import stored_themes


class FailureFilter(TimeFilter):
    evaluator: str = ""
    run: str = ""


class Analysed(NamedTuple):
    evaluators: list[KnownEvaluator]
    evaluator: KnownEvaluator
    run: str  # its id
    found: Failures


class ShownFail(NamedTuple):
    outcome: Outcome
    record: Record | None


def analyse(db: Database, plan: Plan, wanted: FailureFilter) -> Analysed | None:
    """None if there is no evaluator."""
    run = find_run(db, wanted.run) if wanted.run else None
    configured, name = plan.evaluators, wanted.evaluator
    evaluators = evaluators_of_run(run, configured) if run else known_evaluators(db, configured)
    if run and name not in run.samples:  # the form may still hold another run's
        name = next(iter(judges_first(plan, list(run.samples))), "")
    if not (evaluator := select_evaluator(evaluators, name)):
        return None
    since, until = wanted.times
    scope = replace(evaluator.scope, since=since, until=until)
    verdicts = read_verdicts(db, scope, reasons=plan.capture.reasons)
    found = failures_in(evaluator.name, scope.eval_ver, *verdicts)
    return Analysed(evaluators, evaluator, run.id if run else "", found)


def failures_page(
    db: Database, plan: Plan, log: LogIndex | None, wanted: FailureFilter, it: Analysed | None
) -> dict[str, Any]:
    if it is None:
        return {"evaluator": None}
    scope = it.evaluator.scope
    stored = stored_themes(db, scope) if plan.capture.reasons else None
    themes = msgspec.json.decode(stored.themes, type=Themes) if stored else None
    kept = wanted.model_dump() | {"evaluator": it.evaluator.name, "run": it.run}
    return it._asdict() | {
        "wanted": wanted,
        "kept": kept,
        "offered": list_runs(db)[::-1][:MOST_OFFERED],
        "slices": [(each, rows_of(each, kept)) for each in it.found.slices],
        "examples": _fails(db, log, scope, it.found.examples),
        "reasons": plan.capture.reasons,
        "themes": themes,
        "theme_examples": [_fails(db, log, scope, t.examples) for t in themes.themes]
        if themes
        else [],
        "theme_times": stored and [_moment(each) for each in stored[:3]],
    }


def rows_of(it: Slice | MovedSlice, within: dict[str, Any]) -> dict[str, Any]:
    """The query of the Outcomes page that lists a slice's fails."""
    if it.kind == LENGTH or it.kind.startswith(METADATA):
        own = {"slice": it.kind, "value": it.value}
    else:
        own = dict.fromkeys(("since", "until") if it.kind == "day" else (it.kind,), it.value)
    return within | own | {"result": "fail"}


def _fails(
    db: Database, log: LogIndex | None, scope: Scope, examples: Sequence[Example]
) -> list[ShownFail]:
    """Those that the store still has."""
    texts, shown = texts_of(db, log, [it.req_id for it in examples]), []
    for example in examples:
        wanted = scope.evaluator, scope.eval_ver, example.content_hash, False
        for it in (each.outcome for each in reversed(outcomes_under(db, example.req_id))):
            if (it.evaluator, it.eval_ver, it.content_hash, it.passed) == wanted:
                shown.append(ShownFail(it, texts.get((it.req_id, it.content_hash))))
                break
    return shown


def _moment(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if 0 <= seconds < min(EVER, 1e11) else None
