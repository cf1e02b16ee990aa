"""Runs the commands that read evidence, in this process, on scripted outcomes."""

import io
import json
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess

import pytest
from support import JUDGE, settings

from venire.cli import main
from venire.store import Store
from venire.store.evidence.labels import Label, save_labels
from venire.store.judging.saving import save_outcomes


class Ran(CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


def venire(project, *arguments):
    with (
        chdir(project.folder),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
        pytest.raises(SystemExit) as stop,
    ):
        main(list(map(str, arguments)))
    return Ran(arguments, stop.value.code, out.getvalue(), err.getvalue())


def configure(project, *evaluators, **evals):
    """Returns the fields that make a scripted outcome the configured judge's."""
    config = settings(*evaluators, **evals)
    project.configure(config)
    version = project.plan(config).evaluators[0].version
    return {"evaluator": JUDGE, "metric": JUDGE, "eval_ver": version}


def keep(project, outcomes=(), labels=()):
    """`labels` are pairs of an outcome and whether a person passed it."""
    with Store(project.store) as store, store.writing() as db:
        save_outcomes(db, list(outcomes))
        save_labels(db, [Label(o.req_id, o.metric, passed=passed) for o, passed in labels])
