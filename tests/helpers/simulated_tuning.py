"""The real `tune` in virtual time, with trials that are interrupted or crash."""

import os
from functools import partial
from unittest.mock import patch

import yaml
from simulation import OVERBILLED, World, is_good
from support import settings

from venire.budget import to_nanos
from venire.sources import Reader
from venire.store.evidence.labels import Label, save_labels
from venire.tuning.candidates import Candidates
from venire.tuning.trials import Trials
from venire.tuning.tuning import Tuner

ROWS = 90
USD_A_CALL = {0: 0.0026, 1: 0.00045}  # by the price of input
CHANGES = ("cascades", "panels", "examples", "reasons", "thresholds", "criteria")


class TuningWorld(World):
    """It tunes `first`. `second`, if it is there, is a further candidate with its own cap."""

    def __init__(self, seed, folder):
        super().__init__(seed, folder)
        chance = self.chance
        self.methods = {"first": "pointwise-bool", "second": chance.choice(("samples", "panel"))}
        if chance.random() < 0.5:
            del self.methods["second"]
        self.units["second"] = "call"
        # One of the three limits binds, soon after the current judge has been asked about each row.
        self.caps, self.total_cap, self.most_usd = dict.fromkeys(self.methods, 100), 100, None
        limit = round(ROWS * USD_A_CALL[self.input_price] * chance.uniform(1.1, 1.3), 4)
        if seed % 3 == 0:
            self.most_usd = limit
        elif seed % 3 == 1:
            self.total_cap = limit
        else:
            self.caps = dict.fromkeys(self.methods, limit / len(self.methods))
        self.faults = [it for it in self.faults if it is not OVERBILLED] or [None]
        self.fault_rate = min(self.fault_rate, 0.05)
        self.rows = [self.row(n, n * 4) for n in range(ROWS)]
        self.skipped = ["checks", *chance.sample(CHANGES, 2)]
        labels = [
            Label(it["id"], "first", passed=is_good(self.number_of(it["id"]))) for it in self.rows
        ]
        with self.store() as store, store.writing() as db:
            save_labels(db, labels)
        self.enter_context(patch.dict(os.environ, self.environ))

    def calm_down(self):
        super().calm_down()
        self.most_usd = None

    def tune(self, *endings):
        whole, own, others = self.settings(), self.folder / "own.yaml", self.folder / "others.yaml"
        given = whole["evals"]["evaluators"][1:]
        del whole["evals"]["evaluators"][1:]
        own.write_text(yaml.safe_dump(whole))
        others.write_text(yaml.safe_dump(settings(*given)))
        candidates = Candidates(own, self.folder / "venire.db", "first")
        options = self.options(run_cap=self.most_usd and to_nanos(self.most_usd), retry_failed=True)
        with self.store() as store:
            trials = Trials(candidates, options, partial(self._trial, endings))
            given = candidates.read(others) if given else []
            tuner = Tuner(candidates, given, trials, store, self.skipped)
            records = tuner.labelled(Reader().read(self.rows, "log"), print)
            return tuner.tune(records, print, best=False)[0]

    def _trial(self, endings, plan, options, items, export, *, run):
        ending = self.chance.choice(("finish", *endings))
        return self.run(self.score(ending, plan, options, items, export=export, run=run))
