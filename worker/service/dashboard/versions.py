"""The Versions page: each version of an evaluator, with its rate, its dates and what it asked."""

import re
from datetime import UTC, datetime
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from venire.config import Config
from venire.evidence.reports.evaluators import known_evaluators
from venire.evidence.reports.report import Report, ReportQuery, report_on
from venire.service.dashboard.outcomes import select_evaluator
from venire.store import Database
from venire.store.judging.versions import Description, known_descriptions
from venire.store.reporting.counts import judging_times

MOST_VERSIONS = 30


class Version(NamedTuple):
    report: Report
    judged: tuple[datetime, ...]  # first and last; empty if it has no outcome
    description: Description | None
    is_configured: bool


def version_list(db: Database, config: Config, name: str) -> dict[str, Any]:
    """The newest first."""
    configured = config.plan.evaluators
    evaluators = known_evaluators(db, configured)
    if not (evaluator := select_evaluator(evaluators, name)):
        return {"evaluator": None}
    scope, versions = evaluator.scope, []
    times = judging_times(db, scope)
    newest = sorted({scope.eval_ver, *times}, key=lambda it: times.get(it, (db.now,)), reverse=True)
    described = known_descriptions(db, configured, [scope.evaluator])
    for version in newest[:MOST_VERSIONS]:
        key = scope.evaluator, version
        at_version = next(
            it
            for it in known_evaluators(db, configured, eval_ver=version)
            if it.scope.evaluator == scope.evaluator
            and it.scope.external_metric == scope.external_metric
        )
        report = report_on(db, at_version, ReportQuery(by=()), config.settings.evals.validation)
        judged = tuple(datetime.fromtimestamp(it, UTC) for it in times.get(version, ()))
        is_configured = any((it.id, it.version) == key for it in configured)
        versions.append(Version(report, judged, described.get(key), is_configured))
    earlier = [*(it.description for it in versions[1:]), None]
    return {
        "evaluators": evaluators,
        "evaluator": evaluator,
        "versions": [
            (it, _changes(before, it.description))
            for it, before in zip(versions, earlier, strict=True)
        ],
        "left_out": len(newest) - len(versions),
    }


def _changes(before: Description | None, after: Description | None) -> list[tuple[str, str]]:
    """The later criteria in pieces, each `equal`, `delete` or `insert`."""
    if not (before and after):
        return [("equal", after.criteria)] if after else []
    old, new = (re.findall(r"\s*\S+", it.criteria) for it in (before, after))
    matcher, pieces = SequenceMatcher(None, old, new), []
    if matcher.ratio() < 0.6:  # it was written anew, and marks would only make it hard to read
        return [("equal", after.criteria)]
    for kind, a, b, c, d in matcher.get_opcodes():
        changed = [("delete", "".join(old[a:b])), ("insert", "".join(new[c:d]))]
        pieces += [("equal", "".join(new[c:d]))] if kind == "equal" else changed
    return [(kind, text) for kind, text in pieces if text]
