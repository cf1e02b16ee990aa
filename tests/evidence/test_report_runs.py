"""Reports, comparisons and labels over runs."""

import gzip
import json
import os
import re
import signal

import anyio
import pytest
from labelling import label, validate
from reporting import venire
from support import JUDGE, environment, judge, settings, wait_for

from venire.mock import Answer, MockProvider


@pytest.fixture
def provider(location, project, monkeypatch):
    provider = MockProvider()
    provider.script(False, containing="wrong!")
    provider.script(Answer(text="No idea."), containing="baffling!")
    project.configure()
    with provider.serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        yield provider


def day(name, passes, count=100, **more):
    """Its ids are row numbers."""
    return [
        {"id": n, "prompt": f"{name} <{n}>", "response": "fine" if passes(n) else f"{name} wrong!"}
        | more
        for n in range(count)
    ]


def score(project, name, records, *options):
    log = project.log(records, f"{name}.jsonl")
    return venire(project, "score", log, "--run", name, "--json", *options)


def report(project, *options):
    ran = venire(project, "report", "--json", *options)
    assert ran.stdout, ran.stderr
    return ran.json[JUDGE]


def sheet(passes, count=100):
    return [{"id": n, "label": passes(n)} for n in range(count)]


def monday(n):
    return n % 5 != 0


def tuesday(n):
    return n * 7 % 100 < 60


def test_a_report_says_which_runs_it_covers_and_can_give_one_alone(project, provider):
    first = score(project, "mon", day("mon", monday, ts="2026-09-21", model="m", tags=["x"])).json
    score(project, "tue", day("tue", tuesday, ts="2026-09-22"))
    score(project, "try", day("try", lambda _: False), "--trial")
    pooled = report(project)
    assert (pooled["pass_rate"], [it["name"] for it in pooled["runs"]]) == (0.7, ["mon", "tue"])
    assert "runs        mon, tue" in venire(project, "report").stdout
    for only in (["--until", "2026-09-22"], ["--model", "m"], ["--tag", "x"]):
        assert [it["name"] for it in report(project, *only)["runs"]] == ["mon"]
    alone = report(project, "--run", first["run"]["id"], "--by", "day", "--by", "tag")
    for key in ("pass_rate", "interval", "bounds", "scored", "passed", "basis"):
        assert alone[key] == first["evaluators"][JUDGE][key]
    assert (list(alone["by"]["day"]), alone["by"]["tag"]["x"]["n"]) == (["2026-09-21"], 100)
    assert report(project, "--run", "try", "--html", "page.html")["pass_rate"] == 0
    assert set(
        re.findall(r"the latest \d+ of \d+", (project.folder / "page.html").read_text("utf-8"))
    ) == {"the latest 25 of 100"}
    project.configure(settings(judge(criteria="Is it kind?")))
    assert report(project, "--run", "mon")["pass_rate"] == 0.8
    assert venire(project, "report", "--run", "wed").returncode == 2


@pytest.mark.parametrize("cases", [10, 60])
def test_score_and_report_say_why_shared_cases_widen_an_interval(project, provider, cases):
    log = project.log([it | {"case": f"c{it['id'] % cases}"} for it in day("all", bool, 61)[1:]])
    for command in (["score", log], ["report"]):
        said = re.findall(r"(\d+) verdicts tell as much as (\d+)", venire(project, *command).stdout)
        assert said == ([("60", "10")] if cases == 10 else [])


def test_a_cut_off_input_passes_no_gate_until_it_is_scored_whole(project, provider):
    text = "".join(json.dumps(row) + "\n" for row in day("mon", lambda n: n < 100, 400))
    whole = gzip.compress(text.encode(), 0)
    path = project.folder / "log.jsonl.gz"
    path.write_bytes(whole[: len(whole) // 5])
    assert venire(project, "score", path).returncode == 1
    ran = venire(project, "report", "--fail-under", 0.5, "--max-unscored", 1)
    assert (ran.returncode, "cut off" in ran.stderr, "cut off" in ran.stdout) == (1, True, True)
    assert venire(project, "report", "--until", "2020-01-01").stdout.count("cut off") == 0
    path.write_bytes(whole)
    venire(project, "score", path)
    assert venire(project, "report", "--fail-under", 0.5).returncode == 4
    assert venire(project, "report", "--fail-under", 0.25).returncode == 0


def test_unreadable_rows_fail_the_gate_of_report_as_they_do_that_of_score(project, provider):
    log = project.log(day("mon", monday, 50))
    log.write_text(log.read_text() + "{broken\n" * 2)
    for command in (["score", log], ["report"]):
        assert venire(project, *command, "--fail-under", 0.5).returncode == 1
        assert (
            venire(project, *command, "--fail-under", 0.5, "--max-unscored", 0.05).returncode == 0
        )


def interrupted(project, records, after):
    """Scores until `after` calls have been made."""

    def verdict(request):
        if provider.bill.calls >= after:
            project.scoring.interrupt()
        return "wrong!" not in request.text

    provider = MockProvider(verdict)
    rows = [row | {"id": str(row["id"])} for row in records]
    return anyio.run(lambda: project.score(provider, rows, concurrency=2)).evaluators[JUDGE]


@pytest.mark.parametrize("ended_by", ["a cap", "Ctrl-C"])
def test_the_rest_of_an_unfinished_run_is_in_the_bounds(project, provider, ended_by):
    score(project, "mon", day("mon", lambda _: True))
    bad = day("tue", lambda n: n % 4 == 0, 300)
    if ended_by == "a cap":
        printed = score(project, "tue", bad, "--max-usd", 0.03).json["evaluators"][JUDGE]
        passed, scored, bounds = (printed[key] for key in ("passed", "scored", "bounds"))
    else:
        printed = interrupted(project, bad, 40)
        passed, scored, bounds = printed.passed, printed.scored, printed.bounds
    assert 10 < scored < 200
    pooled = report(project)
    expected = (100 + passed) / 400, (400 - scored + passed) / 400
    assert (
        pooled["bounds"] == pooled["by"]["model"][""]["bounds"] == pytest.approx(expected, abs=0.01)
    )
    assert [it["state"] for it in pooled["runs"]] == ["finished", "unfinished"]
    assert report(project, "--run", pooled["runs"][1]["id"])["bounds"] == pytest.approx(bounds)
    ran = venire(project, "report", "--fail-under", 0.1)
    assert (ran.returncode, "unfinished" in ran.stdout, "unfinished" in ran.stderr) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize("how", [signal.SIGHUP, signal.SIGKILL])
def test_a_terminal_closed_during_the_second_file_passes_no_gate(project, provider, how):
    score(project, "mon", day("mon", lambda _: True))
    provider.latency = 0.02
    log = project.log(day("tue", lambda _: False, 300))
    url = os.environ["JUDGE_URL"]
    with project.start("score", log, "--run", "tue", "--concurrency", 2, url=url) as process:
        wait_for(lambda: provider.bill.calls > 160)
        process.send_signal(how)
        process.communicate()
    found = report(project, "--by", "day")
    assert found["n"] < 300
    assert found["pass_rate"] == pytest.approx(0.25, abs=0.08)
    expected = pytest.approx((0.25, 0.25 + (400 - found["n"]) / 400), abs=0.01)
    assert [it["bounds"] for it in (found, *found["by"]["day"].values())] == [expected] * 2
    assert venire(project, "report", "--fail-under", 0.1).returncode == 1
    assert venire(project, "compare", "mon", "tue", "--max-drop", 1).returncode == 1


def test_an_interrupted_rerun_takes_nothing_from_the_finished_run(project, provider):
    records = [row | {"draft": "wrong!"} for row in day("mon", monday)]
    score(project, "whole", records)
    assert (
        score(project, "part", records, "--map", "response=draft", "--max-usd", 0.02).returncode
        == 3
    )
    found = report(project, "--fail-under", 0.8)
    assert (found["pass_rate"], found["bounds"], found["unscored"]) == (0.8, None, 0)


def test_each_row_read_ends_in_exactly_one_bucket(project, provider):
    evaluator = judge(rate=0.6) | {"where": {"model": "m"}}
    project.configure(settings(evaluator))
    records = day("mon", monday, 200, model="m")
    records[:20] = [row | {"model": "another"} for row in records[:20]]
    records[20:40] = [row | {"response": f"{row['id']} baffling!"} for row in records[20:40]]
    log = project.log([*records, *records[-10:]])
    log.write_text(log.read_text() + "{broken\n" * 3)
    lines = 213

    def outcomes(it):
        assert it["failed"] + it["refused"] == sum(it["causes"].values())
        return it["scored"] + it["abstained"] + it["failed"] + it["refused"]

    for cap in (["--max-usd", 0.02], []):
        summary = venire(project, "score", log, "--json", *cap).json
        it = summary["evaluators"][JUDGE]
        skipped = sum(summary["skipped"].values()) + sum(it["skipped"].values())
        assert it["sampled"] == outcomes(it) + it["left"] < it["eligible"]
        assert summary["unreadable"] + skipped + it["eligible"] == lines
        for only in ([], ["--run", summary["run"]["id"]]):
            found = report(project, *only, "--html", "page.html")
            (run,) = found["runs"]
            buckets = [run[key] for key in ("unreadable", "not_sampled", "not_reached", "outcomes")]
            assert sum(buckets) + sum(run["skipped"].values()) == lines
            assert outcomes(found) == found["outcomes"] <= run["outcomes"] == outcomes(it)
            assert f" {lines} rows: 3 unreadable" in venire(project, "report", *only).stdout
            page = (project.folder / "page.html").read_text("utf-8").partition("<h3>Runs</h3>")[2]
            assert sum(map(int, re.findall(r"<span>(\d+)</span></li>", page))) == lines
        assert len(venire(project, "outcomes").stdout.splitlines()) == report(project)["outcomes"]
    assert found["outcomes"] == run["outcomes"]
    compared = venire(project, "compare", log, log, "--json").json
    for name in "ab":
        side = compared["evaluators"][JUDGE][name]
        rest = side["not_sampled"] + side["not_reached"] + sum(side["skipped"].values())
        assert compared["unreadable"][name] + rest + outcomes(side) == lines


def test_compare_takes_runs_and_its_own_sides_are_trials(project, provider):
    a = day("q", monday)
    b = [row | {"response": "wrong!"} if row["id"] < 20 else row for row in a]
    score(project, "base", a)
    files = venire(project, "compare", "base.jsonl", project.log(b, "b.jsonl"), "--json")
    assert (report(project)["n"], report(project)["pass_rate"]) == (100, 0.8)
    _, *sides = venire(project, "runs", "--json").json
    assert [report(project, "--run", it["id"])["pass_rate"] for it in sides] == [0.8, 0.64]
    score(project, "new", b, "--trial")
    calls = provider.bill.calls
    for sides in (("base", "new"), ("base", "b.jsonl"), ("base.jsonl", "new")):
        ran = venire(project, "compare", *sides, "--json")
        assert (ran.returncode, ran.json["evaluators"]) == (4, files.json["evaluators"])
    assert venire(project, "compare", "base", "base", "--max-drop", 0).returncode == 0
    score(project, "few", b[:3], "--trial")
    assert venire(project, "compare", "base", "few").returncode == 1
    project.configure(settings(judge(criteria="Is it kind?")))
    ran = venire(project, "compare", "base", "b.jsonl")
    assert (ran.returncode, "one version" in ran.stderr, provider.bill.calls) == (2, True, calls)


def test_labels_imported_before_their_day_correct_nothing_until_their_run_is_named(
    project, provider
):
    score(project, "mon", day("mon", monday))
    project.log(sheet(tuesday), "sheet.jsonl")
    assert "100 are for rows of run mon" in venire(project, "label", "sheet.jsonl").stdout
    assert "100 labelled ids" in score(project, "tue", day("tue", tuesday)).stderr
    found = report(project)
    assert (found["pass_rate"], found["corrected"], found["labels_in_doubt"]) == (0.7, None, 100)
    assert "again with --run" in venire(project, "report").stdout
    assert validate(project)["left_out"] == {"other_run": 100}
    assert len(label(project, sheet(tuesday))["refused"]) == 100
    done = label(project, sheet(tuesday), "--run", "tue")
    assert (done["added"], done["removed"], done["runs"][0]["name"]) == (100, 100, "tue")
    found = report(project)
    assert (found["corrected"]["rate"], found["labels_in_doubt"]) == (0.7, 0)
    assert report(project, "--run", "tue")["corrected"]["rate"] == 0.6
    assert report(project, "--run", "mon")["corrected"] is None


def test_labels_of_the_right_day_go_on_counting_and_naming_their_run_ends_any_doubt(
    project, provider
):
    score(project, "mon", day("mon", monday))
    label(project, sheet(lambda n: monday(n) != (n % 7 == 0)))
    score(project, "tue", day("tue", tuesday))
    assert report(project)["corrected"]["labels"] == 100
    label(project, sheet(tuesday), "--run", "mon")
    assert report(project)["corrected"]["labels"] == 100
    assert (
        "has no outcome" in label(project, sheet(monday, 101), "--run", "mon")["refused"][0]["why"]
    )


def night(number, **more):
    """Right answers repeat. Wrong ones vary, and the judge misses half of them."""
    answers = ["fine"] * 60 + [f"{number} wrong!"] * 20 + [f"{number} subtle"] * 20
    return [{"id": n, "prompt": f"<{n}>", "response": it, **more} for n, it in enumerate(answers)]


@pytest.mark.parametrize("dated", [True, False])
def test_one_nights_labels_count_once_and_do_not_favour_the_answers_that_repeat(
    project, provider, dated
):
    for number in range(1, 4):
        score(project, f"n{number}", night(number, **{"ts": f"2026-09-0{number}"} if dated else {}))
        if number == 1:
            label(project, sheet(lambda n: n < 60))
    found = report(project)
    assert (found["pass_rate"], found["corrected"]["rate"], found["corrected"]["labels"]) == (
        0.8,
        0.6,
        100,
    )
    assert (validate(project)["n"], report(project, "--run", "n3")["corrected"]) == (100, None)
    again = label(project, sheet(lambda n: n < 60), "--annotator", "second")
    assert (again["added"], len(again["refused"])) == (0, 100)


def test_labels_and_the_queue_count_a_request_once_however_often_it_is_scored(project, provider):
    log = [row | {"draft": "wrong!"} for row in day("mon", monday)]
    score(project, "mon", log, "--map", "response=draft")
    label(project, sheet(monday, 60))
    for name in ("mended", "again"):
        score(project, name, log)
    score(project, "try", day("try", tuesday), "--trial")
    assert (report(project)["corrected"]["labels"], validate(project)["kappa"]) == (60, 1)
    items = venire(project, "label", "--export", 500, "--json").json["items"]
    assert sorted(int(it["req_id"]) for it in items) == list(range(60, 100))
    assert label(project, sheet(monday, 60))["unchanged"] == 60
    for name in ("mon", "mended", "again"):
        assert venire(project, "runs", "remove", name).returncode == 0
    assert report(project)["n"] == 0
    score(project, "back", log)
    assert (report(project)["corrected"]["rate"], validate(project)["n"]) == (0.8, 60)


@pytest.mark.parametrize("early", [True, False])
def test_a_response_id_a_span_id_and_a_trace_id_all_name_a_request(project, provider, early):
    def call(n, **names):
        return {"prompt": f"<{n}>", "response": f"Answer {n}", "response_id": f"resp-{n}", **names}

    app = [call(n, id=f"a{n}", span_id=f"span-{n}", trace_id=f"trace-{n}") for n in range(8)]
    gateway = [call(n, id=f"g{n}") for n in range(8)]
    names = ["a0", "g1", "resp-2", "span-3", "trace-4", "a5", "g5"]
    if early:
        label(project, [{"id": name, "label": "pass"} for name in names])
    for records in (app, gateway):
        anyio.run(project.score, MockProvider(), records)
    if not early:
        assert not label(project, [{"id": name, "label": "pass"} for name in names])["refused"]
    found = validate(project)
    assert (report(project)["n"], found["n"], found["left_out"]) == (8, 6, {})
