import io
import json
from itertools import product
from typing import get_args

import pytest

from venire.cli import main
from venire.evidence.navigator import Attempts, Graders, Oracle, Situation, Systems, advise


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*arguments, typed=None):
        monkeypatch.setattr("sys.stdin", io.StringIO() if typed is None else Terminal(typed))
        with pytest.raises(SystemExit) as stop:
            main(["advise", *arguments])
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("oracle", "graders", "evaluator"),
    [
        ("reference", "expert", "exact-or-programmatic"),
        ("acceptable-set", "none", "exact-or-programmatic"),
        ("rubric", "none", "llm-judge"),
        ("rubric", "sample", "llm-judge"),
        ("rubric", "all", "rubric-human"),
        ("rubric", "expert", "human-expert"),
        ("tool-calls", "none", "trajectory-or-state-check"),
        ("final-state", "all", "trajectory-or-state-check"),
        ("behavior", "expert", "human-expert"),
        ("behavior", "none", None),
    ],
)
def test_the_oracle_and_graders_pick_the_evaluator(oracle, graders, evaluator):
    assert advise(Situation(oracle, graders, "one", "single")).evaluator == evaluator


@pytest.mark.parametrize(
    ("systems", "attempts", "metric", "command"),
    [
        ("paired", "all", "paired difference", "venire compare A.jsonl B.jsonl"),
        ("independent", "single", "two-proportion", "venire compare A.jsonl B.jsonl"),
        ("one", "all", "pass^k", "venire report --k K"),
        ("one", "any", "pass@k", "venire report --k K"),
        ("one", "single", "pass rate", "venire report"),
    ],
)
def test_systems_and_attempts_pick_the_metric(systems, attempts, metric, command):
    advice = advise(Situation("rubric", "none", systems, attempts))
    assert metric in advice.metric
    assert advice.command == command


def test_every_situation_sorts_all_six_evaluators_and_picks_none_that_is_ruled_out():
    for answers in product(*map(get_args, (Oracle, Graders, Systems, Attempts))):
        advice = advise(Situation(*answers))
        allowed = advice.admissible + advice.conditional
        assert len(allowed) + len(advice.inadmissible) == 6
        assert advice.evaluator in (allowed or [None])
        assert "pairwise-preference" not in allowed


def test_json_traces_every_rule(run):
    status, out, _ = run("--oracle", "rubric", "--attempts", "all", "--json")
    advice = json.loads(out)
    trace = {step["rule"]: (step["result"], step["stopped_at"]) for step in advice["trace"]}
    assert (status, len(trace), advice["conditional"]) == (0, 14, ["llm-judge"])
    assert trace["E4"] == ("stopped", "graders is sample")
    assert (trace["M3"], trace["M5"]) == (("fired", None), ("beaten", None))


def test_run_bare_it_asks_and_ends_in_the_command(run):
    status, out, err = run(typed="what?\n Rubric\nall\n\nany\n")
    assert (status, err.count("?")) == (0, 4)
    assert "Evaluator:  rubric-human" in out
    assert out.endswith("venire report --k K\n")


def test_questions_stay_out_of_the_json(run):
    assert json.loads(run("--json", typed="behavior\n\n\n\n")[1])["evaluator"] is None


def test_without_a_terminal_it_names_the_options(run):
    status, out, err = run()
    assert (status, out) == (2, "")
    assert "--oracle" in err


def test_an_unknown_answer_lists_the_known_ones(run):
    status, _, err = run("--oracle", "vibes")
    assert status == 2
    assert "acceptable-set" in err
