"""`score --from`, its scores, `label --from`, `pull` and `check`, on each tool."""

import json
import subprocess
import sys

import pytest
from support import JUDGE, judge, rows, settings
from tool_mocks import TOOL_KEY

from venire.mock import Answer, Failure
from venire.store import Store
from venire.tracing_tools.mlflow import MLflow

CHECK = {"id": "code-output-nonempty", "sample_rate": 1}
NAME = CHECK["id"]
only_phoenix = pytest.mark.parametrize("tool", ["phoenix"], indirect=True)


def both_ways(tool, *evaluators, sink={}, **evals):  # noqa: B006
    blocks = {"sources": [tool.block()], "sinks": [tool.block(**sink)]}
    return settings(*(evaluators or [CHECK]), **blocks | evals)


def checks_of(unit):
    return {"id": unit, "use": NAME, "unit": unit, "sample_rate": 1}


def writes(tool):
    return [it for it in tool.requests if b"eval_ver" in it.body]


def test_a_period_is_scored_and_each_span_gets_its_score_once(tool, project, venire):
    calls = [tool.add(" " if n % 4 == 0 else "Paris.") for n in range(8)]
    tool.add(ago=2 * 3600)
    project.configure(both_ways(tool))
    first = venire("score --from tool --since 1h --json")
    assert first.status == 0, first.err
    assert json.loads(first.out)["evaluators"][NAME]["pass_rate"] == 0.75
    expected = sorted((("span", it.id, NAME, it.answer != " ", None) for it in calls), key=str)
    assert tool.scores == expected and "Sent 8 new scores" in first.err

    tool.requests.clear()
    assert venire("score --from tool --since 1h").status == 0
    assert not writes(tool) and len(project.outcomes()) == 8
    with Store(project.store) as store, store.writing() as db:  # as if it had died before saying so
        db.execute("UPDATE sink_scores SET due_at = 0")
    assert venire("score --from tool --since 1h").status == 0
    assert writes(tool) and tool.scores == expected


def test_a_session_is_read_whole_and_its_score_is_replaced_as_it_grows(tool, project, venire):
    early = tool.add(session="chat", ago=2 * 3600)
    call, lone = tool.add(session="chat", ago=90), tool.add()
    project.configure(both_ways(tool, checks_of("trace"), checks_of("session")))
    shown = venire("score --from tool --since 1h --preview 9 --json").out
    assert early.question in shown
    assert venire("score --from tool --since 1h").status == 0
    assert {score[:4] for score in tool.scores} == {
        ("trace", call.trace, "trace", True),
        ("trace", lone.trace, "trace", True),
        ("session", "chat", "session", True),
        ("trace", lone.trace, "session", True),
    }
    tool.add(" ", session="chat", ago=30)
    tool.add(session="chat", ago=3 * 24 * 3600)  # its start moves too
    assert venire("score --from tool --since 1h").status == 0
    assert [it[3] for it in tool.scores if it[0] == "session"] == [False]


def test_a_category_is_sent_by_its_name(tool, project, venire, provider):
    call, topics = tool.add(), {"billing": "About money", "other": "All else"}
    provider.script(Answer(text='{"reason": "Money.", "category": "billing"}'))
    project.configure(both_ways(tool, judge(id="topic", method="classify", categories=topics)))
    assert venire("score --from tool").status == 0
    assert tool.scores == [("span", call.id, "topic", "billing", None)]


def test_a_rubric_sends_its_level_and_a_checklist_each_criterion(tool, project, venire, provider):
    call = tool.add()
    tone = {"id": "tone", "criteria": "Warm?", "levels": {1: "Cold", 2: "So-so", 3: "Warm"}}
    provider.script(Answer(2), containing="So-so")
    rubric = judge(id="warmth", method="pointwise-rubric", rubric={"id": "tone"})
    checklist = judge(id="list", method="checklist", criteria={"a": "Is apt", "b": "Is brief"})
    said = {"a": {"reason": "", "pass": True}, "b": {"reason": "", "pass": False}}
    provider.script(Answer(text=json.dumps(said)), containing="Is apt")
    project.configure(both_ways(tool, rubric, checklist, rubrics=[tone | {"threshold": 3}]))
    assert venire("score --from tool").status == 0
    expected = {"list/a": True, "list/b": False, "warmth": 2}
    assert tool.scores == [("span", call.id, *it, None) for it in expected.items()]
    (level,) = (it for it in tool.written.values() if "warmth" in it.values())
    assert level["metadata"]["result"] == "fail"


def test_the_latest_judges_verdict_stands_and_a_failure_is_no_score(
    tool, project, venire, provider
):
    call, broken = tool.add(), tool.add()
    provider.script(Failure(400), containing=broken.question)
    for more, passed in (({}, True), ({"criteria": "Be strict"}, False), ({}, True)):
        provider.script(Answer(passed, "Secret."), containing=call.question, times=1)
        project.configure(both_ways(tool, judge(id="good", **{"criteria": "Good"} | more)))
        venire("score --from tool")
        assert tool.scores == [("span", call.id, "good", passed, None)]
    assert not any(b"Secret" in it.body for it in tool.requests)


def test_a_removed_runs_scores_go_back_to_what_still_counts(tool, project, venire, provider):
    call, sink = tool.add(ago=3000), {"reasons": True}
    provider.script(Answer(True, "Fine."))
    project.configure(both_ways(tool, judge(id="good", criteria="Good"), sink=sink))
    venire("score --from tool --run first")
    tool.add()
    provider.script(Answer(False, "Poor."))
    project.configure(both_ways(tool, judge(id="good", criteria="Strict"), sink=sink))
    venire("score --from tool --run second")
    assert [it[3] for it in tool.scores] == [False, False]
    other = project.log(rows(1))
    venire("runs remove second")
    assert "Withdrew 1 scores" in venire(f"score {other}").err
    assert tool.scores == [("span", call.id, "good", True, "Fine.")]
    venire("runs remove first"), venire(f"score {other}")
    assert tool.scores == []
    venire("score --from tool")
    assert [it[3] for it in tool.scores] == [False, False]


@only_phoenix
def test_a_failure_withdraws_only_a_verdict_that_no_longer_counts(tool, project, venire, provider):
    call = tool.add()
    project.configure(both_ways(tool, judge(id="good", criteria="Good")))
    venire("pull tool --out spans.jsonl"), venire("score spans.jsonl")
    provider.script(Failure(400))
    project.configure(both_ways(tool, judge(id="good", criteria="Strict")))
    venire("score spans.jsonl")
    assert tool.scores == [("span", call.id, "good", True, None)]  # it counts for its version
    project.configure(both_ways(tool, judge(id="good", criteria="Good")))
    venire("score spans.jsonl --map response=llm.model_name")  # replaces the first run
    assert tool.scores == []


@only_phoenix
def test_reasons_go_if_asked_and_are_redacted_even_from_before_that_was_on(
    tool, project, venire, provider
):
    tool.add()
    provider.script(Answer(True, "It gave jo@example.com."))
    project.configure(settings(judge(), sources=[tool.block()]))
    assert venire("score --from tool").status == 0
    project.configure(both_ways(tool, CHECK, sink={"reasons": True}, redact=True))
    assert venire("score --from tool").status == 0
    (reason,) = (it[4] for it in tool.scores if it[2] == JUDGE)
    assert reason.startswith("It gave ") and "jo@" not in reason


@only_phoenix
def test_a_trial_or_a_dry_run_sends_no_score_then_or_later(tool, project, venire):
    tool.add(ago=3000)
    later = tool.add()
    project.configure(both_ways(tool))
    assert venire("score --from tool --trial").status == 0
    assert venire("score --from tool --dry-run").status == 0
    assert not tool.scores
    venire("score --from tool --since 10m")
    assert [it[1] for it in tool.scores] == [later.id]


@pytest.mark.parametrize("side", ["sources", "sinks"])
def test_a_wrong_key_or_project_stops_before_spending(
    tool, side, project, venire, provider, monkeypatch
):
    tool.add()
    monkeypatch.setenv("OLD_KEY", "old-key-0123456789")
    key = tool.keys[-1][0]
    for wrong, cure in (({key: "OLD_KEY"}, f"`{key}`"), ({"project": "shp"}, "`project`")):
        project.configure(both_ways(tool, judge(), **{side: [tool.block(**wrong)]}))
        done = venire("score --from tool")
        assert done.status == 2 and cure in done.err and done.err.count("\n") == 1
        assert not any(it in done.err for it in ("old-key", TOOL_KEY, tool.url))
    assert not provider.calls and not project.store.exists()


@only_phoenix
@pytest.mark.parametrize(
    "answer, cure",
    [
        ((200, "<html>", {"content-type": "text/html"}), "A web page"),
        ((302, "", {"location": "/login"}), "Redirects"),
        ({"other": "shape"}, "Check `kind`"),
    ],
)
def test_a_wrong_address_is_explained(tool, project, venire, answer, cure):
    project.configure(both_ways(tool))
    tool.trouble = lambda it: answer
    done = venire("score --from tool")
    assert done.status == 2 and cure in done.err


@only_phoenix
def test_pages_that_go_round_and_a_bad_time_are_explained(tool, project, venire, provider):
    project.configure(settings(sources=[tool.block()]))
    tool.annotate("span", tool.add(), JUDGE, "pass")
    tool.notes[0].at = "yesterday"
    assert "not in this tool's format" in venire("label --from tool").err
    pages = {cursor: {"data": [], "next_cursor": to} for cursor, to in ((None, "a"), "ab", "ba")}
    tool.trouble = lambda it: it.path.endswith("traces") and pages[it.one("cursor")]
    assert "again and again" in venire("score --from tool").err


@only_phoenix
def test_a_wrong_id_or_an_empty_period_is_no_success(tool, project, venire):
    project.configure(both_ways(tool))
    done = venire("score --from tol")
    assert done.status == 2 and "tool" in done.err
    done = venire("score --from tool")
    assert done.status == 1 and "--since" in done.err


def test_rate_limits_and_short_outages_are_waited_out(tool, project, venire):
    for _ in range(4):
        tool.add()
    project.configure(both_ways(tool))
    troubles = [(429, "", {"retry-after": "40"}), None, (503, ""), (200, '{"data": ['), None]
    tool.trouble = lambda it: troubles[len(tool.requests) % 5]
    done = venire("score --from tool")
    assert done.status == 0 and len(tool.scores) == 4
    assert max(done.sleeps) >= 40


def test_a_pull_that_ends_early_gives_no_figure_and_no_file(tool, project, venire, monkeypatch):
    for _ in range(45):
        last = tool.add()
    first = tool.spans[0]
    project.configure(both_ways(tool))
    oldest_last = first if tool.kind == "langfuse" else last
    tool.trouble = lambda it: (502, "") if oldest_last.trace in str(it.query) else None
    for command in ("score --from tool --json", "pull tool --out spans.jsonl"):
        done = venire(command)
        assert (done.status, done.out) == (1, "") and "40 traces, of an unknown number" in done.err
    assert [it.name for it in project.folder.iterdir()] == ["venire.yaml"]


@pytest.mark.parametrize("tool", ["mlflow"], indirect=True)
def test_a_trace_that_is_listed_but_not_given_is_unreadable(tool, project, venire):
    tool.add()
    tool.withheld = [tool.add().trace]
    project.configure(both_ways(tool))
    done = venire("score --from tool --json")
    assert done.status == 1 and json.loads(done.out)["unreadable"] == 1


@pytest.mark.parametrize("tool", ["langfuse"], indirect=True)
def test_langfuses_own_judges_and_a_logs_rows_are_left_alone(tool, project, venire):
    call, own = tool.add(session="chat"), tool.add()
    own.environment = own.root.environment = "langfuse-llm-as-a-judge"
    project.configure(both_ways(tool, CHECK, checks_of("session")))
    assert venire("score --from tool").status == 0
    done = venire(f"score {project.log(rows(2))}")
    assert done.status == 0 and "2 verdicts name no span" in done.err
    assert {it[1] for it in tool.scores} == {call.id, "chat"}


def test_scores_outlast_an_outage_and_are_not_paid_for_twice(tool, project, venire, provider):
    tool.add(), tool.add()
    project.configure(both_ways(tool, judge()))
    tool.trouble = lambda it: (503, "") if b"eval_ver" in it.body else None
    done = venire(f"score --from tool --markdown {(result := project.folder / 'result.md')}")
    assert done.status == 1 and "wait in the store" in done.err
    assert "no reliable result" in result.read_text() and "their sink" in result.read_text()
    tool.trouble = lambda it: None
    assert venire("score --from tool").status == 0
    assert len(tool.scores) == len(provider.calls) == 2


@pytest.mark.parametrize("status", [400, 500])
def test_one_bad_or_deleted_span_holds_up_no_other(tool, project, venire, status):
    calls = [tool.add() for _ in range(5)]
    project.configure(both_ways(tool))
    assert venire("pull tool --out spans.jsonl").status == 0
    if tool.kind != "langfuse":  # it takes a score for any span
        del tool.spans[-2:], calls[-1]
    bad = calls.pop(1)
    tool.trouble = lambda it: (status, "") if bad.id.encode() in it.body else None
    done = venire("score spans.jsonl")
    assert done.status == 1 and "rejected 1 scores" in done.err
    assert [it[1] for it in tool.scores] == [it.id for it in calls]


@pytest.mark.parametrize("tool", ["mlflow"], indirect=True)
def test_a_whole_page_that_always_fails_holds_up_no_later_one(tool, project, venire):
    bad = [tool.add(ago=3000).id.encode() for _ in range(MLflow.batch)]
    project.configure(both_ways(tool))
    tool.trouble = lambda it: (500, "") if any(name in it.body for name in bad) else None
    assert venire("score --from tool").status == 1
    good = tool.add()
    for _ in range(2):  # the first try meets the old page again
        venire("score --from tool --since 10m")
    assert [it[1] for it in tool.scores] == [good.id]


@pytest.mark.parametrize("tool", ["langfuse"], indirect=True)
def test_a_langfuse_that_takes_no_lists_gets_every_score(tool, project, venire):
    tool.add(), tool.add()
    tool.takes_lists = False
    project.configure(both_ways(tool))
    assert venire("score --from tool").status == 0 and len(tool.scores) == 2


def test_only_peoples_annotations_become_labels(tool, project, venire, provider):
    calls = [tool.add(session=f"chat{n}") for n in range(5)]
    whole = judge(id="whole", criteria="Good") | {"unit": "session"}
    project.configure(both_ways(tool, judge(), whole))
    assert venire("score --from tool").status == 0
    tool.annotate("span", calls[0], JUDGE, "pass")
    tool.annotate("span", calls[0], JUDGE, "fail")  # the same person, later
    tool.annotate("trace", calls[1], JUDGE, "pass")
    tool.annotate("span", calls[2].root, JUDGE, "pass", who="user-2")
    tool.annotate("session", calls[2], "whole", "fail")
    tool.annotate("span", calls[3], JUDGE, "pass", by="model")
    tool.annotate("session", calls[3], JUDGE, "pass")
    tool.annotate("span", calls[4], "correctness", "fail")
    done = venire("label --from tool --json")
    assert done.status == 0 and json.loads(done.out)["not_judged_yet"] == 0
    assert "out 1 scores" in done.err and "1 annotations" in done.err and "correctness" in done.err
    named = venire(f"label --from tool --annotation correctness --metric {JUDGE}")
    assert named.status == 0 and "--annotation" not in named.err
    assert "rows of run" in named.out and "--run" not in named.out
    with Store(project.store) as store, store.reading() as db:
        assert set(db.query("SELECT req_id, annotator, passed FROM labels")) == {
            (calls[0].id, "user-1", 0),
            (calls[1].id, "user-1", 1),
            (calls[2].id, "user-2", 1),
            (calls[4].id, "user-1", 0),
            ("chat2", "user-1", 0),
        }


def test_an_annotation_keeps_its_note_and_is_bound_to_its_own_text(tool, project, venire, provider):
    noted, bare = tool.add(), tool.add()
    project.configure(both_ways(tool, judge()))
    assert venire("score --from tool --out judged.jsonl").status == 0
    judged = map(json.loads, (project.folder / "judged.jsonl").read_text().splitlines())
    hashes = {it["req_id"]: it["content_hash"] for it in judged}
    other_text = project.log([rows(1)[0] | {"id": noted.id}])
    assert venire(f"score {other_text}").status == 0
    tool.annotate("span", noted, JUDGE, "fail", why="It is the wrong city.")
    tool.annotate("span", bare, JUDGE, "pass")
    assert venire("label --from tool").status == 0
    with Store(project.store) as store, store.reading() as db:
        assert set(db.query("SELECT req_id, content_hash, note FROM labels")) == {
            (noted.id, hashes[noted.id], "It is the wrong city."),
            (bare.id, hashes[bare.id], None),
        }


@only_phoenix
def test_an_annotation_on_a_trace_is_for_its_one_answer_or_its_own_session(
    tool, project, venire, provider
):
    step, answer, first, second = tool.add("", root=False), *(tool.add() for _ in range(3))
    step.attributes = {"llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "map"}
    step.trace, step.parent = answer.trace, answer.parent
    tool.spans.remove(second.root)
    second.trace, second.parent = first.trace, first.parent
    project.configure(
        both_ways(tool, judge(), judge(id="whole", criteria="Good") | {"unit": "session"})
    )
    assert venire("score --from tool").status == 0
    tool.annotate("trace", answer, JUDGE, "fail")
    tool.annotate("trace", answer, "whole", "pass")
    tool.annotate("trace", first, JUDGE, "fail")  # it has two answers
    done = venire("label --from tool --json")
    assert "1 annotations" in done.err and json.loads(done.out)["not_judged_yet"] == 0
    with Store(project.store) as store, store.reading() as db:
        assert set(db.query("SELECT req_id, passed FROM labels")) == {
            (answer.id, 0),
            (answer.trace, 1),
        }


def test_a_pulled_file_gives_the_text_of_what_was_scored(tool, project, venire):
    call = tool.add(" ")
    project.configure(both_ways(tool))
    venire("score --from tool")
    assert venire("pull tool --out spans.jsonl").status == 0
    assert call.question in venire(f"failures {NAME} spans.jsonl").out


@only_phoenix
def test_check_lists_both_and_connects_only_when_live(tool, project, venire):
    project.configure(both_ways(tool, sink={"reasons": True, "project": "shp"}))
    listed = [(it["path"], it["sends"]) for it in json.loads(venire("check --json").out)["egress"]]
    assert listed == [
        ("evals.sources[0]", "requests for traces (phoenix)"),
        ("evals.sinks[0]", "verdicts with reasons (phoenix)"),
    ]
    assert not tool.requests
    done = venire("check --live --json")
    assert done.status == 1
    assert [it["ok"] for it in json.loads(done.out)["live_tools"]] == [True, False]


@only_phoenix
@pytest.mark.parametrize("side", ["sources", "sinks"])
def test_nothing_is_sent_under_a_faulty_block(tool, side, project, venire):
    good = both_ways(tool)
    for config, words in (
        (both_ways(tool, **{side: [tool.block(external=None)]}), "external"),
        (both_ways(tool, **{side: [tool.block(), tool.block()]}), "Repeats the id"),
        (both_ways(tool, **{side: [tool.block(kind="langfuse")]}), "`secret_key_env`"),
        (good | {"egress": {"hosts": ["localhost"]}}, "`egress.hosts`"),
    ):
        project.configure(config)
        done = venire("score --from tool")
        assert done.status == 2 and words in done.err
    assert not tool.requests


def test_a_plain_score_imports_none_of_this(project):
    project.configure(settings(CHECK))
    command = [sys.executable, "-X", "importtime", "-m", "venire", "score", project.log(rows(1))]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True)
    assert "venire.pipeline" in done.stderr and "venire.tracing_tools" not in done.stderr
