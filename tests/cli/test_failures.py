"""From a rate to a cause: stored metadata, `failures`, its themes and `outcomes --with-text`."""

import json
import re
import time

import pytest
import yaml
from agent_runs import run
from reporting import venire
from support import JUDGE, judge, rows, settings

from venire.cli.judged_text import as_row
from venire.mock import Answer, MockProvider
from venire.sources import Reader
from venire.store import Store
from venire.store.admin.purge import purge
from venire.store.admin.retention import expire_text
from venire.store.db.text import as_json

CHECK = "code-output-nonempty"
EMAIL = "ann@example.com"
THEMES = {
    "mode_1": {"name": "Wrong refund", "description": "It gives the wrong refund."},
    "mode_2": {"name": "Rude tone!", "description": "It is {{ rude }}."},
    "mode_3": {"name": "", "description": ""},
}


def traffic(count=200, broken="free", **more):
    """One row in ten is on the free plan. The `broken` plan's answers are empty."""
    return [
        row
        | {"metadata": {"plan": plan, "contact": EMAIL, "user_name": "Ann Lee", "note": "x" * 81}}
        | {"response": "" if plan == broken else "Yes.", **more}
        for n, row in enumerate(rows(count))
        for plan in ["pro" if n % 10 else "free"]
    ]


def checking(**more):
    return settings({"id": CHECK, "sample_rate": 1}, **more)


def stored_facets(project):
    with Store(project.store) as store, store.reading() as db:
        return [it for (it,) in db.query("SELECT facets FROM outcomes WHERE facets IS NOT NULL")]


def as_data(run, status=0):
    assert run.returncode == status, run.stderr
    return json.loads(run.stdout)


def test_stored_metadata_is_redacted_and_breaks_a_report_down(project, location):
    project.configure(checking())
    run = project.run("score", project.log(traffic()))
    assert f"{CHECK} failed 20, such as:" in run.stdout
    assert f"venire failures {CHECK} --run " in run.stdout
    facets = json.loads(stored_facets(project)[0])
    assert set(facets) == {"metadata.plan", "metadata.contact"}
    assert facets["metadata.contact"][0].startswith("[REDACTED_EMAIL_")

    report = as_data(project.run("report", "--by", "metadata.plan", "--json"))[CHECK]
    by_plan = report["by"]["metadata.plan"]
    assert {k: (it["n"], it["passed"]) for k, it in by_plan.items()} == {
        "pro": (180, 180),
        "free": (20, 0),
    }
    found = as_data(project.run("failures", CHECK, "--json"))
    (plan,) = (it for it in found["slices"] if it["kind"] == "metadata.plan")
    assert (plan["value"], plan["fails"], plan["share_of_fails"]) == ("free", 20, 1)

    with Store(project.store) as store:
        expire_text(store, 0.001)
    assert stored_facets(project) == []


def test_metadata_moves_with_an_export_unless_reasons_are_left_out(project):
    project.configure(checking())
    project.run("score", project.log(traffic(20)))
    before = stored_facets(project)
    project.run("store", "export", "bare.jsonl", "--no-reasons")
    assert "metadata.plan" not in (project.folder / "bare.jsonl").read_text()
    project.run("store", "export", "all.jsonl")
    project.store.parent.rename(project.folder / "old")
    assert project.run("store", "import", "all.jsonl").returncode == 0
    assert sorted(stored_facets(project)) == sorted(before)
    project.run("purge", "--id", "r0")
    assert len(stored_facets(project)) == 19


def test_a_log_supplies_the_metadata_that_the_store_does_not_keep(project):
    project.configure(checking() | {"dashboard": {"capture": {"reasons": False}}})
    log = project.log(traffic())
    project.run("score", log)
    assert stored_facets(project) == []
    shown = project.run("failures", CHECK, log).stdout
    assert "metadata.plan: free" in shown
    assert "prompt: Question <" in shown


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.csv", "id,prompt,response,plan\n1,Hi,Yo,pro\n2,Hi,Yo,free\n3,Hi,Yo,\n"),
        (
            "log.json",
            json.dumps(
                [row | {"plan": it} for row, it in zip(rows(2), ["pro", None], strict=True)]
            ),
        ),
    ],
)
def test_a_column_that_the_configuration_names_is_metadata(project, name, text):
    where = {"metadata": {"plan": "pro"}}
    project.configure(settings({"id": CHECK, "sample_rate": 1, "where": where}))
    (project.folder / name).write_text(text)
    assert "not used" not in project.run("score", name).stderr
    assert stored_facets(project) == ['{"metadata.plan":["pro"]}']


def test_compare_and_drift_name_the_slice_that_moved(project):
    project.configure(checking(drift={"detectors": ["psi-window-v1"]}))
    now = time.time()
    a = project.log(traffic(400, broken=None, ts=now - 3 * 86400), "a.jsonl")
    b = project.log(traffic(400, ts=now - 3600), "b.jsonl")
    compared = as_data(project.run("compare", a, b, "--json"), 4)["evaluators"][CHECK]
    moved = {(it["kind"], it["value"]): it for it in compared["moved"]}
    assert set(moved) == {("metadata.plan", "free"), ("length", "0 characters")}
    assert moved["metadata.plan", "free"]["after"]["fail_rate"] == 1
    project.run("score", a, b)
    assert "metadata.plan: free" in project.run("drift").stdout


def test_fails_with_their_text_are_a_log_that_score_reads(project):
    project.configure(checking())
    log = project.log(traffic(50))
    project.run("score", log)
    lacking = project.run("outcomes", "--verdict", "fail", "--with-text")
    assert (lacking.returncode, lacking.stdout) == (1, "")
    project.run("outcomes", "--verdict", "fail", "--with-text", log, "--out", "fails.jsonl")
    result = as_data(project.run("score", "fails.jsonl", "--json"))["evaluators"][CHECK]
    assert [it["trial"] for it in venire(project, "runs", "--json").json][-1] is True
    assert (result["scored"], result["passed"], result["judged_earlier"]) == (5, 0, 5)


CALL = {"type": "function", "function": {"name": "refund", "arguments": '{"order": 7}'}}
ASKED = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Refund me."}]
USED = [
    {"role": "assistant", "content": None, "tool_calls": [CALL | {"id": "c"}]},
    {"role": "tool", "tool_call_id": "c", "content": "Refunded."},
]
DONE = {"role": "assistant", "content": "Done."}


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Hi", "response": "Yo", "reference": ["a", "b"], "context": "Text."},
        {"prompt": "Hi", "response_a": "A", "response_b": "B", "tags": ["x"], "case": "c"},
        {"prompt": "Hi", "response": '{"a": 1}', "state": {"paid": True}, "ts": 1.8e9},
        {"messages": [*ASKED, USED[0]], "tools": [{"name": "refund", "parameters": {}}]},
        {"messages": [*ASKED, *USED, DONE], "metadata": {"a": {"b": 1}}, "session_id": "s"},
        {"messages": [*ASKED, DONE, {"role": "user", "content": "Thanks."}]},
    ],
)
def test_a_written_row_is_read_as_the_same_record(row):
    (record,) = Reader({}).read({"id": "r", **row}, "")
    assert list(Reader({}).read(json.loads(as_json(as_row(record))), "")) == [record]


def test_the_tools_that_were_called_are_kept(project):
    project.configure(settings({"id": CHECK, "sample_rate": 1, "unit": "session"}))
    project.run("score", project.log([{"id": "r", "messages": [*ASKED, *USED, DONE]}]))
    assert stored_facets(project) == ['{"tool":["refund"]}']


@pytest.fixture
def judged(project):
    """40 fails: 30 about refunds, 9 about tone and one about neither."""
    provider = MockProvider()

    def answer(request):
        if "mode_1" in request.instructions:
            return THEMES
        if "failure mode" in request.instructions:
            names = {"refund": "wrong-refund", "rude": "rude-tone"}
            return Answer(next((names[it] for it in names if it in request.text), "other"))
        n = int(request.text.partition("<")[2].partition(">")[0])
        return Answer(
            n >= 40, f"{'Bad refund' if n < 30 else 'It is rude' if n < 39 else 'Odd'} {n}"
        )

    provider.script(answer)
    project.configure(settings(judge(timeout="30s")))
    with provider.serve() as url:
        assert project.run("score", project.log(rows(50)), url=url).returncode == 0
        yield provider, lambda *it: project.run("failures", JUDGE, "--themes", *it, url=url), url


def test_themes_are_counted_paid_once_and_saved_as_an_evaluator(project, judged):
    provider, themes, url = judged
    assert as_data(themes("--dry-run", "--json"))["calls"] == 41
    assert len(provider.calls) == 50
    found = as_data(themes("--json", "--save", "themes.yaml"))["themes"]
    shares = {it["name"]: it["share"] for it in found["themes"]}
    assert shares == {"wrong-refund": 0.75, "rude-tone": 0.225, "other": 0.025}
    assert found["themes"][0]["interval"] == pytest.approx([0.5981, 0.8581], abs=1e-4)
    assert "wrong-refund: 75.0%" in themes().stdout
    assert as_data(themes("--from", "themes.yaml", "--json"))["themes"]["spent_usd"] == 0
    assert len(provider.calls) == 91
    (day,) = project.spend()
    assert (day.evaluator, day.calls) == (JUDGE, 91)
    assert list(as_data(project.run("report", "--json"))) == [JUDGE]

    project.configure(settings(*yaml.safe_load((project.folder / "themes.yaml").read_text())))
    provider.script(Answer("no-failure"))
    result = as_data(project.run("score", "log.jsonl", "--json", url=url))["evaluators"]
    assert result[f"{JUDGE}-themes"]["passed"] == 50


def test_the_purge_of_a_fail_erases_the_themes_and_that_of_a_pass_leaves_them(project, judged):
    _, themes, _ = judged

    def stored():
        with Store(project.store) as store, store.reading() as db:
            return {table: str(db.query(f"SELECT * FROM {table}")) for table in db.tables()}

    assert themes().returncode == 0
    assert venire(project, "purge", "--id", "r45").returncode == 0
    kept = stored()["themes"]
    assert "It gives the wrong refund." in kept and "Bad refund" not in kept
    erased = venire(project, "purge", "--id", "r3", "--json").json["erased"]
    assert erased == {"votes": 42, "outcomes": 42, "themes": 1}
    assert not re.search("wrong.refund|rude.tone", str(stored()), re.I)
    assert venire(project, "report", "--json").json[JUDGE]["n"] == 48


def test_themes_expire_and_are_not_kept_if_a_fail_is_purged_meanwhile(project, judged):
    provider, themes, _ = judged
    with Store(project.store) as store:

        def purge_one(_):
            purge(store, ["r3"])

        provider.script(purge_one, containing="Odd 39")
        done = themes()
        assert done.returncode == 1 and "purged in the meantime" in done.stderr
        with store.reading() as db:
            assert not db.query("SELECT 1 FROM themes")
            assert "wrong-refund" not in str(db.query("SELECT * FROM votes"))
        assert themes().returncode == 0
        for ttl, left in ((3600, 1), (1e-9, 0)):
            expire_text(store, ttl)
            with store.reading() as db:
                assert len(db.query("SELECT 1 FROM themes")) == left


def test_themes_stop_at_the_evaluators_cap(project, judged):
    provider, themes, _ = judged
    cap = float(provider.bill.usd)
    project.configure(settings(judge(cap=cap, timeout="30s")))
    assert themes().returncode == 3
    assert float(provider.bill.usd) == cap


def test_a_tool_that_failed_has_still_failed_in_a_regression_set():
    spans = run("t")
    spans[2] |= {"level": "ERROR", "statusMessage": "sent"}
    *_, trace = Reader({}, ["trace"]).read(spans, "")
    *_, again = Reader({}, ["trace"]).read(json.loads(as_json(as_row(trace))), "")
    assert [it.text for it in again.steps if it.kind == "tool_result"] == ["Error: sent"]
