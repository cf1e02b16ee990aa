"""Each command's figures and failed rows, by evaluator."""

from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from venire.cli.ci.quoting import MOST_QUOTES, Failed
from venire.cli.output import counted, shown_rate
from venire.cli.printing.comparison import shown_points, without_verdict
from venire.evidence.gate import Floors, floor_of
from venire.evidence.reports.compared_runs import regressed_rows
from venire.evidence.reports.comparison import Difference
from venire.evidence.reports.report import Reports
from venire.evidence.stats.estimates import Interval
from venire.model_names import names_of
from venire.pipeline.scoring.comparing import Compared
from venire.pipeline.scoring.summary import Summary
from venire.store import Database
from venire.store.db.text import tags_from
from venire.store.judging.runs import find_run
from venire.store.reporting.counts import Scope
from venire.store.reporting.covered_runs import compared_rows
from venire.store.reporting.verdict_rows import verdict_rows


class Draft(NamedTuple):
    """A section whose rows are still to be quoted."""

    figures: dict[str, str]
    total: int
    rows: list[Failed]


def of_summary(db: Database, summary: Summary) -> dict[str, Draft]:
    samples, drafts = find_run(db, summary.run.id).samples, {}
    for name, it in summary.evaluators.items():
        fails = [row for row in compared_rows(db, samples[name]) if row.passed == 0]
        rate = _rate(it.pass_rate, it.interval, it.basis)
        floor = floor_of(summary.fail_under, name)
        causes = it.causes | {"abstained": it.abstained, "not reached": it.left}
        figures = _figures(rate, floor, it.passed, len(fails), counted(causes, "0"))
        rows = [Failed(row.seq, (row.req_id, row.content_hash)) for row in fails[:MOST_QUOTES]]
        drafts[name] = Draft(figures, len(fails), rows)
    return drafts


def of_reports(
    db: Database, scopes: Mapping[str, Scope], reports: Reports, floors: Floors
) -> dict[str, Draft]:
    drafts = {}
    for name, it in reports.items():
        scope, head = scopes[name], it.headline
        fails = (
            Failed(row.seq, (row.req_id, row.content_hash))
            for row in verdict_rows(db, scope)
            if not row.passed
            and scope.model in (None, *names_of(row.model or ""))
            and scope.tag in (None, *tags_from(row.tags))
        )
        basis = "corrected" if it.corrected else it.basis
        rate = _rate(head.rate, head.interval, basis) if head else "-"
        unscored = it.outcomes - it.scored + it.not_covered
        unscored += sum(run.not_reached for run in it.runs)
        figures = _figures(
            rate, floor_of(floors, name), it.passed, it.n - it.passed, f"{unscored:,}"
        )
        drafts[name] = Draft(figures, it.n - it.passed, list(islice(fails, MOST_QUOTES)))
    return drafts


def of_comparison(db: Database, compared: Compared) -> dict[str, Draft]:
    drafts = {}
    for name, it in compared.comparison.evaluators.items() if compared.comparison else ():
        a, b = compared.runs
        pairs = regressed_rows(db, a, b, name, compared.keyed_on) if it.worse else []
        rows = [
            Failed(new.seq, (new.req_id, new.content_hash), (old.req_id, old.content_hash))
            for old, new in pairs[:MOST_QUOTES]
        ]
        figures = {
            "A (95% CI)": shown_rate(it.a.pass_rate, it.a.interval),
            "B (95% CI)": shown_rate(it.b.pass_rate, it.b.interval),
            "B minus A": _change(it),
            "better": "-" if it.better is None else f"{it.better:,}",
            "worse": "-" if it.worse is None else f"{it.worse:,}",
            "no verdict in A": without_verdict(it.a),
            "no verdict in B": without_verdict(it.b),
        }
        drafts[name] = Draft(figures, len(pairs), rows)
    return drafts


def _figures(
    rate: str, floor: float | None, passed: int, failed: int, unscored: str
) -> dict[str, str]:
    return {
        "pass rate (95% CI)": rate,
        "floor": "-" if floor is None else f"{100 * floor:g}%",
        "pass": f"{passed:,}",
        "fail": f"{failed:,}",
        "no verdict": unscored,
    }


def _rate(rate: float | None, interval: Interval | None, basis: str) -> str:
    return "-" if rate is None else f"{shown_rate(rate, interval)} {basis}"


def _change(it: Difference) -> str:
    if it.difference is None or it.interval is None:
        return "-"
    return f"{shown_points(it.difference, it.interval)} {it.basis}"
