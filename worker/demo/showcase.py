"""What `demo --view` shows: three weeks of runs, the judges' script, and scripted labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import yaml

from venire.config import Config, parse_config
from venire.core import Clock
from venire.demo import CONFIG, shop
from venire.demo.shop import FAULTS, Scripted
from venire.demo.verdicts import RowFinder, verdict_on
from venire.evidence.judge_version import JudgeVersion
from venire.mock import Answer, Request
from venire.mock.script import Scripted as Reply
from venire.pipeline.scoring.recording import RunOptions
from venire.plan import Plan
from venire.store import Database
from venire.store.evidence.labels import Label, save_labels

JUDGE = "demo-panel"  # of the plain demo too
LABELLER = "scripted"

_CRITERIA = ("on-topic", "accurate", "polite")
_LENIENT = "If in doubt, pass a reply that is friendly."  # only in the judge's first version
_SEAT_ERRS = 0.1  # how often one seat of the panel votes the wrong way


@dataclass
class EarlierClock(Clock):
    seconds_ago: float

    def time(self) -> float:
        return super().time() - self.seconds_ago


class Run(NamedTuple):
    plan: Plan
    rows: Sequence[Scripted]
    options: RunOptions
    clock: Clock


def settings() -> dict[str, Any]:
    """The plain demo's configuration, with more evaluators after its judge."""
    check, judge = yaml.safe_load(CONFIG.read_bytes())["evals"]["evaluators"]
    more: dict[str, Any] = yaml.safe_load(CONFIG.with_name("showcase.yaml").read_bytes())
    more["evals"]["evaluators"] = [judge, *more["evals"]["evaluators"], check]
    return more


def runs(config: Config) -> list[Run]:
    """Oldest first. The first week has an earlier version of the judge."""
    now, plan, earlier = datetime.now(UTC), config.plan, settings()
    first = earlier["evals"]["evaluators"][0]
    first["metric"] = plan.evaluators[0].metric
    first["judge"]["criteria"] = f"{JudgeVersion.of(plan.evaluators[0]).criteria} {_LENIENT}"
    del first["use"]
    old = replace(plan, evaluators=parse_config(earlier, base_dir=Path()).plan.evaluators)

    def ago(days: float) -> datetime:
        return now - timedelta(days)

    def run(
        name: str, given: Iterable[Scripted], days: float, of: Plan = plan, trial: bool = False
    ) -> Run:
        rows = list(given)
        units = {it.record.unit for it in rows}
        own = replace(of, evaluators=tuple(it for it in of.evaluators if it.unit in units))
        options = RunOptions(name=name, source="scripted traffic", trial=trial)
        return Run(own, rows, options, EarlierClock(days * 86_400))

    return [
        run("week-1", shop.answers(ago(21), 7, 1000), 14, old),
        run("week-2", shop.answers(ago(14), 7, 2000), 7),
        run("agent", shop.agent_runs(ago(14), 14), 0),
        run("week-3", shop.answers(ago(7), 7, 3000), 0),
        run("suite-before", shop.suite(now, is_broken=False), 0, trial=True),
        run("suite-after", shop.suite(now, is_broken=True), 0, trial=True),
    ]


class Judges:
    """Answers for every scripted judge, by the order's number in what it is sent."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._rows = RowFinder(row for run in reversed(runs) for row in reversed(run.rows))

    def __call__(self, request: Request) -> Reply | None:
        asked = (request.schema or {}).get("properties", {})
        if "mode_1" in asked:
            themes = ({"name": it.theme, "description": it.description} for it in FAULTS)
            return {f"mode_{n}": it for n, it in enumerate(themes, 1)}
        if FAULTS[0].theme in request.instructions:
            fits = (it for it in FAULTS if it.reason.partition("{")[0] in request.text)
            return Answer(next((it.theme for it in fits), "other"))
        row = self._rows.find(request)
        return row and self._verdict(row, request, asked)

    def _verdict(self, row: Scripted, request: Request, asked: dict[str, Any]) -> Reply:
        if row.record.steps:
            return {"reason": row.reason, "step": row.step, "pass": not row.fault}
        if "category" in asked:
            return Answer(row.topic, f"The customer asks about {row.topic}.")
        if _CRITERIA[0] in asked:
            broken = row.fault and row.fault.criterion
            fine, fails = {"reason": "", "pass": True}, {"reason": row.reason, "pass": False}
            return {name: fails if name == broken else fine for name in _CRITERIA}
        errs = Random(f"{row.order} {request.model}").random() <= _SEAT_ERRS
        return verdict_on(row, is_lenient=_LENIENT in request.instructions, errs=errs)


def save_scripted_labels(db: Database, plan: Plan, runs: Sequence[Run]) -> None:
    """For a third of the answers that the judge's latest version graded. The rest are left."""
    judge = plan.evaluators[0]
    graded = (run for run in runs if judge in run.plan.evaluators and not run.options.trial)
    rows = [row for run in graded for row in run.rows][::3]
    labels = [Label(it.record.id, judge.metric, LABELLER, passed=not it.fault) for it in rows]
    save_labels(db, labels)
