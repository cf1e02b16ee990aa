"""The methods `checklist`, `classify` and `claims`, from the reply to labels and validation."""

import json
import re
from decimal import Decimal

import pytest
from batching import MODELS, mock
from serving import in_process
from support import environment, judge, panel, rows, settings

from venire import Venire
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.stats.rates import wilson
from venire.judges import Record, TraceStep
from venire.judges.scales import Categories, Levels
from venire.mock import Failure, MockProvider
from venire.service.dashboard.labelling import choices_of, label_page

pytestmark = pytest.mark.asyncio

CRITERIA = {"kind": "It is kind.", "Brief": "It is brief.", "right": "It is right."}
IDS = [f"own/{name}" for name in CRITERIA]
CHECKLIST = {"method": "checklist", "criteria": CRITERIA}
CLASSIFY = {"method": "classify", "categories": {"Bill": "Money.", "bug": "Faults.", "A": "Else."}}
CLAIMS = {"method": "claims"}


def own(keys, **more):
    return settings(judge(id="own", **keys, **more))


def on_a_panel(keys):
    entry = panel(method=keys["method"], early_stop=True) | {"id": "own"}
    entry["judge"] |= keys | {"method": "panel"}
    return settings(entry)


def number(call):
    return int(re.search(r"<(\d+)>", call.text)[1])


def ticks(call):
    """The nth criterion fails every (n + 1)th row."""
    numbered = enumerate(CRITERIA, 2)
    return {name: {"reason": name, "pass": number(call) % n > 0} for n, name in numbered}


def sort(call):
    return ("Bill", "Bill", "bug", "A")[number(call) % 4]


def passes(summary):
    return [it.passed for it in summary.evaluators.values()]


def configure(project, config):
    """With its keys in order, since that of criteria and categories is part of the prompt."""
    (project.folder / "venire.yaml").write_text(json.dumps(project.complete(config)))


def command(project, *arguments):
    run = project.run(*arguments, "--json")
    assert run.stdout, run.stderr
    return json.loads(run.stdout)


@pytest.mark.parametrize("vendor", [None, *MODELS])
async def test_a_checklist_buys_each_row_once_live_or_in_a_batch(project, vendor):
    provider = mock(ticks) if vendor else MockProvider(ticks, latency=0.001)
    config = own(CHECKLIST, model=MODELS[vendor or "anthropic"])
    summary = await project.score(provider, rows(240), config, batch=bool(vendor))
    assert (list(summary.evaluators), passes(summary)) == (IDS, [120, 160, 180])
    assert (len(provider.calls), summary.exit_status()) == (240, 0)
    assert {(it.metric, it.reason) for it in project.outcomes()} == set(
        zip(IDS, CRITERIA, strict=True)
    )
    bill = pytest.approx(float(provider.bill.usd))
    assert sum(it.spent_usd for it in summary.evaluators.values()) == bill
    assert sum(it.cost_usd for it in project.outcomes()) == bill
    assert [it.evaluator for it in project.spend(provider.clock)] == ["own"]


@pytest.mark.parametrize("batch", [False, True])
async def test_a_checklist_has_one_cap_and_every_paid_row_counts(project, batch):
    provider = mock(ticks) if batch else MockProvider(ticks, latency=0.002)
    summary = await project.score(provider, rows(600), own(CHECKLIST, cap=0.12), batch=batch)
    assert Decimal("0.1") < provider.bill.usd <= Decimal("0.12")
    for result in summary.evaluators.values():
        assert result.scored == len(provider.calls)
        assert result.rate_n > 0.95 * result.scored
    assert summary.exit_status() == 3


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(
    "damage", ["", ', "Brief": true', ', "Brief": {"pass": true, "pass": false}']
)
async def test_a_criterion_without_an_answer_fails_alone(project, damage, batch):
    reply = f'```json\n{{"KIND": {{"pass": "true"}}, "right": {{"pass": false}}{damage}}}\n```'
    provider, config = mock(reply), own(CHECKLIST)
    for retry_failed, calls in ((True, 2), (False, 2), (True, 4)):
        summary = await project.score(provider, rows(2), config, batch, retry_failed=retry_failed)
        found = [(it.scored, it.passed, it.causes) for it in summary.evaluators.values()]
        assert found == [(2, 2, {}), (0, 0, {"unreadable_reply": 2}), (2, 0, {})]
        assert len(provider.calls) == calls


async def test_the_daemon_buys_a_checklist_once_and_paces_its_criteria_together(project):
    provider = MockProvider(ticks)
    async with in_process(project, own(CHECKLIST, cap=0.1), provider) as daemon:
        await daemon.post(rows(24))
        await daemon.drained()
        assert (len(provider.calls), len(project.outcomes())) == (24, 72)
        await daemon.daemon.heartbeat.beat()
        queues = daemon.service.queues.values()
        assert len({(it.state.used, it.state.rate, it.pacer.cost) for it in queues}) == 1
        a_row = float(provider.bill.usd) * 1e9 / 24
        assert sum(it.pacer.cost for it in queues) == pytest.approx(a_row)


async def test_a_panel_decides_each_criterion_by_its_own_majority(project):
    def answer(call):
        said = {"kind": True, "Brief": "gemini" in call.model, "right": "claude" not in call.model}
        return {name: {"reason": "So.", "pass": it} for name, it in said.items()}

    provider = MockProvider(answer)
    assert passes(await project.score(provider, rows(5), on_a_panel(CHECKLIST))) == [5, 0, 5]
    assert len(provider.calls) == 15


async def test_each_criterion_is_labelled_and_validated_alone(project, location):
    example = rows(1)[0] | {"label": dict.fromkeys(CRITERIA, "fail")}
    configure(project, config := own(CHECKLIST, examples=[example]))
    await project.score(MockProvider(ticks), rows(61), config)
    labels = [{"req_id": f"r{n}", "label": "pass" if n % 2 else "fail"} for n in range(61)]
    for name in IDS[:2]:
        command(project, "label", project.log(labels, "labels.jsonl"), "--metric", name)
    found = command(project, "validate")
    assert [(found[name]["n"], found[name]["kappa"]) for name in IDS] == [
        (60, 1),  # the example is left out
        (60, pytest.approx(0)),
        (0, None),
    ]
    assert list(command(project, "report", "--evaluator", "own")) == IDS
    for name, count in ("own", 3 * 61), (IDS[0], 61), ("ow", 0):
        assert len(project.run("outcomes", "--evaluator", name).stdout.splitlines()) == count


@pytest.mark.parametrize("passing", [{}, {"passes": ["bug", "A"]}])
async def test_categories_are_reported_labelled_and_validated(project, location, passing):
    configure(project, config := own(CLASSIFY | passing))
    summary = await project.score(MockProvider(sort), rows(400), config)
    assert summary.evaluators["own"].categories == {"Bill": 200, "bug": 100, "A": 100}
    assert {(it.category, it.winner, it.passed) for it in project.outcomes()} == {
        (name, None, name != "Bill" if passing else None) for name in CLASSIFY["categories"]
    }
    labels = [{"req_id": f"r{n}", "label": ("bill", "Bill", "BUG", "A")[n % 4]} for n in range(300)]
    labels[2]["label"] = "A"
    command(project, "label", project.log(labels, "labels.jsonl"))
    found = command(project, "validate")["own"]
    assert found["confusion"]["counts"] == [[150, 0, 0], [0, 74, 0], [0, 1, 75]]
    assert (found["promoted"], found["tpr"]) == (True, 1 if passing else None)
    report = command(project, "report")["own"]
    assert (report["pass_rate"], report["pairs"]) == (0.5 if passing else None, None)
    assert report["categories"]["bug"]["share"] == 0.25
    assert report["categories"]["bug"]["interval"] == pytest.approx([0.21, 0.295], abs=0.003)
    assert "25.0%" in project.run("report").stdout
    project.run("report", "--html", "report.html")
    assert "<td><b>bug</b>" in (project.folder / "report.html").read_text()


async def test_the_label_page_offers_categories_and_the_route_takes_them(project):
    config = settings(judge(id="own", **CLASSIFY), outcomes={"api_enabled": True})
    async with in_process(project, config, MockProvider(sort)) as daemon:
        await daemon.post(rows(4))
        await daemon.drained()
        page = await daemon.service.reader.read(label_page, daemon.service.config, "own", "")
        assert [it.fields for it in page["choices"]] == [
            {"category": name} for name in CLASSIFY["categories"]
        ]
        label = {"req_id": "r2", "metric": "own", "source": "human", "category": "bug"}
        await daemon.client.post("/tt/api/v1/outcomes", json={"outcomes": [label]})
        page = await daemon.service.reader.read(label_page, daemon.service.config, "own", "")
    assert page["assessment"].result.confusion.counts == ((0, 0, 0), (0, 1, 0), (0, 0, 0))


async def test_a_panel_that_splits_over_categories_abstains(project):
    by_seat = {"c": "bug", "gp": "Bill", "ge": "A"}

    def answer(call):
        return next(it for key, it in by_seat.items() if call.model.startswith(key))

    await project.score(MockProvider(answer), rows(1), on_a_panel(CLASSIFY))
    assert [(it.status, it.category) for it in project.last_outcomes] == [("abstained", None)]


def claimed(*supported):
    return {"claims": [{"claim": f"c{n}", "supported": it} for n, it in enumerate(supported)]}


@pytest.mark.parametrize(
    ("reply", "value", "passed", "reason"),
    [
        (claimed(True, False, True, True), 0.75, True, "Unsupported (1 of 4): c1"),
        (claimed(False, "false", True, True), 0.5, False, "Unsupported (2 of 4): c0 | c1"),
        (claimed(), 1, True, "no claims"),
        (claimed(True, None), None, None, "no `supported`"),
        ({"claims": [{"claim": "<the claim>", "supported": True}]}, None, None, "not filled in"),
        ({"claims": {}}, None, None, "no list"),
        ({"category": "x", "pass": True}, None, None, "no list"),
    ],
)
async def test_claims(project, reply, value, passed, reason):
    records = [rows(1)[0] | {"context": "Facts."}, *rows(1, 1)]
    await project.score(MockProvider(reply), records, own(CLAIMS, threshold=0.75))
    outcome, without_context = project.last_outcomes
    assert (outcome.value, outcome.passed, reason in outcome.reason) == (value, passed, True)
    assert without_context.cause == "missing_field"


@pytest.mark.parametrize("keys", [CHECKLIST, CLASSIFY, CLAIMS])
@pytest.mark.parametrize("unit", ["call", "trace", "session"])
async def test_each_method_judges_each_unit_on_a_panel_in_a_batch(project, keys, unit):
    config = on_a_panel(keys | {"prompt": "Look at {{ response }} for {{ metadata.plan }}."})
    config["evals"]["evaluators"][0]["unit"] = unit
    steps = (TraceStep("user", "Q"), TraceStep("retrieval", "Facts."), TraceStep("output", "A"))
    whole = {"unit": unit, "steps": steps, "retrieved": "Facts."}
    more = {"context": "Facts."} if unit == "call" else whole
    provider = mock(True)
    await project.score(
        provider, [Record("1", "Q", "A", metadata={"plan": 0}, **more)], config, True
    )
    assert {it.status for it in project.last_outcomes} == {"scored"}
    assert [call.batch and "Facts." in call.text for call in provider.calls] == [True, True]


async def test_every_criterion_gets_its_reason_though_none_is_stored(project):
    config = own(CHECKLIST) | {"dashboard": {"capture": {"reasons": False}}}
    provider = MockProvider(ticks, latency=0.001)
    with Venire(
        project.complete(config),
        store=project.store,
        environ=environment(),
        transport=provider.transport(),
    ) as it:
        outcomes = [outcome async for outcome in it.score(rows(20))]
    assert {(it.evaluator, it.reason) for it in outcomes} == set(zip(IDS, CRITERIA, strict=True))
    assert (len(provider.calls), {it.reason for it in project.outcomes()}) == (20, {None})


async def test_a_passing_failure_is_not_retried_by_each_criterion(project):
    def attempts(provider):
        return sum(number(call) == 3 for call in provider.calls)

    alone = MockProvider(lambda call: Failure(500) if number(call) == 3 else True)
    await project.score(alone, rows(6))
    provider = MockProvider(lambda call: Failure(500) if number(call) == 3 else ticks(call))
    summary = await project.score(provider, rows(6), own(CHECKLIST))
    assert [it.causes for it in summary.evaluators.values()] == [{"provider_error": 1}] * 3
    assert attempts(provider) == attempts(alone) > 0


@pytest.mark.parametrize("unit", ["call", "trace", "session"])
async def test_an_example_never_scores_its_judge(project, unit):
    turns = [{"role": "user", "content": "Q0"}, {"role": "assistant", "content": "A0"}]
    entry = judge(id="own", criteria="Kind.", examples=[{"messages": turns, "label": "pass"}])
    configure(project, settings(entry | {"unit": unit}))
    log = [
        {"id": f"r{n}", "prompt": f"Q{n}", "response": f"A{n}", "reference": "R"} for n in (0, 1)
    ]
    with MockProvider().serve() as url:
        project.run("score", project.log(log), url=url)
    labels = [{"req_id": row["id"], "label": "pass"} for row in log]
    command(project, "label", project.log(labels, "labels.jsonl"))
    found = command(project, "validate")["own"]
    assert (found["n"], found["left_out"]) == (1, {"example": 1})


async def test_tries_of_one_case_do_not_narrow_a_share(project, location):
    configure(project, config := own(CLASSIFY))
    log = [row | {"case": str(n % 20)} for n, row in enumerate(rows(200))]
    await project.score(MockProvider(sort), log, config)
    share = command(project, "report")["own"]["categories"]["bug"]
    assert share["interval"] == pytest.approx(wilson(5, 20), abs=0.01)


async def test_compare_gives_each_share_its_change_and_gates_on_none(project):
    configure(project, own(CLASSIFY))
    changed = [
        row | {"response": row["response"] + "!!" * (n < 40)} for n, row in enumerate(rows(80))
    ]
    sides = project.log(rows(80), "a.jsonl"), project.log(changed, "b.jsonl")
    with MockProvider(lambda call: "bug" if "!!" in call.text else sort(call)).serve() as url:
        run = project.run("compare", *sides, "--json", url=url)
        shown = project.run("compare", *sides, "--max-drop", 0.1, url=url)
    found = json.loads(run.stdout)["evaluators"]["own"]
    bug = found["categories"]["bug"]
    assert (bug["a"], bug["b"], bug["difference"]) == (0.25, 0.625, 0.375)
    assert 0.2 < bug["interval"][0] < 0.375 < bug["interval"][1] < 0.5
    assert (found["b"]["causes"], found["b"]["unpaired"], run.returncode) == ({}, 0, 0)
    assert "+37.5 points" in shown.stdout and "fail" not in shown.stdout
    assert shown.returncode == 5  # nothing was shown to be within it


@pytest.mark.parametrize(
    ("scale", "keys"),
    [
        (Levels(dict.fromkeys(range(11), "So."), 7), "0123456789a"),
        (Levels(dict.fromkeys(range(-2, 3), "So."), 0), "ab012"),
        (Levels(dict.fromkeys((10, 20), "So."), 20), "ab"),
        (Categories(dict.fromkeys(("2", "1", "other"), "So.")), "21a"),
        (Categories(dict.fromkeys(("x", "y"), "So.")), "12"),
    ],
)
async def test_a_digit_on_the_label_page_is_never_another_number(scale, keys):
    choices = choices_of(JudgeVersion("own", "v", "own", scale))
    assert "".join(it.key for it in choices) == keys
    for it in choices:
        stored = str(it.fields.get("score", it.fields.get("category")))
        assert (str(it.value), it.meaning) == (stored, "So.")  # what its button shows
