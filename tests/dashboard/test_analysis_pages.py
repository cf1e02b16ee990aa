"""Runs, failures, versions and timelines, in Chromium. Their figures must be the commands'."""

import json
import re

import pytest
from in_browser import beside, shown, sign_in
from labelling import CAPTURE, score
from playwright.sync_api import expect
from reporting import venire
from serving import TOKENS
from support import Project, judge, rows, settings

from venire import Record
from venire.demo import showcase
from venire.judges.record import Tool, TraceStep
from venire.store import Store

MARKUP = "\"'></div></title><script>alert(1)</script><a id=planted href=x>{{ 7 * 7 }}</a>"
PANEL = showcase.JUDGE


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """`demo --view`, and a project in which the commands read the same store."""
    project = Project(tmp_path_factory.mktemp("demo"))
    (project.folder / "venire.yaml").write_text(json.dumps(showcase.settings()))
    with project.start("demo", "--view", "--json", "--store", project.store, env=TOKENS) as process:
        try:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            project.url = json.loads(line)["url"]
            yield project
        finally:
            process.kill()


def visit(page, url, path):
    if page.context.cookies():
        page.goto(url + path)
    else:
        sign_in(page, url, path, "Tester")
    expect(page).not_to_have_title(re.compile("^Working"))
    page.wait_for_load_state()


def said(project, *arguments):
    return beside(venire, project, *arguments, "--json").json


def test_two_runs_are_compared_with_the_rows_that_got_worse(demo, page):
    visit(page, demo.url, "/runs")
    report = said(demo, "report", "--run", "week-2")[PANEL]
    week = page.get_by_role("row").filter(has_text="week-2")
    expect(week).to_contain_text(shown(report["pass_rate"], report["interval"]))
    expect(page.get_by_role("row")).to_have_count(1 + len(said(demo, "runs")))

    page.get_by_role("button", name="Compare").click()
    result = said(demo, "compare", "suite-before", "suite-after")["evaluators"][PANEL]
    expect(page.locator(".conclusion")).to_have_text("B is WORSE than A.")
    sides = [shown(result[it]["pass_rate"], result[it]["interval"]) for it in "ab"]
    change = f"{100 * result['difference']:+.1f} points"
    expect(page.locator(".sides .large")).to_contain_text([*sides, change])
    expect(page.locator(".worse .pair > :last-child .id")).to_have_text(result["regressions"])
    a, b = page.locator(".worse").first.locator(".pair > div").all()
    expect(a).to_contain_text(re.compile("pass.*free for 30 days", re.S))
    expect(b).to_contain_text(re.compile("fail.*close after 14 days", re.S))
    assert a.bounding_box()["y"] == b.bounding_box()["y"]
    a.get_by_role("link").click()
    expect(page.locator(".heading")).to_contain_text("run suite-before")
    expect(page.locator(".turn.judged")).to_contain_text("free for 30 days")

    visit(page, demo.url, "/compare?a=suite-before&b=suite-after")
    page.get_by_role("link", name="returns", exact=True).click()
    fails = result["moved"][0]["after"]["fails"]
    expect(page.locator(".rows tbody .badge")).to_have_text(["fail"] * fails)

    visit(page, demo.url, "/compare?a=week-1&b=week-2")
    expect(page.locator("main")).to_contain_text(f"another version judged each run: {PANEL}")
    visit(page, demo.url, "/compare?a=agent&b=week-2")
    expect(page.locator("main")).to_contain_text("cannot be compared")
    visit(page, demo.url, "/run?id=absent")
    expect(page.locator("main")).to_contain_text("No run has the id or name")


def test_failures_are_shown_by_slice_and_theme_and_looking_spends_nothing(demo, page):
    spent, found = demo.used_usd(), said(demo, "failures", PANEL)
    visit(page, demo.url, "/failures")
    expect(page.locator("main")).to_contain_text(f"{found['fails']} of {found['n']} verdicts")
    rates = [shown(it["fail_rate"], it["interval"]) for it in found["slices"]]
    expect(page.locator(".slices .figures")).to_contain_text(rates)
    theme = page.locator(".theme").filter(has_text="wrong-policy")
    expect(theme.locator(".fails li")).to_contain_text(["The policy gives 30 days"] * 3)
    (returns,) = (it for it in found["slices"] if it["value"] == "returns")
    page.get_by_role("link", name="returns", exact=True).click()
    expect(page.locator(".rows tbody .badge")).to_have_text(["fail"] * returns["fails"])

    visit(page, demo.url, "/failures?run=suite-after")
    expect(page.locator("main")).to_contain_text("No themes are stored")
    assert demo.used_usd() == spent


def test_a_session_is_a_timeline_under_its_verdict_and_has_none_for_a_labeller(demo, page):
    visit(page, demo.url, "/request?id=session-13")
    verdict, timeline = page.locator(".outcome"), page.locator(".timeline")
    expect(verdict).to_contain_text("Step 13: The return was never booked")
    assert verdict.bounding_box()["y"] < timeline.bounding_box()["y"]
    expect(page.locator("#step-13")).to_contain_text("Done. The label")
    call = page.locator(".step-tool_call").last
    expect(call.locator("dt")).to_have_text(["order", "items", "refund_to"])
    assert '{\n  "order": "A-7012",' in page.locator(".step-tool_result").first.inner_text()
    folded = page.get_by_text("Would you like to send it back?")
    expect(folded).to_be_hidden()
    page.get_by_text("Turn 1").click()
    expect(folded).to_be_visible()

    visit(page, demo.url, "/label?evaluator=demo-session")
    expect(page.locator("#row .timeline")).to_contain_text("create_return")
    assert not re.search("named|went wrong|was (never )?booked", page.locator("#row").inner_html())


def test_a_row_has_its_checklist_and_its_category(demo, page):
    (row, *_) = said(demo, "failures", "demo-checklist/polite")["examples"]
    visit(page, demo.url, f"/request?id={row['req_id']}")
    expect(page.locator(".checklist header")).to_contain_text("2 of 3 pass")
    expect(page.locator(".criterion > p:first-child")).to_contain_text(
        ["pass on-topic", "pass accurate", "fail polite It is courteous"]
    )
    topic = page.locator(".heading .badge").inner_text()
    expect(page.locator(".categories [aria-current] b")).to_have_text(topic)
    expect(page.locator(".categories li")).to_have_count(4)


def test_each_version_has_its_rate_its_date_and_its_criteria(demo, page):
    visit(page, demo.url, "/versions")
    now = said(demo, "report")[PANEL]
    (earlier,) = now["other_versions"]
    then = said(demo, "report", "--eval-ver", earlier)[PANEL]
    rates = [shown(it["pass_rate"], it["interval"]) for it in (now, then)]
    expect(page.locator(".version")).to_contain_text(rates)
    began = said(demo, "runs")[0]["started_at"][:10]
    expect(page.locator(".version").last).to_contain_text(f"First judged {began}")
    expect(page.locator(".version").last).to_contain_text("pass a reply that is friendly")
    expect(page.locator(".version del")).to_have_text("If in doubt, pass a reply that is friendly.")


def test_the_judge_page_says_why_the_better_figure_is_not_enough_and_breaks_no_word(demo, page):
    for width in 1280, 360:
        page.set_viewport_size({"width": width, "height": 700})
        visit(page, demo.url, "/judge")
        badges = page.locator("#disputed .badge").all()
        assert badges and all(it.bounding_box()["height"] < 25 for it in badges)
    expect(page.locator("#summary")).to_contain_text(
        "relied on for model-small (94%), but needs more labels for model-large"
    )


def test_every_page_of_the_demo_says_that_it_is_scripted_and_fits_a_phone(demo, page):
    page.set_viewport_size({"width": 360, "height": 700})
    paths = "/ /outcomes /failures /runs /run?id=week-3 /judge /versions /request?id=demo-07"
    paths += " /compare?a=suite-before&b=suite-after /request?id=trace-3 /label"
    for path in paths.split():
        visit(page, demo.url, path)
        expect(page.get_by_text("labels are scripted")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    expect(page.locator("#row")).to_contain_text("order A-")
    with Store(demo.store) as store, store.reading() as db:
        assert db.query("SELECT DISTINCT annotator FROM labels") == [("scripted",)]


def test_logged_text_stays_text_and_each_model_is_credited_with_its_own(project, view, page):
    steps = (
        TraceStep("user", f"Question <99> {MARKUP}"),
        TraceStep("tool_call", name=MARKUP, arguments={MARKUP: MARKUP}),
        TraceStep("tool_result", '{"n":12345678901234567890.10,"n":[' + "[" * 5000, MARKUP),
        TraceStep("tool_result", '{"n":12345678901234567890.10,"n":2}'),
        TraceStep("no_output"),
    )
    trace = Record("t", "?", "", unit="trace", steps=steps, tools=(Tool(MARKUP, MARKUP),))
    config = settings(judge(criteria=MARKUP), judge(id="judge-goal-reached")) | CAPTURE
    for name in ("first", "second"):
        records = [
            row
            | {"prompt": row["prompt"] + MARKUP, "response": f"{name} {MARKUP}"}
            | {"model": name, "tags": [MARKUP] * (n < 10)}
            for n, row in enumerate(rows(30))
        ]
        twin = {"id": "twin", "prompt": "Question <50>", "response": "Alike.", "model": name}

        def verdict(n, _, name=name):
            return {"reason": MARKUP, "pass": name == "first" or n >= 10}

        beside(score, project, [*records, twin, trace], verdict, config)
    a, b = (it["id"] for it in said(project, "runs"))
    url = view()["url"]
    for path in (f"/compare?a={a}&b={b}", f"/failures?run={b}", "/versions", "/request?id=t"):
        visit(page, url, path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("#planted")).to_have_count(0)
    expect(page.locator(".timeline")).to_contain_text('"n": 12345678901234567890.10, "n": 2')
    for model in ("first", "second"):
        visit(page, url, f"/outcomes?model={model}")
        page.get_by_role("link", name="Question <50>").click()
        expect(page.locator(".heading")).to_contain_text(f"answered by {model}")
