"""Rows without a verdict: each is counted, rates say what they could change, and gates heed it."""

import pytest
from outcome_rows import outcome, verdicts
from reporting import configure, keep, venire
from support import JUDGE, environment, rows

from venire.mock import Answer, MockProvider


@pytest.fixture
def provider(monkeypatch):
    provider = MockProvider()
    with provider.serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        yield provider


def answering(*answers):
    return [row | {"response": it} for row, it in zip(rows(len(answers)), answers, strict=True)]


def test_a_judge_that_gives_no_verdict_on_most_bad_answers_passes_no_gate(
    location, project, provider
):
    provider.script(False, containing="wrong!")
    provider.script(Answer(text='{"reason": "It is'), containing="awful!")
    project.configure()
    log = project.log(answering(*["fine"] * 60, *["wrong!"] * 10, *["awful!"] * 30))
    scored = venire(project, "score", log, "--json", "--fail-under", 0.8)
    reported = venire(project, "report", "--json", "--fail-under", 0.8, "--html", "page.html")
    for ran, found in (
        (scored, scored.json["evaluators"][JUDGE]),
        (reported, reported.json[JUDGE]),
    ):
        assert (ran.returncode, found["bounds"]) == (1, [0.6, 0.9])
        assert found["pass_rate"] == pytest.approx(6 / 7)
    words = "60.0% if every row without a verdict failed, 90.0% if all passed"
    assert words in venire(project, "score", log).stdout
    assert words in venire(project, "report").stdout
    assert words in (project.folder / "page.html").read_text("utf-8")


@pytest.mark.parametrize(("lost", "expected"), [(0, None), (1, None), (2, [0.9, 0.92])])
def test_bounds_begin_past_one_percent(project, lost, expected):
    ours = configure(project)
    keep(project, verdicts(90, 10 - lost, **ours) + [outcome(None, **ours) for _ in range(lost)])
    ran = venire(project, "report", "--json", "--fail-under", 0.5)
    assert (ran.json[JUDGE]["bounds"], ran.returncode) == (expected, int(lost > 1))


def test_every_rate_has_bounds_that_are_weighted_as_it_is(location, project):
    ours = configure(project) | {"model": "m"}
    judged = [
        outcome(n < 40, score=4 if n < 40 else 1, value=0.75 * (n < 40), **ours) for n in range(80)
    ]
    lost = [outcome(None, inclusion_p=0.1, **ours) for _ in range(2)]
    keep(project, judged + lost, [(it, n < 60) for n, it in enumerate(judged)])
    found = venire(project, "report", "--json").json[JUDGE]
    for figures in (found, found["by"]["model"]["m"]):
        assert figures["bounds"] == [0.4, 0.6]
        assert figures["corrected"]["bounds"] == [0.6, 0.8]
        assert figures["mean"]["bounds"] == [0.3, 0.5]


@pytest.mark.parametrize(("floor", "status"), [(0.7, 0), (0.8, 1), (0.95, 4)])
def test_abstentions_fail_a_gate_only_if_they_could_overturn_it(project, floor, status):
    ours = configure(project)
    undecided = [outcome(None, status="abstained", cause=None, **ours) for _ in range(20)]
    keep(project, verdicts(72, 8, **ours) + undecided)
    assert venire(project, "report", "--fail-under", floor).returncode == status


def test_pass_at_k_has_bounds(location, project):
    ours = configure(project)
    tries = [(True, True)] * 6 + [(False, False)] * 2 + [(True, None), (None, None)]
    keep(
        project, [outcome(it, case=f"c{n}", **ours) for n, case in enumerate(tries) for it in case]
    )
    found = venire(project, "report", "--json", "--k", 2).json[JUDGE]["tries"]
    assert (found["pass_at_k"]["bounds"], found["pass_all_k"]["bounds"]) == ([0.7, 0.8], [0.6, 0.8])
