"""Judging agents from files and from Python: calls, traces and sessions."""

import csv
import io
import json
import os
from pathlib import Path

import pytest
from agent_runs import call, call_by_call, chat, observation, run, said, user
from support import JUDGE, environment, judge, settings

from venire import Record, Venire
from venire.mock import MockProvider
from venire.store import Store
from venire.store.evidence.copies import copies_named

DATA = os.environ.get("VENIRE_REFERENCE_DATA")
UNITS = ("call", "trace", "session")


@pytest.fixture
def provider():
    provider = MockProvider()
    provider.script(False, containing="timed out")
    return provider


@pytest.fixture
def url(provider):
    with provider.serve() as url:
        yield url


@pytest.fixture
def command(project, url):
    def command(*arguments, status=0):
        done = project.run(*arguments, "--json", url=url)
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    return command


@pytest.fixture
def score(project, url):
    def score(rows, *evaluators):
        with Venire(settings(*evaluators), store=project.store, environ=environment(url)) as venire:
            scoring = venire.score(rows)
            return list(scoring), scoring.summary_sync().evaluators

    return score


def of(unit, name=JUDGE, rate=1, **more):
    return judge(id=name, rate=rate, criteria="It helped.") | {"unit": unit, **more}


def rubric(name):
    return judge(id=name, method="pointwise-rubric", rubric={"id": name})


def day(stuck=8):
    """Ten runs in five sessions."""
    return [
        span
        for n in range(10)
        for span in run(f"t{n}", stuck=n < stuck, start=20 * n, sessionId=f"s{n // 2}")
    ]


def test_runs_that_never_answer_fail_the_gate_at_every_unit(project, command):
    project.configure(settings(judge(), of("trace", "trace"), of("session", "session")))
    log = project.log(day())
    forecasts = command("score", log, "--dry-run")["evaluators"]
    assert [it["calls"] for it in forecasts.values()] == [10, 10, 5]
    results = command("score", log, "--fail-under", 0.9, status=4)["evaluators"].values()
    found = [(it["unit"], it["scored"], it["pass_rate"]) for it in results]
    assert found == [("call", 10, 0.2), ("trace", 10, 0.2), ("session", 5, 0.2)]
    again = command("score", log)["evaluators"].values()
    assert [(it["judged_earlier"], it["spent_usd"]) for it in again] == [(10, 0), (10, 0), (5, 0)]


def test_the_summary_says_what_a_skipped_step_is(project, url):
    project.configure(settings(judge()))
    shown = project.run("score", project.log(day()), url=url).stdout
    assert "Skipped: 10 where.step." in shown and "only ask for tools" in shown


def test_each_units_rows_add_up_in_the_report(project, command):
    project.configure(settings(*(of(it, it, 0.5, where={"tool": "lookup"}) for it in UNITS)))
    command("score", project.log([*day(), {"prompt": "Hi", "response": "Hello"}]))
    read = {}
    for name, report in command("report").items():
        (rows,) = report["runs"]
        fates = (rows["not_sampled"], rows["not_reached"], rows["outcomes"])
        assert rows["read"] == sum(rows["skipped"].values()) + sum(fates)
        assert rows["skipped"]["where.tool"] == 1
        read[name] = rows["read"]
    assert read == {"call": 21, "trace": 11, "session": 6}


def test_a_trace_is_sampled_whole_and_with_its_calls(score):
    spans = [span for n in range(40) for span in run(f"t{n}")]
    steps = {"id": "code-output-nonempty", "sample_rate": 0.5}
    outcomes, _ = score(spans, steps, of("trace", rate=0.5))
    traces = sorted(it.req_id for it in outcomes if it.evaluator == JUDGE)
    assert 10 < len(traces) < 30
    assert sorted(it.trace_id for it in outcomes if it.evaluator != JUDGE) == sorted(traces * 2)


@pytest.mark.parametrize(
    "where",
    [{"agent": "supp*"}, {"tool": "lookup"}, {"metadata": {"beta": True, "seats": [3, 4]}}],
    ids=["agent", "tool", "metadata"],
)
@pytest.mark.parametrize("unit", UNITS)
def test_where_chooses_by(where, unit, score):
    other = call("other", "llm", 0, [user("Hi")], said("Hello"), metadata={"beta": True})
    outcomes, _ = score(
        [*run("t", metadata={"beta": True, "seats": 3}), other], of(unit, where=where)
    )
    assert [it.trace_id for it in outcomes] == ["t"]


def test_a_run_that_is_cut_off_is_incomplete_but_its_steps_can_be_checked(score):
    steps = {"id": "code-output-nonempty", "sample_rate": 1}
    _, results = score(run("t", stuck=True)[1:], of("call", "call"), of("trace", "trace"), steps)
    assert [it.causes for it in results.values()] == [{"incomplete": 1}, {"incomplete": 1}, {}]


def test_only_judges_that_need_them_get_documents_and_later_turns(project, command):
    project.configure(settings(*map(rubric, ("faithfulness", "user-satisfaction", "helpfulness"))))
    rows = [
        {"messages": [user("Cancel it."), said("Done."), user("No, it is not.")]},
        observation("t", "search", "RETRIEVER", 0, output=["Returns within 30 days."]),
        call("t", "llm", 1, [user("Returns?")], said("90 days.")),
    ]
    views = command("score", project.log(rows), "--preview", 2)
    for view, text, needs in zip(
        views,
        ("No, it is not.", "within 30 days"),
        ("user-satisfaction", "faithfulness"),
        strict=True,
    ):
        shown = [name for name, it in view["evaluators"].items() if text in it.get("text", "")]
        assert shown == [needs]


def test_a_verdict_given_without_the_users_reply_is_not_reused(provider, score):
    provider.script(1, containing="No, it is not.")
    messages = [user("Cancel it."), said("Done.")]
    verdicts = []
    longer = [*messages, user("No, it is not.")]
    for turns in (messages, longer, longer):
        (outcome,), results = score([{"id": "a", "messages": turns}], rubric("user-satisfaction"))
        verdicts.append((outcome.passed, results["user-satisfaction"].spent_usd > 0))
    assert verdicts == [(True, True), (False, True), (False, False)]


def test_python_takes_records_of_a_session_and_judges_one_whole(project, url, score):
    turns = [Record("", "Book it.", "When?", session="s"), Record("", "Now.", "Done.", session="s")]
    assert [it.req_id for it in score(turns, of("session"))[0]] == ["s"]
    with Venire(settings(of("trace")), store=project.store, environ=environment(url)) as venire:
        outcome = venire.judge_sync({"trace": {"id": "t"}, "observations": run("t", stuck=True)})
    assert (outcome.req_id, outcome.passed) == ("t", False)


def test_a_session_that_has_grown_counts_once(project, command):
    project.configure(settings(of("session")))
    command("score", project.log(day(stuck=0)[-8:-4], "monday.jsonl"))
    grown = day(stuck=0)[-8:-4] + run("t9", stuck=True, start=180, sessionId="s4")
    command("score", project.log(grown[::-1], "tuesday.jsonl"))
    report = command("report")[JUDGE]
    assert (report["scored"], report["pass_rate"]) == (1, 0)


@pytest.mark.parametrize(("unit", "count"), [("trace", 10), ("session", 5)])
def test_units_are_labelled_validated_and_compared(unit, count, project, command):
    project.configure(settings(of(unit)))
    log = project.log(day())
    command("score", log)
    command("label", "--export", 20, log, "--out", "sheet.csv")
    sheet = list(csv.DictReader(io.StringIO((project.folder / "sheet.csv").read_text("utf-8-sig"))))
    assert len(sheet) == count
    labels = [{**row, "label": "fail" if "timed out" in str(row) else "pass"} for row in sheet]
    assert command("label", project.log(labels, "labels.jsonl"))["added"] == count
    validation = command("validate")[JUDGE]
    assert (validation["n"], validation["confusion"]["counts"][1]) == (count, [0, 0.8 * count])
    comparison = command("compare", log, project.log(day(stuck=4), "better.jsonl"))
    result = comparison["evaluators"][JUDGE]
    assert (result["pairs"], result["difference"]) == (count, 0.4)


def test_the_calls_of_a_session_are_on_one_side_of_the_split_of_labels(project, score):
    ids = [f"{session}-{n}" for session in "abcdefgh" for n in range(6)]
    score(
        [{"id": it, "session": it[0], "prompt": it, "response": "Yes."} for it in ids], of("call")
    )
    with Store(project.store) as store, store.reading() as db:
        sides = {(it[0], copy.in_development_half) for it, [copy] in copies_named(db, ids).items()}
    assert len(sides) == 8
    assert {side for _, side in sides} == {True, False}


@pytest.mark.parametrize(("captured", "last"), [(True, "b"), (False, "z")])
def test_purging_a_call_erases_its_trace_and_its_session(project, command, captured, last):
    config = settings(*(of(unit, unit) for unit in UNITS))
    capture = {"request": captured, "response": captured}
    project.configure(config | {"dashboard": {"capture": capture}})
    command("score", project.log(run("a", sessionId="s") + run("b", sessionId="z")))
    assert project.run("purge", "--id", "a-answer").returncode == 0
    assert {it.req_id for it in project.outcomes()} == {"b-answer", "b", "z"}
    assert b"order a" not in project.store.read_bytes()
    assert project.run("purge", "--id", last).returncode == 0
    assert project.outcomes() == []


def test_purging_a_row_spares_the_session_that_has_its_number(project, score):
    rows = [{"id": n, "session": n // 2, "prompt": f"{n}?", "response": "Yes."} for n in range(4)]
    project.configure(settings(of("call")))
    score(rows, of("call"))
    assert project.run("purge", "--id", "1").returncode == 0
    assert {it.req_id for it in project.outcomes()} >= {"2", "3"}


def test_no_step_is_sent_or_stored_unredacted(project, provider, command):
    provider.script(False, containing="ann@example.com")
    config = settings(*(of(unit, unit) for unit in UNITS), redact=True)
    project.configure(config | {"dashboard": {"capture": {"request": True, "response": True}}})
    spans = run("a", question="I am ann@example.com", metadata={"from": "ann@example.com"})
    results = command("score", project.log(spans))["evaluators"].values()
    assert [it["passed"] for it in results] == [1, 1, 1]
    assert b"ann@example.com" not in project.store.read_bytes()


def test_capturing_responses_alone_keeps_no_question(project, command):
    config = settings(of("session"))
    project.configure(config | {"dashboard": {"capture": {"response": True}}})
    command("score", project.log(run("a")))
    stored = project.store.read_bytes()
    assert (b"It was sent." in stored, b"Where is order" in stored) == (True, False)


def pass_k(project, command, rows, **paths):
    """Replays each row's reward as its verdict."""
    replay = {"id": "code-label", "sample_rate": 1, "unit": "session"}
    project.configure(settings(replay))
    paths |= {"case": "task_id", "response": "reward"}
    command("score", project.log(rows), *(f"--map={field}={it}" for field, it in paths.items()))
    tries = [command("report", "--k", k)["code-label"]["tries"] for k in (1, 2, 3, 4)]
    return [it["pass_all_k"]["rate"] for it in tries]


def bills(project, command, sessions):
    project.configure(settings(of("call", "call"), of("session", "session")))
    rows = [row for n, messages in enumerate(sessions) for row in call_by_call(f"s{n}", messages)]
    results = command("score", project.log(rows))["evaluators"]
    return results["session"]["scored"], results["session"]["spent_usd"] / results["call"][
        "spent_usd"
    ]


def test_tries_of_a_task_give_pass_k(project, command):
    rows = [
        {"task_id": task, "messages": chat("Ann", 1 + n), "reward": int(n < passes)}
        for task, passes in enumerate((4, 2, 0) * 2)
        for n in range(4)
    ]
    assert pass_k(project, command, rows) == pytest.approx([1 / 2, 7 / 18, 1 / 3, 1 / 3])


def test_a_session_logged_call_by_call_costs_a_fraction_of_its_answers(project, command):
    count, share = bills(project, command, [chat(name, 8) for name in ("Ann", "Bo", "Cy")])
    assert count == 3
    assert share < 0.25


@pytest.fixture
def airline():
    if not DATA:
        pytest.skip("VENIRE_REFERENCE_DATA is not set")
    lines = (Path(DATA) / "agent_sessions_airline.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def test_tau_benchs_sessions_give_its_pass_k(project, command, airline):
    expected = pytest.approx([0.31, 0.1933, 0.17, 0.16], abs=5e-5)
    assert pass_k(project, command, airline, messages="traj") == expected


def test_tau_benchs_sessions_cost_under_a_quarter_of_their_answers(project, command, airline):
    count, share = bills(project, command, [row["traj"] for row in airline])
    assert count == 100
    assert share <= 0.25
