"""`score --precision`."""

import json

import pytest
from labelling import number
from numpy.random import default_rng
from support import JUDGE, environment, judge, rows, settings

from venire import Venire
from venire.evidence.stats.rates import wilson
from venire.evidence.stats.stopping import FIRST_LOOK, Precision
from venire.mock import MockProvider


@pytest.fixture
def scored(project):
    """Scores a log against a judge that passes four rows in five. Gives the exit status too."""
    project.configure(settings(judge(), {"id": "code-output-nonempty", "sample_rate": 1}))
    provider = MockProvider(lambda request: number(request) % 5 != 0)
    with provider.serve() as url:

        def run(log, *options):
            done = project.run("score", project.log(log), "--json", *options, url=url)
            return done.returncode, json.loads(done.stdout)["evaluators"]

        yield run


def reach(result):
    return max(abs(end - result["pass_rate"]) for end in result["interval"])


def test_it_stops_once_the_rate_is_known(project, scored, location):
    status, results = scored(rows(3000), "--precision", 0.05)
    found = results[JUDGE]
    assert status == 0
    assert 0.04 < reach(found) <= 0.05
    assert 150 < found["sampled"] == found["scored"] < 385
    assert (found["left"], found["bounds"], found["eligible"]) == (0, None, 3000)
    assert results["code-output-nonempty"]["scored"] == 3000

    report = project.run("report", "--json", "--fail-under", 0.7)
    assert report.returncode == 0
    assert json.loads(report.stdout)[JUDGE]["pass_rate"] == found["pass_rate"]
    assert json.loads(project.run("runs", "--json").stdout)[0]["state"] == "finished"
    again = scored(rows(3000), "--precision", 0.05)[1][JUDGE]
    assert (again["spent_usd"], again["pass_rate"]) == (0, found["pass_rate"])
    closer = scored(rows(3000), "--precision", 0.03)[1][JUDGE]
    assert reach(closer) <= 0.03 and closer["judged_earlier"] == found["scored"]


def test_the_short_sample_stands_for_its_whole_log_beside_another(project, scored):
    short = scored(rows(3000), "--precision", 0.05)[1][JUDGE]
    scored([row for n, row in enumerate(rows(500, 3000)) if n % 5 == 0])  # 100 fails
    pooled = json.loads(project.run("report", "--json").stdout)[JUDGE]
    assert pooled["pass_rate"] == pytest.approx(short["pass_rate"] * 3000 / 3100, abs=0.005)


def test_a_rerun_that_stops_early_keeps_its_weights(project, scored):
    for _ in range(2):
        scored(rows(1500), "--precision", 0.07)
    (chance,) = {o.inclusion_p for o in project.outcomes() if o.evaluator == JUDGE}
    assert chance < 0.3


def test_a_clear_gate_stops_sooner(scored):
    status, results = scored(rows(3000), "--precision", 0.01, "--fail-under", 0.95)
    assert status == 4
    assert results[JUDGE]["scored"] < 200


@pytest.mark.parametrize(
    ("count", "options", "said"),
    [
        (300, (0.1,), "of 300 rows were enough to reach --precision"),
        (300, (0.01, "--fail-under", 0.99), "of 300 rows were enough to settle --fail-under"),
        (100, (0.02,), "ran out short of --precision. The rate is known to within 8.9 points"),
    ],
)
def test_the_summary_says_why_it_stopped(project, count, options, said):
    project.configure(settings(judge(), {"id": "code-output-nonempty", "sample_rate": 0.5}))
    with MockProvider(lambda request: number(request) % 5 != 0).serve() as url:
        done = project.run("score", project.log(rows(count)), "--precision", *options, url=url)
    (line,) = [it for it in done.stdout.splitlines() if " --precision" in it or "enough" in it]
    assert line.startswith(JUDGE) and said in line


def test_a_short_log_is_judged_whole(scored):
    assert scored(rows(70), "--precision", 0.02)[1][JUDGE]["scored"] == 70


def test_a_cap_still_shows(scored):
    status, results = scored(rows(3000), "--precision", 0.02, "--max-usd", 0.05)
    assert status == 3 and results[JUDGE]["left"] > 0


def test_a_dry_run_gives_the_most_calls(scored):
    calls = scored(rows(3000), "--precision", 0.05, "--dry-run")[1][JUDGE]["calls"]
    assert calls == pytest.approx(385, rel=0.15)


def test_two_points_is_not_written_as_zero(project):
    project.configure()
    refused = project.run("score", project.log(rows(1)), "--precision", 0)
    assert refused.returncode == 2 and "0.02 means two points" in refused.stderr


def simulate(precision, truth, random):
    passed, n, wanted = 0, 0, FIRST_LOOK
    while True:
        passed += int(random.binomial(wanted - n, truth))
        n = wanted
        if (growth := precision.growth(passed / n, n)) is None:
            return passed, n
        wanted = int(n * growth) + 1


@pytest.mark.parametrize("truth", [0.5, 0.8, 0.9, 0.95, 0.98])
@pytest.mark.parametrize("floor", [None, 0.9])
def test_intervals_hold_the_truth(truth, floor):
    random = default_rng(1)
    runs = [simulate(Precision(0.02, floor), truth, random) for _ in range(4000)]
    held = sum(low <= truth <= high for low, high in (wilson(*run) for run in runs))
    print(truth, floor, held / 4000, sorted(n for _, n in runs)[2000])
    assert held >= 0.93 * 4000
    assert max(n for _, n in runs) < 2450


@pytest.mark.parametrize("truth", [0.899, 0.901])
def test_an_early_gate_is_seldom_wrong(truth):
    random, plain = default_rng(1), Precision(0.005)
    runs = [simulate(Precision(0.005, 0.9), truth, random) for _ in range(4000)]
    early = [passed / n for passed, n in runs if plain.growth(passed / n, n)]
    wrong = sum((rate < 0.9) != (truth < 0.9) for rate in early)
    print(truth, wrong / 4000)
    assert wrong <= 0.05 * 4000


@pytest.mark.asyncio
async def test_earlier_verdicts_beyond_the_sample_hide_no_missing_rows(project):
    provider = MockProvider(
        lambda call: "?" if number(call) % 20 == 0 < number(call) - 999 else True
    )
    await project.score(provider, rows(1000))
    with Venire(
        project.complete(),
        store=project.store,
        environ=environment(),
        transport=provider.transport(),
    ) as venire:
        summary = await venire.score(rows(2000), precision=0.02).summary()
        (listed,) = venire.runs()[1:]
    found = summary.evaluators[JUDGE]
    assert found.failed > 0 and found.sampled == found.rate_n + found.failed < 400
    assert found.bounds and summary.exit_status(fail_under=0.99) == 1
    project.configure()
    report = json.loads(project.run("report", "--json", "--run", listed.id).stdout)[JUDGE]
    assert (report["outcomes"], report["bounds"]) == (found.sampled, list(found.bounds))
    assert report["runs"][0]["not_sampled"] == 2000 - found.sampled


def test_python_takes_a_precision_even_for_a_looped_iterator(project):
    provider = MockProvider(lambda request: number(request) % 5 != 0)
    with Venire(
        project.complete(),
        store=project.store,
        environ=environment(),
        transport=provider.transport(),
    ) as venire:
        assert 70 < venire.estimate(rows(600), precision=0.1).evaluators[JUDGE].calls < 125
        outcomes = list(venire.score(iter(rows(600)), precision=0.1))
    assert 40 < len(outcomes) == len(provider.calls) < 125
