"""The Overview and the Outcomes list in Chromium, held against what the terminal says."""

import json
import re
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import anyio
import httpx
import pytest
from anyio.from_thread import start_blocking_portal
from in_browser import beside, shown, sign_in
from labelling import number
from outcome_rows import DAY, START, verdicts
from playwright.sync_api import expect
from reporting import configure, keep, venire
from serving import bearer, in_process
from support import JUDGE, Project, judge, rows, settings

from venire import Record
from venire.mock import Answer, Failure, MockProvider

NOW = datetime.now(UTC)
LONG_NAME = "acme-fine-tuned-support-assistant-with-a-very-long-name-2026-rc1"
SMALL = ["gpt-6-luna-2026-01-01", "m1", "m2", "m3", "m4", LONG_NAME]
CRITERIA = {"grounded": "It claims nothing without a source.", "polite": "The reply is polite."}
TOPICS = {"billing": "About money", "bug": "Something is broken", "other": "Anything else"}


def traffic(start, count):
    """A row every two hours, up to now. `worst` is rare, and always fails."""
    for n in range(start, start + count):
        usual = ("gpt-6-luna", "openai/gpt-6-luna", "m0", SMALL[n // 12 % 6])[n % 4]
        yield Record(
            **rows(1, n)[0],
            response_a=f"Left {n}",
            response_b=f"Right {n}",
            model="worst" if n % 100 == 51 else usual,
            ts=NOW - timedelta(hours=2 * (179 - n), minutes=1),
            tags=(f"t{n % 2}",),
            metadata={"plan": "paid" if n % 5 else "free"},
        )


def answer(request):
    n = number(request)
    if "Left" in request.text:
        is_swapped = request.text.index("Left") > request.text.index("Right")
        place = "A" if n % 6 == 0 else "AB"[is_swapped == bool(n % 3 != 1)]
        return Answer(place, f"Response {place} is clearer.")
    if "polite" in request.instructions:
        said = {"polite": n % 10 != 0, "grounded": n % 4 != 0}
        return Answer(text=json.dumps({k: {"reason": "So.", "pass": v} for k, v in said.items()}))
    if "billing" in request.instructions:
        return list(TOPICS)[n % 5 % 3]
    return Answer(text="Hm.") if n % 45 == 7 else n % 3 != 0 and n % 100 != 51


def scored(project, records, config, respond=answer, **options):
    project.configure(config)
    beside(anyio.run, lambda: project.score(MockProvider(respond), records, config, **options))


@contextmanager
def serving(project, config, provider=None):
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(in_process(project, config, provider)) as daemon,
    ):
        yield daemon


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    """An earlier version's run, and then two runs of four kinds of evaluator."""
    project = Project(tmp_path_factory.mktemp("team"))
    scored(project, list(traffic(0, 48)), settings(judge(criteria="It helps.")))
    config = settings(
        judge(criteria="The reply does what the user asked."),
        judge(id="style", method="checklist", criteria=CRITERIA),
        judge(id="topic", method="classify", categories=TOPICS),
        judge(id="pair", method="pairwise"),
    )
    for start, count in (48, 60), (108, 72):
        scored(project, list(traffic(start, count)), config)
    with serving(project, config) as daemon:
        daemon.report = lambda *options: venire(project, "report", "--json", *options).json
        yield daemon


def card(page, name):
    return page.get_by_role("region", name=name, exact=True)


def ids_behind(page, href):
    """The rows that a link opens, over all of its pages."""
    ids = []
    while href:
        html = page.request.get(
            httpx.URL(page.url).join(href.replace("&amp;", "&")).__str__()
        ).text()
        ids += map(int, re.findall(r"request\?id=r(\d+)", html))
        href = next(iter(re.findall(r'rel="next" href="([^"]+)"', html)), None)
    return ids


def test_every_figure_is_the_terminals(team, page):
    sign_in(page, team.url)
    report = team.report()
    it = report[JUDGE]
    expect(card(page, JUDGE).locator(".headline")).to_contain_text(
        shown(it["pass_rate"], it["interval"])
    )
    pairs = report["pair"]["pairs"]
    assert pairs["a"]["rate"] < report["pair"]["pass_rate"]
    headline = card(page, "pair").locator(".headline")
    expect(headline).to_contain_text(f"A wins {shown(pairs['a']['rate'], pairs['a']['interval'])}")
    for name, text in CRITERIA.items():
        it, line = report[f"style/{name}"], card(page, "style").locator("summary", has_text=text)
        expect(line).to_contain_text(f"{it['pass_rate']:.1%} pass{it['interval'][0]:.1%}–")
    expect(card(page, "style").get_by_text("Spent today")).to_have_count(1)
    for name, it in report["topic"]["categories"].items():
        line = card(page, "topic").get_by_role("row").filter(has_text=TOPICS[name])
        expect(line).to_contain_text(f"{it['n']} {shown(it['share'], it['interval'])}")

    models = report[JUDGE]["by"]["model"]
    visible = card(page, JUDGE).locator(".breakdown tbody tr:visible")
    expect(visible.first).to_contain_text("worst")
    assert visible.count() < len(models)
    card(page, JUDGE).get_by_text("more models").click()
    for name, it in models.items():
        line = visible.filter(has=page.get_by_text(name, exact=True))
        expect(line).to_contain_text(shown(it["pass_rate"], it["interval"]))


@pytest.mark.parametrize("span", ["24h", "all"])
def test_a_count_opens_that_many_rows_the_latest_first(team, page, span):
    sign_in(page, team.url, f"/?span={span}")
    links = page.locator("main a[href*=outcomes]").evaluate_all(
        "all => all.map(it => [it.getAttribute('href'), it.textContent])"
    )
    kinds = set()
    for href, text in links:
        if JUDGE in href or not ("until" in href or "model" in href):
            count = re.search(r"(\d+) row" if "until" in href else r"(\d+)", text)[1]
            ids = ids_behind(page, href)
            assert (len(ids), ids) == (int(count), sorted(set(ids), reverse=True)), href
            kinds |= set(httpx.URL(href).params)
    assert kinds >= {"result", "model", "category", "version", "since", "until"}
    assert "cause" in kinds or span == "24h"
    fails = card(page, JUDGE).get_by_role("link", name=re.compile("^Read")).inner_text().split()[1]
    card(page, JUDGE).get_by_role("link", name="Where it fails").click()
    expect(page.locator("main")).to_contain_text(re.compile(rf"\b{fails} of \d+ verdicts"))


def test_the_chart_has_models_and_marks_and_a_day_opens_its_rows(team, page):
    sign_in(page, team.url)
    chart, day = card(page, JUDGE).locator(".chart"), (NOW - timedelta(2)).date().isoformat()
    assert {"worst", "gpt-6-luna"} < set(chart.locator(".model").all_text_contents())
    expect(chart.locator(".other")).to_have_count(1)
    changes = re.findall("From here: (.*)", "\n".join(chart.locator(".point").all_text_contents()))
    report, runs = team.report()[JUDGE], venire(team.project, "runs", "--json").json
    assert changes == [
        f"version {next(iter(report['other_versions']))[:8]}",
        f"version {report['eval_ver'][:8]}, run {runs[1]['id']}",
        f"run {runs[2]['id']}",
    ]
    expect(chart.locator(".mark")).to_have_count(3)
    point = chart.locator(".point", has_text=day)
    its = team.report("--model", "m0", "--by", "day")[JUDGE]["by"]["day"][day]
    expect(point).to_contain_text(f"m0: {its['pass_rate']:.1%}")
    point.click()
    expect(page.locator(".rows tbody tr")).to_contain_text([day] * 12)
    expect(page.locator(".rows tbody tr")).to_have_count(12)


@pytest.mark.parametrize(("each", "period"), [(20, "day"), (300, "hour")])
def test_three_days_are_drawn_by_hour_only_if_they_have_the_rows(project, each, period):
    own = configure(project)
    days = [verdicts(each, 1, **own | {"ts": START + n * DAY}) for n in range(3)]
    keep(project, [it for day in days for it in day])
    out = project.folder / "out.html"
    beside(venire, project, "report", "--html", out)
    assert f"As judged, by {period}" in out.read_text("utf-8")


def test_filters_offer_what_exists(team, page):
    sign_in(page, team.url, "/outcomes?evaluator=topic")
    run = venire(team.project, "runs", "--json").json[1]["id"]
    wanted = range(48, 180)
    for name, offered, pick, matches in (
        ("tag", ["t0", "t1"], "t0", lambda n: n % 2 == 0),
        ("category", list(TOPICS), "billing", lambda n: n % 5 % 3 == 0),
        ("facet", ["plan: free", "plan: paid"], "plan: free", lambda n: n % 5 == 0),
        ("run", None, run, lambda n: n < 108),
    ):
        field = page.locator(f"select[name={name}]")
        assert not offered or field.locator("option").all_inner_texts() == ["Any", *offered]
        field.select_option(label=pick)
        with page.expect_navigation():
            page.get_by_role("button", name="Filter").click()
        wanted = list(filter(matches, wanted))
        expect(page.get_by_role("link", name=f"All {len(wanted)}", exact=True)).to_be_visible()
        assert ids_behind(page, page.url) == wanted[::-1] != []
    assert ids_behind(page, "./outcomes?slice=metadata.plan") == []
    assert len(ids_behind(page, "./outcomes?slice=tool")) == 132


def test_a_swapped_pairs_reason_names_the_response_that_won(team, page):
    sign_in(page, team.url, "/outcomes?evaluator=pair&result=b")
    page.locator(".rows a").first.click()
    expect(page.get_by_text("Response B is clearer")).to_have_count(2)
    expect(page.get_by_text("Response A is clearer")).to_have_count(0)


def test_a_phone_keeps_the_intervals_and_every_colour_is_plain(team, page):
    page.set_viewport_size({"width": 360, "height": 700})
    sign_in(page, team.url)
    page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    it = team.report()[JUDGE]["by"]["model"][LONG_NAME]
    line = card(page, JUDGE).get_by_role("row").filter(has_text=LONG_NAME)
    interval = line.get_by_text(shown(0, it["interval"]).split()[1], exact=True).bounding_box()
    name = line.get_by_text(LONG_NAME).bounding_box()
    assert name["x"] + name["width"] < interval["x"] < interval["x"] + interval["width"] <= 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    sheets = page.evaluate(
        "[...document.styleSheets].flatMap(it => [...it.cssRules]).map(it => it.cssText)"
    )
    assert sheets and "light-dark(" not in "".join(sheets)
    for scheme, colour in ("light", "rgb(255, 255, 255)"), ("dark", "rgb(24, 27, 34)"):
        page.emulate_media(color_scheme=scheme)
        expect(card(page, JUDGE)).to_have_css("background-color", colour)


def test_a_report_file_has_the_latest_fails_and_says_where_there_is_no_verdict(team, page):
    out = team.project.folder / "out.html"
    team.report("--html", out, "--evaluator", JUDGE)
    page.goto(out.as_uri())
    fails = [f"r{n}" for n in range(179, 47, -1) if n % 3 == 0 or n % 100 == 51]
    expect(page.locator("article.example code")).to_have_text(fails[:25])
    team.report("--html", out, "--until", (NOW - timedelta(12)).date())
    page.reload()
    for name in JUDGE, "topic", "pair":
        expect(card(page, name)).to_contain_text("No verdict in this period.")
    expect(card(page, "style").get_by_text("no verdict", exact=True)).to_have_count(2)


def test_a_report_on_one_model_has_only_its_drift(project, page):
    own = configure(project, drift={"detectors": ["psi-window-v1"]})
    before = [*verdicts(270, 30, model="calm", **own), *verdicts(270, 30, model="moved", **own)]
    later = own | {"ts": START + 2 * DAY}
    after = [*verdicts(270, 30, model="calm", **later), *verdicts(90, 210, model="moved", **later)]
    keep(project, before + after)
    out = project.folder / "out.html"
    for model, said in ("calm", "Drift clean"), ("moved", "Drift drifting moved: 30%, usually 90%"):
        venire(project, "report", "--model", model, "--html", out)
        page.goto(out.as_uri())
        expect(page.locator(".facts")).to_contain_text(said)


def refresh(page):
    """What the page does by itself every few seconds."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def test_the_page_is_live_and_says_at_once_what_has_stopped(project, page):
    provider, config = MockProvider(Failure(503)), settings()
    with serving(project, config, provider) as daemon:

        def send(records):
            body = {"requests": records}
            page.request.post(f"{daemon.url}/v1/requests", data=body, headers=bearer("admin"))

        sign_in(page, daemon.url)
        page.get_by_text("What the words mean").click()
        time, notices = page.locator("time").inner_text(), page.locator("#notices")
        send(rows(12))
        expect(notices).to_contain_text(re.compile("provider does not answer.*503.*kept", re.S))
        assert daemon.service.evaluators[JUDGE].stopped is None  # that takes five minutes
        expect(card(page, JUDGE)).to_contain_text("Sampling stopped")
        provider.script(True)
        expect(card(page, JUDGE)).to_contain_text("12 verdicts")
        expect(notices).to_be_empty()
        expect(page.locator("time")).not_to_have_text(time)
        expect(page.locator(".glossary dl")).to_be_visible()

        plan = daemon.service.config.plan
        own = replace(plan, evaluators=(replace(plan.evaluators[0], cap=1),))
        for changed, name, key in (
            (own, "its own daily cap", "raise max_usd_per_day"),
            (replace(plan, total_cap=1), "cap of all evaluators", "raise evals.max_usd_per_day"),
        ):
            daemon.service.config = replace(daemon.service.config, plan=changed)
            refresh(page)
            expect(notices).to_contain_text(re.compile(f"{name} is used up.*{key}", re.S))
            expect(card(page, JUDGE)).to_contain_text("Sampling stopped")
    refresh(page)
    expect(page.get_by_role("alert")).to_contain_text("Venire does not answer")


def test_view_follows_a_stopped_run_its_rescore_and_a_new_configuration(project, page, view):
    records = rows(40)
    calls = iter(range(1000))

    def stopping(_):
        return next(calls) < 5 or Failure("no_credit")

    scored(project, records, settings(), stopping, concurrency=1)
    sign_in(page, view(project.log(records))["url"])
    expect(page.locator("#notices")).to_contain_text(
        re.compile("stopped at 5 of 40 sampled rows.*credit.*again", re.S)
    )
    expect(card(page, JUDGE)).to_contain_text("Without a verdict 35 not reached by a run 35")

    scored(project, records, settings(judge(criteria="Stricter.")), lambda it: number(it) < 10)
    refresh(page)
    expect(page.locator(".big")).to_have_text("25.0%")
    expect(page.locator("#notices")).to_be_empty()
    page.get_by_role("link", name="Read 30 fails").click()
    # The rows have no time, so the file's last comes first.
    expect(page.locator(".rows a")).to_have_text([f"Question <{n}>" for n in range(39, 9, -1)])
    page.get_by_role("link", name="Label", exact=True).click()
    page.get_by_label("Your name").fill("tester")
    page.keyboard.press("Enter")
    expect(page.locator("#row")).to_contain_text("Question <")

    (project.folder / "venire.yaml").write_text("evals: [")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("main")).to_contain_text("the old one stays in force")
    expect(page.locator(".big")).to_have_text("25.0%")


def test_a_run_that_its_cap_stopped_says_how_many_rows_it_lacks(project):
    scored(project, rows(90), settings(judge() | {"max_usd_per_day": 0.02}), True)
    out = project.folder / "out.html"
    lacking = beside(venire, project, "report", "--json", "--html", out).json[JUDGE]["refused"]
    assert 0 < lacking < 90
    assert f"{lacking} of 90 sampled rows were not judged." in out.read_text("utf-8")


def test_a_criterion_that_a_yes_fails_says_so_to_readers_and_labellers(project, page):
    criteria = {"solved": "Is it solved?", "rude": "Is it rude?"}
    config = settings(judge(id="c", method="checklist", criteria=criteria, yes_fails=["rude"]))
    scored(project, rows(2), config, None)
    with serving(project, config) as daemon:
        sign_in(page, daemon.url)
        asked = ["Is it solved?", "Is it rude? (Yes is a fail.)"]
        expect(page.locator(".what .soft")).to_have_text(asked)
        page.goto(f"{daemon.url}/label?evaluator=c/rude")
        page.get_by_label("Your name").fill("tester")
        page.keyboard.press("Enter")
        expect(page.locator(".question")).to_have_text(asked[1])


def test_a_card_leads_to_its_own_runs_and_a_run_puts_idle_evaluators_last(project, page):
    config = settings(judge(id="idle") | {"where": {"tags": "absent"}}, judge())
    config["evals"]["evaluators"][0]["use"] = JUDGE
    scored(project, rows(3), config)
    with serving(project, config) as daemon:
        sign_in(page, daemon.url)
        card(page, JUDGE).locator("a[href*=runs]").click()
        expect(page.locator(".listing")).to_contain_text("3 verdicts")
        page.locator(".listing a").click()
        expect(page.locator(".listing td:first-child b")).to_have_text([JUDGE, "idle"])
        expect(page.locator(".listing .badge")).to_have_count(1)


def test_an_answer_that_two_models_gave_is_credited_to_each(project, page):
    scored(project, [rows(1)[0] | {"model": name} for name in ("one", "two")], settings())
    with serving(project, settings()) as daemon:
        for name in "one", "two":
            sign_in(page, daemon.url)
            page.get_by_role("row").filter(has_text=name).get_by_role("link", name="1").click()
            page.locator(".rows a").click()
            expect(page.locator(".heading")).to_contain_text(f"answered by {name}")
