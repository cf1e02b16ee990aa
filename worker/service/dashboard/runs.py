"""The list of runs, and the page of one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from venire.config import Config
from venire.evidence.reports.evaluators import evaluators_of_run
from venire.evidence.reports.figures import Figures
from venire.evidence.reports.report import Report, ReportQuery, report_on, uncorrected_figures
from venire.pipeline.scoring.listing import listed_runs
from venire.plan import Plan
from venire.service.dashboard.outcomes import MOST_OFFERED
from venire.service.http.problems import HttpProblem
from venire.store import Database
from venire.store.judging.runs import find_run

RUNS_ON_A_PAGE = 20


def run_list(db: Database, config: Config, name: str, start: int) -> dict[str, Any]:
    """Newest first, each with the judge's own rate under one evaluator."""
    runs = listed_runs(db)[::-1]
    names = judges_first(config.plan, [it for run in runs for it in run.evaluators])
    name, shown = _chosen(names, name), runs[start : start + RUNS_ON_A_PAGE]
    return {
        "listed": [
            (it, _figures(db, config.plan, it.id, name) if name in it.evaluators else None)
            for it in shown
        ],
        "offered": list({it.id: it for it in (*runs[:MOST_OFFERED], *shown)}.values()),
        "names": names,
        "name": name,
        "paging": Paging(start, RUNS_ON_A_PAGE, len(runs)),
    }


def one_run(db: Database, config: Config, name: str) -> dict[str, Any]:
    wanted = find_run(db, name).id
    runs = listed_runs(db)
    place = [it.id for it in runs].index(wanted)
    reports = _reports(db, config, wanted)
    earlier = [it for it in runs[:place] if it.evaluators.keys() & reports.keys()]
    names = sorted(
        judges_first(config.plan, list(reports)), key=lambda it: not reports[it].outcomes
    )
    return {
        "run": runs[place],
        "earlier": earlier[::-1][:MOST_OFFERED],
        "reports": {it: reports[it] for it in names},
    }


def _figures(db: Database, plan: Plan, run: str, name: str) -> Figures:
    (evaluator,) = evaluators_of_run(find_run(db, run), plan.evaluators, name)
    return uncorrected_figures(db, evaluator.scope)


def _reports(db: Database, config: Config, run: str) -> dict[str, Report]:
    """As `report --run` gives them."""
    evaluators = evaluators_of_run(find_run(db, run), config.plan.evaluators)
    query, validation = ReportQuery(by=()), config.settings.evals.validation
    return {it.name: report_on(db, it, query, validation) for it in evaluators}


class Paging(NamedTuple):
    start: int
    size: int
    total: int


def judges_first(plan: Plan, names: Sequence[str]) -> list[str]:
    """Each once: the configured judges in their order, then the checks, then any others."""
    configured = sorted(plan.evaluators, key=lambda it: not it.judge.seats)
    return list(dict.fromkeys([*(it.id for it in configured if it.id in names), *names]))


def _chosen(names: Sequence[str], name: str) -> str:
    if name and name not in names:
        raise HttpProblem(404, "not_found", "No run has this evaluator.")
    return name or next(iter(names), "")
