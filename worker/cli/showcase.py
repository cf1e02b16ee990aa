"""Fills the store of `demo --view`, through the same code as `score` and `failures --themes`."""

from dataclasses import replace
from pathlib import Path

import yaml

from venire import demo
from venire.cli.running import score_items
from venire.cli.themes import ThemeFinder
from venire.config import Config, load_config
from venire.demo import showcase
from venire.evidence.reports.evaluators import known_evaluators
from venire.evidence.reports.failures import read_verdicts
from venire.mock import MockProvider
from venire.pipeline import Options
from venire.store import Store


def stage(folder: Path, store: Path) -> Config:
    path = folder / "venire.yaml"
    path.write_text(yaml.safe_dump(showcase.settings(), sort_keys=False), "utf-8")
    config = load_config(path, store=store)
    runs = showcase.runs(config)
    transport = MockProvider(showcase.Judges(runs)).transport()
    options = Options(transport=transport, environ=demo.ENVIRONMENT)
    for run in runs:
        records = [it.record for it in run.rows]
        score_items(run.plan, replace(options, clock=run.clock), records, run=run.options)
    with Store(store) as opened, opened.writing() as db:
        showcase.save_scripted_labels(db, config.plan, runs)
        (judge,) = known_evaluators(db, config.plan.evaluators, showcase.JUDGE)
        _, fails, _ = read_verdicts(db, judge.scope, reasons=True)
    ThemeFinder(path, store, judge.scope, options, fails, None, None).find()
    return config
