import time

import pytest
from outcome_rows import DAY, START, outcome, verdicts
from reporting import configure, keep, venire
from statsmodels.stats.proportion import proportion_confint
from support import JUDGE, judge, rows, settings

from venire.mock import MockProvider
from venire.store.judging import rollups


@pytest.fixture(autouse=True)
def most_outcomes_are_tallied(monkeypatch):
    monkeypatch.setattr(rollups, "STEP", 16)


@pytest.fixture
def ours(project):
    return configure(project)


def report(project, *arguments):
    ran = venire(project, "report", "--json", *arguments)
    assert ran.returncode == 0, ran.stderr
    return ran.json[JUDGE]


def test_a_rate_has_its_interval_and_a_failure_is_no_score(location, project):
    ours = configure(project)
    keep(project, [*verdicts(81, 19, **ours), outcome(None, **ours)])
    found = report(project)
    assert (found["n"], found["pass_rate"], found["basis"]) == (100, 0.81, "reported")
    assert found["interval"] == pytest.approx(proportion_confint(81, 100, method="wilson"))
    assert (found["corrected"], found["mean"], found["causes"]) == (None, None, {"timeout": 1})
    assert "81.0% (72.2%-87.5%) of 100, reported" in venire(project, "report").stdout


def test_rows_count_by_the_traffic_that_they_stand_for(project, ours):
    keep(project, verdicts(90, 10, **ours) + verdicts(7, 3, inclusion_p=0.1, **ours))
    assert report(project)["pass_rate"] == 0.8


def test_the_configured_version_is_reported_even_if_another_ran_later(project, ours):
    keep(project, verdicts(9, 1, **ours) + verdicts(1, 4, **ours | {"eval_ver": "other"}))
    found = report(project)
    assert (found["pass_rate"], found["other_versions"]) == (0.9, {"other": 5})
    assert report(project, "--eval-ver", "other")["pass_rate"] == 0.2
    configure(project, judge(criteria="Is it kind?"))
    assert report(project)["pass_rate"] is None
    assert venire(project, "report", "--fail-under", 0).returncode == 1
    (project.folder / "venire.yaml").unlink()
    assert report(project, "--store", project.store)["eval_ver"] == "other"


def test_breakdowns_and_filters(location, project):
    ours = configure(project)
    keep(project, verdicts(16, 4, model="big", tags=("eu", "paid"), **ours))
    keep(project, verdicts(1, 3, ts=START + DAY + 60, tags=("eu",), **ours))
    by = report(project, "--by", "model", "--by", "tag", "--by", "day", "--by", "month")["by"]
    assert {kind: {k: it["passed"] for k, it in groups.items()} for kind, groups in by.items()} == {
        "model": {"big": 16, "": 1},
        "tag": {"eu": 17, "paid": 16},
        "day": {"2026-09-21": 16, "2026-09-22": 1},
        "month": {"2026-09": 17},
    }
    assert report(project, "--tag", "paid")["n"] == report(project, "--model", "big")["n"] == 20
    assert report(project, "--since", "2026-09-22T02:01+02:00")["n"] == 4
    assert report(project, "--until", "2026-09-22T00:01")["n"] == 20


def test_since_takes_a_duration_and_explains_anything_else(project, ours):
    keep(project, [outcome(ts=time.time() - age, **ours) for age in (60, DAY - 600, DAY + 600)])
    assert report(project, "--since", "24h")["n"] == 2
    for arguments in (["--since", "yesterday"], ["--evaluator", "nope"], ["--eval-ver", "nope"]):
        ran = venire(project, "report", *arguments)
        assert (ran.returncode, ran.stdout) == (2, "")
        assert "unexpected" not in ran.stderr


def lenient_judge(project, ours, **more):
    """It passes 70%; people pass 70 of 75 of its passes and 10 of 25 of its fails."""
    passes, fails = verdicts(1400, 0, **ours, **more), verdicts(0, 600, **ours, **more)
    labels = [(o, n < 70) for n, o in enumerate(passes[:75])]
    keep(project, passes + fails, labels + [(o, n < 10) for n, o in enumerate(fails[:25])])


def test_the_corrected_rate_is_the_headline_and_is_what_the_gate_reads(location, project):
    lenient_judge(project, configure(project))
    corrected = report(project)["corrected"]
    assert (corrected["rate"], *corrected["interval"]) == pytest.approx(
        (0.7733, 0.700, 0.838), abs=0.004
    )
    ran = venire(project, "report", "--fail-under", 0.75)
    assert (ran.returncode, "77.3%" in ran.stdout.splitlines()[1]) == (0, True)
    assert venire(project, "report", "--fail-under", 0.78).returncode == 4


def test_labels_correct_only_the_population_that_they_came_from(project, ours):
    lenient_judge(project, ours, model="old")
    keep(project, verdicts(400, 100, model="new", ts=START + DAY, **ours))
    found = report(project)
    assert (found["corrected"], "answers by new" in found["why_uncorrected"]) == (None, True)
    assert found["by"]["model"]["old"]["corrected"]["labels"] == 100
    assert report(project, "--since", "2026-09-22")["corrected"] is None
    assert report(project, "--until", "2026-09-22")["corrected"]["labels"] == 100


def test_a_model_with_more_than_its_share_of_labels_does_not_tilt_the_rate(project, ours):
    good, bad = verdicts(900, 0, model="good", **ours), verdicts(100, 0, model="bad", **ours)
    keep(project, good + bad, [(o, True) for o in good[:20]] + [(o, False) for o in bad[:80]])
    assert report(project)["corrected"]["rate"] == 0.9


def test_too_few_labels_say_how_many_are_needed(project, ours):
    judged = verdicts(30, 10, **ours)
    keep(project, judged, [(o, True) for o in judged[:12]])
    assert "need 30, have 12" in venire(project, "report").stdout


def test_the_gates(project, ours):
    keep(project, [*verdicts(9, 1, inclusion_p=0.3, **ours), outcome(None, **ours)])
    lenient = ("--max-unscored", 0.03)
    assert venire(project, "report", "--fail-under", 0.9).returncode == 1
    assert venire(project, "report", "--fail-under", 0.9, *lenient).returncode == 0
    assert venire(project, "report", "--fail-under", 0.91, *lenient).returncode == 4
    assert venire(project, "report", "--fail-under", 0.91, "--max-unscored", 0.02).returncode == 1
    assert venire(project, "report", "--fail-under", 0, "--since", "1h").returncode == 1


def test_a_thinned_refusal_stands_for_the_traffic_that_it_was_drawn_from(project, ours):
    refusal = outcome(None, status="refused", cause="budget", inclusion_p=0.001, **ours)
    keep(project, [*verdicts(250, 0, **ours), refusal])
    done = venire(project, "report", "--max-unscored", 0.01)
    assert done.returncode == 1
    assert "80.00% of rows met an error" in done.stderr


def test_tries_give_pass_k_and_do_not_count_as_independent_rows(location, project):
    ours = configure(project)
    keep(project, [o for n in range(20) for o in verdicts(7, 3, case=f"c{n}", **ours)])
    keep(project, verdicts(2, 0, case="c0", model="another", **ours))
    tries = report(project, "--k", 3)["tries"]
    rates = tries["pass_at_k"]["rate"], tries["pass_all_k"]["rate"]
    assert rates == pytest.approx((0.99167, 0.29167), abs=1e-5)
    assert (tries["cases"], tries["left_out"]) == (20, 1)
    assert "need 5, have 0" in venire(project, "report", "--k", 11).stdout
    copies = [outcome(n < 15, case=f"c{n}", model="m", **ours) for n in range(20) for _ in range(9)]
    keep(project, copies)
    expected = proportion_confint(15, 20, method="wilson")
    assert report(project, "--model", "m")["interval"] == pytest.approx(expected)


def test_a_rubric_has_a_mean(project, ours):
    scores = [5] * 10 + [4] * 20 + [1] * 10
    keep(project, [outcome(s >= 4, score=s, value=(s - 1) / 4, **ours) for s in scores])
    mean = report(project)["mean"]
    assert (mean["n"], mean["score"], mean["value"]) == (40, 3.5, 0.625)
    assert mean["interval"] == pytest.approx((0.505, 0.731), abs=0.01)


def test_pairs_have_win_and_flip_rates(project, ours):
    won = [outcome(w == "a", winner=w, **ours) for w in ["a"] * 5 + ["b"] * 2 + ["tie"]]
    flipped = {"status": "abstained", "cause": "flipped", "flags": ("flipped",)}
    keep(project, won + [outcome(None, **flipped, **ours) for _ in range(2)])
    rates = {name: it["rate"] for name, it in report(project)["pairs"].items()}
    assert rates == {"a": 0.5, "b": 0.2, "tie": 0.1, "flipped": 0.2}
    assert "a wins      50.0%" in venire(project, "report").stdout


def test_outside_producers_are_reported_by_metric_and_never_join_our_judge(project, ours):
    theirs = {"source": "ragas", "evaluator": "ragas"}
    values = [outcome(None, status="scored", cause=None, value=0.4, metric="recall", **theirs)]
    keep(project, verdicts(3, 1, metric="safe", **theirs) + values + verdicts(1, 1, **ours))
    keep(project, verdicts(20, 0, source="sdk", **ours))
    keep(project, [outcome(None, status="scored", cause=None, score=7, metric="stars", **theirs)])
    ran = venire(project, "report", "--json", "--fail-under", 0.5)
    assert (ran.returncode, {name: it["pass_rate"] for name, it in ran.json.items()}) == (
        0,
        {JUDGE: 0.5, f"{JUDGE}/{JUDGE}": 1, "ragas/safe": 0.75}
        | {"ragas/recall": None, "ragas/stars": None},
    )
    assert ran.json["ragas/recall"]["mean"]["value"] == 0.4


def test_a_rate_is_measured_only_if_all_of_its_verdicts_are(project, ours):
    keep(project, verdicts(5, 0, basis="measured", model="m", **ours) + verdicts(1, 0, **ours))
    found = report(project)
    assert (found["basis"], found["by"]["model"]["m"]["basis"]) == ("reported", "measured")


def test_names_cannot_drive_the_terminal(project, ours):
    keep(project, [outcome(model="\x1b[2J[bold]x", tags=("\x07",), **ours)])
    out = venire(project, "report", "--by", "model", "--by", "tag").stdout
    assert ("\x1b" in out, "\x07" in out, "[bold]x" in out) == (False, False, True)


@pytest.mark.asyncio
async def test_a_sample_that_is_widened_later_counts_each_row_once(location, project):
    configure(project)
    provider = MockProvider()
    provider.script(lambda request: "0>" not in request.text)
    await project.score(provider, rows(200), settings(judge(rate=0.1)))
    summary = await project.score(provider, rows(200))
    assert summary.evaluators[JUDGE].pass_rate == report(project)["pass_rate"] == 0.9
    await project.score(provider, rows(200), settings(judge(rate=0.5)))
    assert {o.inclusion_p for o in project.outcomes() + project.last_outcomes} == {0.5}


@pytest.mark.asyncio
async def test_a_file_that_a_cap_cut_short_still_stands_for_all_its_rows(project, ours):
    provider = MockProvider()
    await project.score(provider, rows(300))
    provider.script(False)
    await project.score(provider, rows(300, start=300), run_cap=40_000_000)
    found = report(project)
    assert found["passed"] / found["n"] > 0.7
    assert found["pass_rate"] == pytest.approx(0.5, abs=0.06)
    await project.score(provider, rows(300, start=300))
    assert report(project)["pass_rate"] == 0.5
