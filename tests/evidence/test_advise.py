import io
import json
import shlex
from itertools import product
from typing import get_args

import pytest
import yaml
from reporting import venire
from support import environment, seat

from venire.cli import main
from venire.evidence.advice import Attempts, Graders, Oracle, Situation, Systems, advise
from venire.mock import MockProvider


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
        ("one", "all", "pass^k", "venire report --k 3"),
        ("one", "any", "pass@k", "venire report --k 3"),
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
    assert out.endswith("venire report --k 3\n")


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


def graded(number, passes, oracle):
    """A row that every kind of evaluator can grade, and grades alike."""
    answer = "Paris" if passes else "Lyon"
    references = {
        "tool-calls": [{"name": "go", "arguments": {"to": "Paris"}}],
        "final-state": {"to": "Paris"},
    }
    return {
        "id": f"r{number}",
        "case": f"c{number // 3}",
        "prompt": f"Capital {number}?",
        "response": answer,
        "reference": references.get(oracle, "Paris"),
        "tool_calls": [{"name": "go", "arguments": {"to": answer}}],
        "state": {"to": answer},
        "label": passes,
    }


@pytest.mark.parametrize(
    ("answers", "figure"),
    [
        ("reference none one single", "75.0%"),
        ("acceptable-set none one any", "pass@3      100.0%"),
        ("tool-calls none one all", "pass^3      25.0%"),
        ("final-state none paired single", "-25.0 points"),
        ("rubric sample independent single", "-25.0 points"),
        ("rubric all one single", "75.0%"),
        ("behavior expert paired single", "-25.0 points"),
    ],
)
def test_the_advice_can_be_followed_to_the_figure(answers, figure, project, capsys, monkeypatch):
    def venire(arguments):
        with pytest.raises(SystemExit):
            main(arguments)
        return capsys.readouterr().out

    oracle, *_ = words = answers.split()
    for name, fails in (("log.jsonl", 4), ("A.jsonl", 4), ("B.jsonl", 2)):
        project.log([graded(number, number % fails > 0, oracle) for number in range(24)], name)
    options = zip(("--oracle", "--graders", "--systems", "--attempts"), words, strict=True)
    printed = venire(["advise", *(word for pair in options for word in pair)])
    lines = {line[:12].strip(" :"): line[12:] for line in printed.splitlines()}
    config = yaml.safe_load(lines["Configure"])
    config["evals"]["evaluators"][0].get("judge", {}).update(seat())  # aimed at the mock
    project.configure(config)
    provider = MockProvider()
    provider.script(False, containing="Lyon")
    monkeypatch.chdir(project.folder)
    with provider.serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        for command in filter(None, (lines.get("First"), lines["Command"])):
            out = venire(shlex.split(command)[1:])
    assert figure in out


def test_the_recipe_for_peoples_grades_reads_labels_as_label_does(project):
    entry = venire(project, "advise", "--oracle", "rubric", "--graders", "all", "--json").json[
        "entry"
    ]
    project.configure({"evals": {"evaluators": [entry]}})
    labels = [1.0, "1.0", "1,00", " Y", "PASSED", True, 0, "0.0", "No", False, "unsure", 0.5]
    log = project.log([{"id": n, "prompt": "?", "label": it} for n, it in enumerate(labels)])
    ran = venire(project, "score", log, "--map", "response=label", "--json")
    found = ran.json["evaluators"]["human-grade"]
    assert (ran.returncode, found["passed"], found["scored"], found["failed"]) == (1, 6, 10, 2)
