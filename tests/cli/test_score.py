"""`venire score` and its neighbours, as a user runs them."""

import csv
import io
import json
import signal
from decimal import Decimal

import pytest
from support import JUDGE, KEY, judge, panel, rows, settings, wait_for

from venire.mock import Answer, Failure, MockProvider


@pytest.fixture
def provider():
    return MockProvider()


@pytest.fixture
def url(provider):
    with provider.serve() as url:
        yield url


def result_of(run):
    return json.loads(run.stdout)["evaluators"][JUDGE]


def test_the_demo_needs_nothing_and_says_that_it_is_scripted(project):
    run = project.run("demo", "--json")
    assert run.returncode == 0
    assert "scripted" in run.stderr
    assert json.loads(run.stdout)["evaluators"]["demo-panel"]["passed"] == 19
    assert list(project.folder.iterdir()) == []


def test_a_log_is_scored_summed_up_and_exported(project, provider, url):
    provider.script(Answer(False, "=SUM(A1) 東京です & a < b"), containing="<4>")
    project.configure()
    run = project.run("score", project.log(rows(10)), "--out", "out.csv", url=url)
    assert run.returncode == 0, run.stderr
    assert "90.0% (59.6%-98.2%) reported" in run.stdout
    sheet = list(csv.DictReader(io.StringIO((project.folder / "out.csv").read_text("utf-8-sig"))))
    assert (sheet[4]["pass"], sheet[4]["reason"]) == ("false", "'=SUM(A1) 東京です & a < b")
    exported = project.run("outcomes", "--evaluator", JUDGE).stdout
    assert len(exported.splitlines()) == 10
    assert '"=SUM(A1) 東京です & a < b"' in exported
    (day,) = json.loads(project.run("spend", "--json").stdout)
    assert (day["spent_usd"], day["cap_usd"], day["calls"]) == (float(provider.bill.usd), 5, 10)


def test_a_bad_line_on_stdin_is_named_and_the_rest_go_on(project, url):
    project.configure()
    lines = [json.dumps(row) for row in rows(5)]
    lines.insert(2, '{"id": "half')
    run = project.run("score", "-", "--json", input="\n".join(lines), url=url)
    assert (run.returncode, json.loads(run.stdout)["unreadable"]) == (1, 1)
    assert result_of(run)["scored"] == 5
    assert ":3" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["--fail-under", "0.9"], 0),
        (["--fail-under", "0.91"], 4),
        (["--max-usd", "0.008", "--fail-under", "1"], 3),
        (["--max-usd", "nan"], 2),
        (["--out", "log.jsonl"], 2),
        (["--out", "nowhere/out.jsonl"], 2),
        (["missing.jsonl"], 2),
    ],
)
def test_exit_status(project, provider, url, arguments, status):
    provider.script(False, containing="<4>")
    project.configure()
    run = project.run("score", project.log(rows(10)), *arguments, url=url)
    assert run.returncode == status
    assert "Traceback" not in run.stderr
    assert (status == 2) == (provider.calls == [])


def test_without_consent_or_a_key_nothing_is_sent(project, provider, url):
    log, entry = project.log(rows(3)), judge()
    project.configure(settings(entry))
    unset = project.run("score", log, url=url, env={"JUDGE_KEY": ""})
    del entry["judge"]["external"]
    project.configure(settings(entry))
    ungated = project.run("score", log, url=url)
    assert (unset.returncode, ungated.returncode, provider.calls) == (2, 2, [])
    assert "JUDGE_KEY" in unset.stderr
    assert "external" in ungated.stderr


def test_a_provider_that_echoes_the_key_and_url_leaks_neither(project, provider, url):
    provider.script(Failure(401, message=f"Key {KEY} is no good at {url}/v1/messages"))
    project.configure()
    run = project.run("score", project.log(rows(3)), url=url)
    assert run.returncode == 1
    assert "is no good" in run.stderr
    assert KEY not in run.stdout + run.stderr
    assert url.removeprefix("http://") not in run.stdout + run.stderr


def test_a_dry_run_needs_no_key_and_brackets_the_bill(project, provider, url):
    project.configure(settings(panel(rate=0.2, method="pairwise")))
    pairs = [row | {"response_a": "Yes " * 90, "response_b": "No " * 90} for row in rows(500)]
    log = project.log(pairs)
    dry = project.run("score", log, "--dry-run", "--json", env={"JUDGE_KEY": "", "JUDGE_URL": ""})
    assert not project.store.exists()
    forecast = result_of(dry)
    project.run("score", log, url=url)
    assert forecast["calls"] == 6 * forecast["sampled"] == len(provider.calls)
    assert 0.6 < float(provider.bill.usd) / forecast["likely_usd"] < 1.2
    assert forecast["worst_usd"] > provider.bill.usd
    assert result_of(project.run("score", log, "--dry-run", "--json"))["calls"] == 0


def test_a_preview_shows_exactly_what_the_judge_is_later_sent(project, provider, url):
    project.configure()
    log = project.log([{"input": "東京?", "output": "東京です & a < b"}])
    (view,) = json.loads(project.run("score", log, "--preview", "3", "--json", url=url).stdout)
    assert (view["record"]["response"], provider.calls) == ("東京です & a < b", [])
    project.run("score", log, url=url)
    assert view["evaluators"][JUDGE]["text"] == provider.calls[0].text


def test_false_spend_can_be_corrected(project, url):
    project.configure(settings(judge(cap=0.02)))
    log = project.log(rows(100))
    first = project.run("score", log, "--json", url=url)
    assert first.returncode == 3
    corrected = project.run("spend", "--correct", JUDGE, "--billed", "0.001", "--json")
    assert json.loads(corrected.stdout)[0]["spent_usd"] == 0.001
    again = project.run("score", log, "--json", url=url)
    assert result_of(again)["scored"] > 1.5 * result_of(first)["scored"]


def test_ctrl_c_finishes_the_calls_in_flight_and_keeps_them(project, provider, url):
    provider.latency = 0.3
    project.configure()
    with project.start("score", project.log(rows(1000)), "--json", url=url) as process:
        wait_for(lambda: len(provider.calls) > 40)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate()[0])["evaluators"][JUDGE]
    assert process.returncode == 130
    assert result["scored"] == len(provider.calls) == len(project.outcomes())
    assert (result["left"], result["forfeited_usd"]) == (1000 - result["scored"], 0)


def test_after_kill_9_a_rerun_pays_again_for_little_and_a_third_for_nothing(project, provider, url):
    provider.latency = 0.01
    project.configure()
    command = ("score", project.log(rows(1000)), "--json", "--concurrency", "32")
    with project.start(*command, url=url, impatient=True) as process:
        wait_for(lambda: len(provider.calls) >= 600)
        process.kill()
    assert result_of(project.run(*command, url=url))["scored"] == 1000
    assert sorted(o.req_id for o in project.outcomes()) == sorted(row["id"] for row in rows(1000))
    paid = len(provider.calls)
    assert paid <= 1000 + 2 * 32
    assert project.used_usd() >= provider.bill.usd
    assert result_of(project.run(*command, url=url))["spent_usd"] == 0
    assert len(provider.calls) == paid


def test_the_cap_holds_over_two_processes_and_a_kill(project, provider, url):
    provider.latency = 0.01
    project.configure()
    command = ("score", project.log(rows(9000, padding=300)), "--concurrency", "512")
    with project.start(*command, url=url) as doomed, project.start(*command, url=url) as survivor:
        wait_for(lambda: provider.bill.usd > 2)
        doomed.kill()
        survivor.communicate()
    assert survivor.returncode == 3
    assert Decimal("4.2") < provider.bill.usd <= 5
    assert 4.75 <= project.used_usd() <= 5


@pytest.mark.parametrize("captured", [True, False])
def test_stored_traffic_is_scored_by_a_new_judge_or_refused_by_count(project, url, captured):
    capture = {"dashboard": {"capture": {"request": captured, "response": captured}}}
    project.configure(settings(judge(rate=0.5)) | capture)
    seen = result_of(project.run("score", project.log(rows(600)), "--json", url=url))["scored"]
    project.configure(settings(judge(criteria="Is it brief?")) | capture)
    result = result_of(project.run("score", "--stored", "--json", url=url))
    assert result["sampled"] == seen
    assert {outcome.inclusion_p for outcome in project.outcomes()} == {0.5}
    if captured:
        assert result["scored"] == seen
    else:
        assert result["causes"] == {"no_bodies": seen}
        assert "dashboard.capture.request" in result["examples"]["no_bodies"]


@pytest.mark.parametrize(("rate", "status"), [(1e-9, 1), (0, 0)])
def test_a_gate_fails_if_its_judge_saw_nothing_unless_that_is_switched_off(project, rate, status):
    project.configure(settings({"id": "code-output-nonempty", "sample_rate": 1}, judge(rate=rate)))
    assert project.run("score", project.log(rows(5)), "--fail-under", 0.9).returncode == status


@pytest.mark.parametrize("command", [["score", "log.jsonl"], ["check"], ["report"]])
def test_a_database_url_is_not_taken_for_a_file(project, command):
    project.configure()
    project.log(rows(1))
    run = project.run(*command, "--store", "postgresql://user:hunter2@127.0.0.1/db")
    assert (run.returncode, "url_env" in run.stderr) == (2, True)
    assert "hunter2" not in run.stdout + run.stderr + str(list(project.folder.rglob("*")))


@pytest.mark.parametrize(
    ("cap", "arguments", "cure"),
    [(0.01, [], "after 00:00"), (5, ["--max-usd", 0.01], "command again"), (0.001, [], "raise it")],
)
def test_a_cap_says_how_to_go_on(project, url, cap, arguments, cure):
    project.configure(settings(judge(cap=cap)))
    assert cure in project.run("score", project.log(rows(50)), *arguments, url=url).stdout


def test_a_rate_without_the_dear_rows_is_not_called_a_uniform_sample(project, url):
    project.configure(settings(judge(cap=0.1)))
    log = project.log(rows(10) + rows(5, start=10, padding=40_000))
    said = " ".join(project.run("score", log, url=url).stdout.split())
    assert "that of 10 rows. It leaves out 5 that were too dear" in said
    assert "uniform" not in said


def test_ctrl_c_ends_a_read_that_blocks(project):
    project.configure()
    with project.start("score", "-") as process:
        # More than a pipe holds, so that the write returns only once the reading has begun.
        process.stdin.write("".join(json.dumps(row) + "\n" for row in rows(2000, padding=400)))
        process.stdin.flush()
        assert project.store.exists()
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert "Traceback" not in process.stderr.read()
