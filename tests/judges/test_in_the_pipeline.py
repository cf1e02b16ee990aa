"""Every method through the one pipeline, cap and store."""

import random
import sqlite3
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import pytest
from support import JUDGE, PANEL, judge, panel, rows, seat, settings

from venire.judges import Record, ToolCall
from venire.judges.cascades import Cascade
from venire.judges.checks.base import Check
from venire.mock import Answer, MockProvider

pytestmark = pytest.mark.asyncio

CAP = Decimal("0.25")
PRICE = {"input_per_mtok": 1, "output_per_mtok": 5}
SIDECAR = {"external": "allow", "endpoint_env": "JUDGE_URL", "price": PRICE}
RUBRIC = {"method": "pointwise-rubric", "rubric": {"id": "faithfulness"}}
EXACT = {"id": "exact", "use": "code-exact-match", "settles": "pass"}
DEAR = {"id": "dear", "judge": judge(method="reference")["judge"]}
CHEAP = {"id": "cheap", "min_margin": 1, "judge": judge(model=PANEL[1])["judge"]}
CHEAP["judge"]["self_consistency_k"] = 3


def evaluator(**grader):
    return {"id": JUDGE, "sample_rate": 1, "max_usd_per_day": 5, **grader}


def with_keys(entry, **keys):
    return entry | {"judge": entry["judge"] | keys}


METHODS = {
    "bool": judge(),
    "rubric": judge(**RUBRIC),
    "reference": judge(method="reference"),
    "pairwise": judge(method="pairwise"),
    "samples": judge(self_consistency_k=5),
    "sampled-pairs": judge(method="pairwise", self_consistency_k=3),
    "panel-of-pairs": panel(method="pairwise"),
    "early-rubric-panel": with_keys(
        panel(method="pointwise-rubric", early_stop=True), rubric={"id": "safety"}
    ),
    "sampled-panel": with_keys(panel(method="reference"), self_consistency_k=3),
    "sidecar-seat": panel(models=[*PANEL[:2], {"sidecar_endpoint_env": "JUDGE_URL"}]),
    "cascade": evaluator(cascade={"stages": [EXACT, CHEAP, DEAR]}),
}


def full_rows(count):
    more = {"reference": "Answer", "context": "Facts", "response_a": "One", "response_b": "Two"}
    return [row | more for row in rows(count)]


def fickle(overbill=None):
    chance = random.Random(1)

    def answer(request):
        pair = "winner" in request.schema["properties"]
        return Answer(chance.choice("AB" if pair else (True, False)), overbill=overbill)

    return answer


@pytest.mark.parametrize("name", METHODS)
async def test_each_method_holds_the_cap_and_a_rerun_keeps_what_was_paid(project, name):
    provider = MockProvider(fickle(overbill=1), latency=0.001)
    config = settings(METHODS[name] | {"max_usd_per_day": float(CAP)})
    summary = await project.score(provider, full_rows(150), config, concurrency=512)
    result = summary.evaluators[JUDGE]
    assert CAP * Decimal("0.8") < provider.bill.usd <= CAP
    assert result.spent_usd == float(provider.bill.usd)
    assert (result.failed, summary.exit_status()) == (0, 3)
    judged = [o for o in project.last_outcomes if o.status != "refused"]
    assert sum(len(o.votes) for o in judged) == len(provider.calls)  # none is half paid
    await project.score(provider, full_rows(150), config)
    assert provider.bill.usd <= CAP
    assert all(outcome in project.last_outcomes for outcome in judged)


@pytest.mark.parametrize(
    "grader",
    [
        {"sidecar": SIDECAR},
        {"sidecar_judge": SIDECAR | RUBRIC},
        {"sidecar_judge": SIDECAR | {"method": "reference"}},
        {"sidecar_judge": SIDECAR | {"method": "pairwise"}},
    ],
)
async def test_a_priced_sidecar_holds_the_cap(project, grader):
    provider = MockProvider()
    config = settings(evaluator(**grader, max_usd_per_day=0.05))
    result = (await project.score(provider, full_rows(300), config)).evaluators[JUDGE]
    assert 0.04 < project.used_usd() <= 0.05
    assert (result.scored > 0, result.failed, list(result.causes)) == (True, 0, ["budget"])


async def test_a_judge_that_always_picks_the_first_flips_every_pair(project):
    summary = await project.score(MockProvider("A"), full_rows(10), settings(METHODS["pairwise"]))
    result = summary.evaluators[JUDGE]
    assert (result.abstained, result.flip_rate, result.pass_rate) == (10, 1, None)


async def test_exact_match_settles_70_rows_and_the_judge_is_paid_for_30(project):
    provider = MockProvider()
    records = [row | {"reference": f"Answer {min(n, 69)}"} for n, row in enumerate(rows(100))]
    await project.score(provider, records, settings(evaluator(cascade={"stages": [EXACT, DEAR]})))
    assert len(provider.calls) == 30
    assert [o.stage for o in project.last_outcomes] == ["exact"] * 70 + ["dear"] * 30


async def test_early_stop_leaves_out_the_dearest_seat(project):
    dear = seat(PANEL[0], price={"input_per_mtok": 9, "output_per_mtok": 9})
    provider = MockProvider()
    await project.score(
        provider, rows(5), settings(panel(models=[dear, *PANEL[1:]], early_stop=True))
    )
    assert {call.model for call in provider.calls} == set(PANEL[1:])


async def test_raising_k_buys_only_the_new_samples(project):
    provider = MockProvider()
    for k, bought in ((1, 5), (3, 10), (5, 15), (3, 15)):
        await project.score(provider, rows(5), settings(judge(self_consistency_k=k)))
        assert len(provider.calls) == bought


async def test_a_check_of_the_text_skips_a_step_that_only_calls_tools(project):
    step = Record(
        "step", "Go", "", tool_calls=(ToolCall("book"),), reference="book", tool_step=True
    )
    names = ("code-valid-json", "code-exact-match", "code-output-nonempty", "code-tool-calls")
    config = settings(*({"id": name, "sample_rate": 1} for name in names))
    await project.score(MockProvider(), [step], config)
    assert {o.evaluator: o.passed for o in project.last_outcomes} == dict.fromkeys(names[2:], True)


async def test_a_cascades_check_runs_afresh_and_outside_the_write_lock(project):
    settled = {"r0"}

    def listed(record):
        with closing(sqlite3.connect(project.store, timeout=5)) as db:
            db.execute("BEGIN IMMEDIATE")  # inside a write transaction, the check fails here
        return record.id in settled

    provider = MockProvider(False)
    config = settings(evaluator(cascade={"stages": [EXACT, DEAR]}))
    plan = project.plan(config)
    (it,) = plan.evaluators
    first, last = it.judge.stages
    judge = Cascade([replace(first, judge=Check(listed, (), "listed")), last])
    project.plan = lambda _: replace(plan, evaluators=(replace(it, judge=judge),))

    async def stages(*records):
        await project.score(provider, [row | {"reference": "Yes"} for row in records])
        return [o.stage for o in project.last_outcomes]

    assert await stages(*rows(2)) == ["exact", "dear"]
    settled = {"r1"}
    assert await stages(*rows(2)) == ["dear", "exact"]
    assert await stages(rows(1)[0] | {"id": "copy"}) == ["dear"]  # from the stored vote
    assert len(provider.calls) == 2
    assert {o.status for o in project.outcomes()} == {"scored"}
