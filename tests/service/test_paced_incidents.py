"""An incident that arrives while pacing thins the sample must show in every figure."""

import asyncio
import random
from dataclasses import replace
from statistics import median
from unittest.mock import ANY

import pytest
from outcome_rows import outcome
from reporting import venire
from serving import in_process
from support import JUDGE, judge, rows, settings

from venire.budget.ledger import DAY
from venire.budget.pacing import BURST_SECONDS, Outlook, Pacer
from venire.config.schema.settings import Drift
from venire.evidence.reports.drift import PSI, scan_drift
from venire.evidence.reports.figures import figures_in, figures_of
from venire.evidence.stats.rates import wilson
from venire.judges import Record
from venire.mock import Answer, Failure, MockProvider
from venire.pipeline.selection import draw
from venire.service.sinks.alerts import observe_pass_rates
from venire.store.judging import paced, rollups
from venire.store.judging.saving import save_outcomes
from venire.store.judging.stream import Offered, StreamCounts
from venire.store.reporting.counts import Scope, count_outcomes
from venire.transports import Usage

MIDNIGHT = 20_000 * DAY
HOUR = 3600


def grade(request):
    return Answer("Rude" not in request.text, usage=Usage(500, 100))


def report(project, *arguments):
    return venire(project, "report", "--json", *arguments).json[JUDGE]


def pace(daemon, rate):
    """Hold the rate, as a forecast that asks for less than `pacing.min_rate` does."""
    queue = daemon.service.queues[JUDGE]
    queue.offer = lambda *_: rate


def incident(count, taken, rate):
    """Bad answers, of which `taken` are in the sample at this rate."""
    drawn = [(draw(Record(row["id"])) < rate, row) for row in rows(20 * count, 10_000)]
    some = [row for is_in, row in drawn if is_in][:taken]
    some += [row for is_in, row in drawn if not is_in][: count - taken]
    return [row | {"response": "Rude", "model": "openai/new", "tags": ["eu"]} for row in some]


@pytest.mark.asyncio
async def test_200_bad_answers_after_pacing_starts(project, location, tmp_path):
    provider = MockProvider(grade)
    alerts = {"external": "allow", "endpoint_env": "HOOK", "pass_rate": [{"below": 0.8}]}
    config = settings(judge(), alerts=alerts)
    project.configure(config)
    env = {"HOOK": "http://127.0.0.1:9"}
    async with (
        in_process(project, config, provider, env=env) as one,
        in_process(project, config, provider, env=env) as two,
    ):
        await one.post(rows(150))
        await one.drained()
        for daemon in (one, two):
            pace(daemon, 0.001)
        bad = incident(200, 0, 0.001)
        await one.post(bad[:100])
        await two.post(bad[100:])
        found = report(project, "--by", "model", "--by", "tag", "--by", "hour")  # while they run
        observed = await one.service.reader.read(observe_pass_rates, one.service.config)
    truth = 150 / 350
    assert (found["pass_rate"], found["not_covered"]) == (1, 200)
    assert found["bounds"] == pytest.approx([truth, 1])
    assert found["interval"][0] < truth
    for kind, name in ("model", "openai/new"), ("tag", "eu"):
        group = found["by"][kind][name]
        assert (group["pass_rate"], group["not_covered"]) == (None, 200)
    assert sum(it["not_covered"] for it in found["by"]["hour"].values()) == 200
    assert report(project, "--model", "new")["not_covered"] == 200
    assert report(project, "--tag", "us")["not_covered"] == 0
    gated = venire(project, "report", "--fail-under", 0.8)
    assert gated.returncode == 1 and "not covered 200 requests" in gated.stdout
    venire(project, "report", "--html", tmp_path / "report.html")
    assert "not covered, by pacing <span>200</span>" in (tmp_path / "report.html").read_text()
    assert [it.alert.kind for it in observed if it.alert] == ["not_covered"]


@pytest.mark.asyncio
@pytest.mark.parametrize("rolled_up", [False, True])
async def test_a_verdict_stands_for_the_requests_that_came(project, store, rolled_up):
    project.configure()
    async with in_process(project, provider=MockProvider(grade)) as daemon:
        await daemon.post(rows(100))
        pace(daemon, 0.001)
        await daemon.post(incident(200, 1, 0.001))
        await daemon.drained()
    if rolled_up:
        with store.writing() as db:
            rollups.roll_up(db)
    for arguments in (), ("--since", "10m"):
        found = report(project, *arguments)
        assert (found["n"], found["not_covered"], found["bounds"]) == (101, 0, None)
        assert found["pass_rate"] == pytest.approx(1 / 3)  # not 100 / 1,100
        assert found["interval"][1] > 0.9  # one verdict tells little of 200 requests


POLITE = {"id": JUDGE, "use": "code-regex", "params": {"pattern": "Rude", "must_match": False}}


def figures(project):
    found = report(project)
    return found["n"], pytest.approx(found["pass_rate"]), found["not_covered"]


@pytest.mark.asyncio
async def test_a_request_that_is_sent_again_counts_once(project, location):
    project.configure(config := settings(POLITE | {"sample_rate": 1}))
    good, bad = rows(100), incident(200, 0, 0.01)
    drawn = sum(draw(Record(row["id"])) < 0.2 for row in bad)
    async with in_process(project, config) as daemon:
        for rate, sent, right in [
            (1, good, (100, 1, 0)),
            (0.001, bad + bad[:50], (100, 1, 200)),
            (0.001, good + bad, (100, 1, 200)),
            (0.01, bad[:70], (100, 1, 200)),
            (0.2, bad, (100 + drawn, 1 / 3, 0)),
            (0.001, bad, (100 + drawn, 1 / 3, 0)),
            (1, bad[:120], (ANY, 1 / 3, 0)),
            (1, bad, (300, 1 / 3, 0)),
        ]:
            pace(daemon, rate)
            await daemon.post(sent)
            await daemon.drained()
            assert figures(project) == right
    assert report(project)["interval"] == pytest.approx(wilson(100, 300))


def post_paced(project, config, sent, rate=0.001):
    async def post():
        async with in_process(project, config, MockProvider(grade)) as daemon:
            pace(daemon, rate)
            await daemon.post(sent)
            await daemon.drained()

    project.configure(config)
    asyncio.run(post())


@pytest.mark.parametrize("rate", [1, 0.5])
def test_scoring_the_log_covers_what_pacing_left_out(project, location, rate):
    config, bad = settings(POLITE | {"sample_rate": rate}), incident(200, 0, 0.001)
    first, rest = (sum(draw(Record(it["id"])) < rate for it in x) for x in (bad[:80], bad[80:]))
    post_paced(project, config, bad)
    for log, options, left in (bad, ["--trial"], first + rest), (bad[:80], [], rest):
        assert venire(project, "score", project.log(log), *options).returncode == 0
        assert report(project)["not_covered"] == left / rate
    venire(project, "score", project.log(bad), "--run", "all")
    assert figures(project) == (first + rest, 0, 0)
    assert report(project)["bounds"] is None
    venire(project, "runs", "remove", "all")
    assert figures(project) == (first, 0, rest / rate)


def test_a_run_keeps_the_weights_of_the_requests_that_it_lacks(project):
    config = settings(POLITE | {"sample_rate": 1})
    good, bad = rows(100), incident(200, 2, 0.1)
    project.configure(config)
    venire(project, "score", project.log(good[:50]))
    post_paced(project, config, good + bad, 0.1)
    venire(project, "score", project.log(good))
    assert figures(project) == (102, 1 / 3, 0)


def test_a_run_that_its_cap_stops_covers_nothing(project):
    post_paced(project, settings(judge()), rows(100), 1)
    post_paced(project, settings(judge()), bad := incident(200, 0, 0.001))
    with MockProvider(grade).serve() as url:
        assert project.run("score", project.log(bad), "--max-usd", 1e-9, url=url).returncode == 3
    assert figures(project) == (100, 1, 200)


def test_a_paced_request_has_its_tags_redacted_and_is_forgotten(project, monkeypatch, store):
    bad = [row | {"tags": ["ann@example.com"]} for row in incident(20, 0, 0.001)]
    post_paced(project, settings(POLITE | {"sample_rate": 1}, redact=True), bad)
    assert "ann@" not in venire(project, "report", "--by", "tag").stdout
    venire(project, "score", project.log(bad[:5]))
    (tagged,) = report(project, "--by", "tag")["by"]["tag"].values()
    assert (tagged["n"], tagged["not_covered"]) == (5, 15)
    monkeypatch.setattr(paced, "REMEMBERED", 8)
    venire(project, "score", project.log(bad[:5]))
    with store.reading() as db:
        assert db.query("SELECT COUNT(*) FROM paced") == [(8,)]


@pytest.mark.asyncio
async def test_an_export_carries_what_is_not_covered(project, location, tmp_path):
    project.configure()
    async with in_process(project) as daemon:
        await daemon.post(rows(10))
        pace(daemon, 0.001)
        await daemon.post(incident(50, 0, 0.001))
        await daemon.drained()
    file, copy = tmp_path / "export.jsonl", type(project)(tmp_path / "copy")
    copy.folder.mkdir()
    copy.configure()
    assert venire(project, "store", "export", file).returncode == 0
    for _ in range(2):
        assert venire(copy, "store", "import", file).returncode == 0
    assert report(copy) == report(project)
    assert report(copy)["not_covered"] == 50


@pytest.mark.asyncio
async def test_each_row_that_the_daemon_read_is_in_one_bucket(project, location):
    config = settings(judge(rate=0.5) | {"where": {"model": "ours"}})
    project.configure(config)
    ours = [row | {"model": "ours", "ts": "2026-01-31T09:30:00Z"} for row in rows(300)]
    draws = [draw(Record(row["id"])) for row in ours]
    failed_call = {"call_type": "completion", "startTime": 1, "status": "failure"}
    provider = MockProvider()
    async with in_process(project, config, provider) as daemon:
        await daemon.post([*ours[:100], *ours[:20], [], failed_call])
        await daemon.post(rows(7, 500))
        pace(daemon, 0.25)
        await daemon.post(ours[100:200])
        await daemon.drained()
        provider.script(Failure(503))
        await daemon.post(ours[200:])
    found = report(project)
    assert found["stream"] == {
        "read": 329,
        "unreadable": 1,
        "skipped": {"failed_call": 1, "where.model": 7},
        "not_sampled": sum(it >= 0.5 for it in draws + draws[:20]),
        "unread": 0,
        "thinned": sum(0.25 <= it < 0.5 for it in draws[100:]),
        "repeated": sum(it < 0.5 for it in draws[:20]),
        "waiting": sum(it < 0.25 for it in draws[200:]),
        "done": found["outcomes"],
    }
    assert found["bounds"][0] < 0.8 and found["pass_rate"] == 1  # those that wait may all fail


def keep_paced(db, requests):
    """Each is (time, model, chance, taken, passed). Saves what intake and the judge would."""
    counts, outcomes, like = StreamCounts(), [], outcome(True)
    for ts, model, chance, taken, passed in requests:
        if chance < 1:
            version = like.evaluator, like.eval_ver
            counts.add_to_stratum(Offered(*version, ts, model or "", "", 1, chance, int(taken)))
        if taken:
            outcomes.append(outcome(passed, ts=ts, model=model, inclusion_p=chance))
    counts.save(db)
    save_outcomes(db, outcomes)
    return Scope(like.evaluator, like.eval_ver)


def a_day(chance, midnight):
    """Steady traffic, and a burst that the real pacer thins. An incident lies within the burst."""
    usual, during = chance.choice([0.8, 0.9, 0.99]), chance.choice([0, 0.3, 0.6])
    size, begins = chance.choice([300, 1000, 2000]), chance.uniform(0.05, 0.9) * DAY
    first = chance.randrange(size // 4, size - 100)
    bad = range(first, first + chance.choice([100, 200, 1000]))
    requests = [(chance.uniform(0, DAY), "old", usual) for _ in range(60)]
    requests += [
        (begins + n * 0.05, *(("new", during) if n in bad else ("old", usual))) for n in range(size)
    ]
    cap, spent, recent = chance.choice([150, 300]), 0, 0
    min_rate = chance.choice([0.001, 0.005, 0.02, 0.05])
    requests.sort()
    for number, (time, model, rate) in enumerate(requests):
        while requests[recent][0] < time - BURST_SECONDS:
            recent += 1
        outlook = Outlook(cap, time, spent, (number - recent) / BURST_SECONDS)
        p = Pacer(1, min_rate, cost=1, outlooks=[outlook]).rate()
        taken = chance.random() < p
        spent += taken
        yield midnight + time, model, p, taken, chance.random() < rate


def test_the_interval_covers_the_truth_on_days_with_an_incident_in_a_burst(store):
    chance, days, covered, widths = random.Random(1), 150, {None: 0, "new": 0}, []
    by_chances_alone = 0
    for day in range(days):
        requests = list(a_day(chance, midnight := MIDNIGHT + day * DAY))
        with store.writing() as db:
            scope = replace(keep_paced(db, requests), since=midnight, until=midnight + DAY)
            for model in covered:
                passed = [it[4] for it in requests if model in (None, it[1])]
                found = figures_in(db, replace(scope, model=model))
                low, high = found.interval or (0, 1)
                assert found.interval or found.not_covered == len(passed)
                covered[model] += low <= sum(passed) / len(passed) <= high
                widths += [high - low] * (model is None)
            low, high = figures_of(count_outcomes(db, scope)).interval
            by_chances_alone += low <= sum(it[4] for it in requests) / len(requests) <= high
    print(f"covered {covered}, {by_chances_alone=} of {days}; median width {median(widths):.2f}")
    assert by_chances_alone < 0.85 * days  # so the days are hard ones
    assert median(widths) < 0.6  # and 0% to 100% is not the answer
    assert min(covered.values()) >= 0.93 * days


def test_steady_pacing_costs_the_interval_next_to_nothing(store):
    chance = random.Random(2)
    times = (MIDNIGHT + n * DAY / 10_000 for n in range(10_000))
    requests = [
        (ts, "rare" if n % 50 == 0 else "usual", 0.1, chance.random() < 0.1, chance.random() < 0.8)
        for n, ts in enumerate(times)
    ]
    with store.writing() as db:
        found = figures_in(db, keep_paced(db, requests))
    low, high = wilson(found.passed, found.n)
    assert (found.not_covered, found.bounds) == (0, None)
    assert high - low < found.interval[1] - found.interval[0] < 1.1 * (high - low)


def test_drift_is_not_clean_while_requests_are_not_covered(store):
    steady = [(MIDNIGHT + n * 900, "m", 1, True, n % 10 > 0) for n in range(8 * 96)]
    now, drift = MIDNIGHT + 8 * DAY + 2 * HOUR, Drift(detectors=[{"id": PSI}])
    with store.writing() as db:
        scope = keep_paced(db, steady)
        assert scan_drift(db, scope, drift, now).state == "clean"
        keep_paced(db, [(now - HOUR, "m", 0.001, False, False)] * 200)
        scan = scan_drift(db, scope, drift, now)
    assert (scan.state, scan.state_of("m")) == ("unmeasured", "unmeasured")
    assert "200 requests not covered" in scan.why_unmeasured
