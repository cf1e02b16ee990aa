"""What the pages say."""

import html
import json
import re
from dataclasses import replace
from random import Random

import pytest
from labelling import CAPTURE, is_development, label, score, truth, validate, venire, wrong_every
from outcome_rows import DAY, START, outcome, verdicts
from reporting import configure, keep
from serving import in_process
from support import JUDGE, judge, rows, settings

from venire.evidence.reports.figures import Rate, figures_of
from venire.service.dashboard.charts import trend
from venire.store import Store
from venire.store.judging.rollups import EVER, roll_up
from venire.store.judging.saving import save_outcomes
from venire.store.reporting.browsing import Place, newest_outcomes
from venire.store.reporting.counts import Count, Scope

DOOR = "/tt/api/v1/outcomes"


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def read(client, path, status=200):
    reply = client.get(path)
    assert (reply.status_code, reply.headers["content-type"][:9]) == (status, "text/html")
    return words(reply.text)


@pytest.mark.parametrize("reach", [40, 10**6])
def test_paging_finds_each_match_once_in_order(store, reach):
    chance = Random(0)
    saved = [
        outcome(
            chance.choice((True, True, False, None)),
            START + chance.choice((n / 50, chance.uniform(0, 6), 2)) * DAY,  # some at one time
            model=chance.choice(("large", None)),
            tags=chance.choice((("a",), ("ab", "b"), (), ("x" * 700, "a"))),
            evaluator=chance.choice(("tone", "tone", "other")),
        )
        for n in range(300)
    ]
    with store.writing() as db:
        save_outcomes(db, saved[:250])
        roll_up(db)
        save_outcomes(db, saved[250:])
    latest = sorted(saved, key=lambda it: it.ts)[::-1]
    whole, since, until = Scope("tone", "v1"), START + 1.5 * DAY, START + 4.2 * DAY
    cases = [
        (whole, {}, lambda it: True),
        (whole, {"passed": [0]}, lambda it: it.passed is False),
        (replace(whole, model=""), {"cause": ["timeout"]}, lambda it: it.cause and not it.model),
        (replace(whole, tag="a"), {}, lambda it: "a" in it.tags),
        (
            replace(whole, since=since, until=until),
            {},
            lambda it: since <= it.ts.timestamp() < until,
        ),
    ]
    with store.reading() as db:
        for scope, alike, matches in cases:
            found, before = [], Place(EVER)
            while before:
                page, before = newest_outcomes(db, scope, alike, 7, before, reach)
                assert len(page) <= 7
                found += [it.req_id for it in page]
            wanted = [it.req_id for it in latest if it.evaluator == "tone" and matches(it)]
            assert found == wanted != []


def test_the_pages_agree_with_the_commands_and_looking_records_nothing(
    project, location, view, visitor
):
    quality = {"quality": {"enabled": True, "confidence": 0.9}}
    score(project, 400, wrong_every(20), settings(calibration=quality) | CAPTURE)
    label(project, range(300))
    client = visitor(view()["url"])
    overview, evidence = read(client, "/"), client.get("/judge").text
    with Store(project.store) as store, store.reading() as db:
        for table in ("validations", "attempts", "promotions", "calibrations"):
            assert not db.query(f"SELECT 1 FROM {table}")

    report = json.loads(venire(project, "report", "--json").stdout)[JUDGE]
    assert f"corrected {report['corrected']['rate']:.1%}" in overview
    assert f"As judged {report['pass_rate']:.1%} {report['interval'][0]:.1%}–" in overview
    assert re.search(r"Spent today \$0\.\d+ of \$5\.00", overview)
    assert "Drift unmeasured" in overview and "Validation ready to promote" in overview
    result = validate(project, "--dry-run")
    assert f"Kappa {result['kappa']:.3f}" in words(evidence)
    assert 'aria-label="Reliability for (no model)' in evidence
    disputed = {int(n) for n in re.findall(r"request\?id=r(\d+)", evidence)}
    assert disputed == set(filter(is_development, range(1, 300, 20))) != set(range(1, 300, 20))
    assert disputed

    assert "Record it" in evidence
    recorded = client.post(f"/validate?evaluator={JUDGE}", follow_redirects=True).text
    assert "Record it" not in recorded
    assert "Validation promoted" in read(client, "/")


def test_nothing_sent_for_labelling_depends_on_the_verdict(project, view, visitor, tmp_path):
    """Two stores differ in every verdict and reason, and are asked the same."""
    sent, numbers = [], sorted(range(40), key=is_development)
    records = [rows(1, n)[0] for n in numbers[:5] + numbers[-5:]]
    for flipped in (False, True):
        project.folder = tmp_path / str(flipped)
        project.folder.mkdir()
        score(project, records, lambda n, _, f=flipped: truth(n) != f, settings() | CAPTURE)
        client, wish = visitor(view()["url"]), {"evaluator": JUDGE, "holder": "1"}
        client.post("/name", data={"name": "Ann"})
        labelling = client.get("/label").text
        leased = client.post("/label-rows", json=wish).text
        keys = [json.loads(it) for it in re.findall(r"data-row='(.*?)'", leased)]
        peeks = {client.post("/label-progress", json=wish | {"rows": [it]}).text for it in keys}
        sent.append((labelling, sorted(leased.split("<article")), peeks))
    assert sent[0] == sent[1]
    assert len(keys) == 10 and not client.post("/label-rows", json=wish).text.strip()

    told = set()
    for key in keys:
        said = {"req_id": key[0], "metric": JUDGE, "source": "human", "pass": True}
        client.post(DOOR, json={"outcomes": [said]})
        after = words(client.post("/label-progress", json=wish | {"rows": [key]}).text)
        n = int(key[0][1:])
        if "the judge said" in after:
            assert f"the judge said {'fail' if truth(n) else 'pass'}" in after
            told.add(n)
    assert told == set(numbers[-5:])


def test_rows_go_to_one_person_until_they_are_handed_back(project, location, view, visitor):
    records = [row | {"model": f"m{n % 2}"} for n, row in enumerate(rows(40))]
    score(project, records)
    edited = records[30] | {"response": "Changed since it was judged"}
    client = visitor(view(project.log([*records[:25], *records[:3], edited, *rows(5, 100)]))["url"])

    def deal(holder, **wish):
        leased = client.post(
            "/label-rows", json={"evaluator": JUDGE, "holder": holder, **wish}
        ).text
        return [json.loads(it) for it in re.findall(r"data-row='(.*?)'", leased)]

    hands = [deal("0", model="m1"), deal("1"), deal("2"), deal("3")]
    assert all(int(req_id[1:]) % 2 for req_id, _ in hands[0])
    assert sorted(int(req_id[1:]) for hand in hands for req_id, _ in hand) == list(range(25))
    client.post("/label-return", json={"evaluator": JUDGE, "holder": "1"})
    client.post("/label-return", json={"evaluator": JUDGE, "holder": "1", "rows": hands[2]})
    assert sorted(deal("4")) == sorted(hands[1])
    assert "Answer 24" in read(client, "/request?id=r24")
    assert "was not captured" in read(client, "/request?id=r30")


def test_odd_outcomes_and_addresses(project, location, view, visitor):
    own = configure(project)
    outside = {"source": "judge", "evaluator": "theirs", "content_hash": "outside:tone"}
    keep(
        project,
        [
            *verdicts(70, 30, **own),
            outcome(None, **own, req_id="twice", content_hash="first"),
            outcome(False, 0, **own, req_id="twice", content_hash="second"),
            outcome(True, **own | {"eval_ver": "older"}),
            outcome(None, **outside, status="scored", cause=None, value=0.25, cost_usd=None),
        ],
    )
    client = visitor(view()["url"])
    overview = read(client, "/")
    assert "timeout 1" in overview and "other versions: older ( 1 outcome )" in overview
    assert "Mean value 25.0%" in overview
    assert "No verdict in this period" in read(client, "/?span=24h")
    assert "All 102 Pass 70 Fail 31 Judging failed 1" in read(client, "/outcomes")
    assert "All 1 Pass 1" in read(client, "/outcomes?version=older&model=&since=")
    assert "All 1 Pass 0 Fail 1" in read(client, "/outcomes?until=1970-01-01")
    assert "0.250" in read(client, "/outcomes?evaluator=theirs")
    assert "No labelled row has tested" in read(client, "/judge?evaluator=theirs")
    assert re.search(r"this id too: [^.]*, other content", read(client, "/request?id=twice"))
    assert "Cause: timeout" in read(client, "/request?id=twice&content=first")
    for query in ("tag=%00'%25", "model=%ED%A0%80", "since=9999-12-31&until=0001-01-01"):
        assert "Nothing matches" in read(client, f"/outcomes?{query}")
    for path in (
        "/outcomes?since=soon",
        "/outcomes?before=-1",
        "/outcomes?slice=length&value=long",
        "/?span=x",
        "/request",
    ):
        assert "This address is not valid" in read(client, path, 400)
    for path in ("/request?id=%00", "/outcomes?evaluator=x", "/label?evaluator=theirs"):
        assert "Go to the overview" in read(client, path, 404)


@pytest.mark.asyncio
async def test_an_empty_daemon_says_what_to_do_and_a_busy_one_how_it_is_paced(project):
    async with in_process(project, settings(judge(rate=0.5))) as daemon:
        client = daemon.client
        await client.post("/sign-in", data={"token": "admin-token"}, headers={"Origin": daemon.url})
        for path in ("/", "/outcomes", "/label"):
            assert "POST /v1/requests" in words((await client.get(path)).text)
        state = replace(daemon.service.evaluators[JUDGE], rate=0.125, backlog=0)
        daemon.service.evaluators = {JUDGE: state}
        overview = words((await client.get("/")).text)
        assert "Sampling 12.5% Paced down from 50%" in overview
        daemon.service.evaluators = {JUDGE: replace(state, stopped="No key.")}
        assert "judging has stopped No key." in words((await client.get("/")).text)
        daemon.reload({"evals": {"evaluators": []}})
        for path in ("/", "/label", "/judge"):
            assert "venire init" in words((await client.get(path)).text)


def test_a_report_keeps_to_its_filters_and_overwrites_no_input(project):
    records = [row | {"model": f"m{n % 2}"} for n, row in enumerate(rows(12))]
    score(project, records)
    log = project.log(records)
    gated = ("--html", "out.html", "--model", "m0", "--fail-under", "0.9", "--json")
    done = venire(project, "report", *gated, "--log", log)
    assert (done.returncode, json.loads(done.stdout)[JUDGE]["n"]) == (4, 6)
    text = words((project.folder / "out.html").read_text("utf-8"))
    assert sorted(re.findall(r"Question <(\d+)>", text)) == ["0", "6"]
    for target in (log, "venire.yaml", project.store, "-", "absent/out.html"):
        assert venire(project, "report", "--html", target, "--log", log).returncode == 2


@pytest.mark.parametrize(
    "names",
    [
        ("2026-12-31T23:00Z", "2027-01-01T00:00Z", "2027-01-01T03:00Z"),
        ("2026-12-31", "2027-01-01", "2027-01-04"),
        ("2026-W53", "2027-W01", "2027-W04"),
    ],
)
def test_a_trend_is_to_scale(names):
    def figures(passes):
        counts = [
            Count(0, "", "", "scored", "", passed, -1, "", "reported", 0, n, n, n, 0, 0, 0, 0)
            for passed, n in ((1, passes), (0, 1000 - passes))
        ]
        return figures_of(counts)

    periods = dict(zip(names, map(figures, (900, 800, 700)), strict=True))
    drawn = trend(periods, Rate(0.8, (0.7, 0.9)))
    heights = {percent: y for y, percent in drawn.grid}
    assert [(p.x, p.y) for p in drawn.points] == [
        *((0, heights[90]), (25, heights[80]), (100, heights[70]))
    ]
    assert drawn.corrected == (heights[80], heights[90], heights[70])
    assert all(0 <= p.top < p.y < p.bottom <= 100 for p in drawn.points)
