import json

import pytest
from serving import bearer, in_process
from support import JUDGE, judge, rows, settings

from venire.config.schema.settings import Validation
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.gold import gold_set
from venire.mock import MockProvider
from venire.service.ingest.external.typed import write_outcomes
from venire.store import Store
from venire.store.evidence.labels import stored_labels
from venire.store.evidence.promotions import StoredPromotion, external_key, replace_promotions

pytestmark = pytest.mark.asyncio

ROUTE = "/tt/api/v1/outcomes"
OPEN = settings(outcomes={"api_enabled": True})


def item(**more):
    names = {"metric": "faithful", "evaluator": "ragas", "eval_ver": "2", "source": "judge"}
    return {"req_id": "r0", **names, "value": 0.8, **more}


def label(**more):
    return {"req_id": "r0", "metric": JUDGE, "source": "human", "pass": True, **more}


async def post(daemon, *items, role="ingest"):
    body = json.dumps({"outcomes": items})
    reply = await daemon.client.post(ROUTE, content=body, headers=bearer(role))
    assert reply.status_code == 200, reply.text
    return reply.json()


def effects(receipt):
    return [it.get("effect") or it["refusal"]["code"] for it in receipt["results"]]


def labels(project):
    with Store(project.store) as store, store.reading() as db:
        return stored_labels(db, JUDGE)


def gold(project):
    with Store(project.store) as store, store.reading() as db:
        return gold_set(db, JudgeVersion.of(project.plan().evaluators[0]), Validation())


async def test_an_outcome_is_reported_whatever_it_claims(project, location):
    sent = item(basis="measured", labels={"team": "search"}, ts="2026-03-01T10:00:00+01:00")
    async with in_process(project, project.complete(OPEN)) as daemon:
        assert await post(daemon, sent) == {
            "accepted": 1,
            "refused": 0,
            "coerced": 1,
            "results": [{"index": 0, "accepted": True, "basis": "reported", "effect": "added"}],
        }
    (o,) = project.outcomes()
    assert (o.req_id, o.evaluator, o.eval_ver, o.metric) == ("r0", "ragas", "2", "faithful")
    assert (o.basis, o.source, o.value, o.passed) == ("reported", "judge", 0.8, None)
    assert (o.cost_usd, o.tags, o.ts.hour) == (None, ("team:search",), 9)


async def test_bad_items_are_refused_one_by_one(project):
    bad = [
        ("text", "invalid_item", None),
        (item(req_id=" "), "missing_field", "req_id"),
        (item(req_id=["r"]), "invalid_field", "req_id"),
        (item(metric=None), "missing_field", "metric"),
        (item(metric="a\x1b[2J"), "invalid_field", "metric"),
        (item(evaluator="é" * 101), "invalid_field", "evaluator"),
        (item(eval_ver=""), "missing_field", "eval_ver"),
        (item(source=None), "missing_field", "source"),
        (item(value=4), "invalid_field", "value"),
        (item(value=10**400), "invalid_field", "value"),
        (item(value="0.5"), "invalid_field", "value"),
        (item(value=True), "invalid_field", "value"),
        (item(value=float("nan")), "missing_field", "value"),
        (item(**{"pass": "no"}), "invalid_field", "pass"),
        (item(winner=["a"]), "invalid_field", "winner"),
        (item(ts="yesterday"), "invalid_field", "ts"),
        (item(ts={}), "invalid_field", "ts"),
        (item(labels=3), "invalid_field", "labels"),
        (item(cost_usd=-1), "invalid_field", "cost_usd"),
        (item(undo=True), "invalid_field", "undo"),
        (item(source=" Human"), "admin_only", "source"),
        (item(source="VENIRE"), "reserved_source", "source"),
        (item(evaluator=JUDGE.upper()), "reserved_evaluator", "evaluator"),
        (item(source="feedback", labels={"demo": True}), "demo_data", "labels"),
    ]
    async with in_process(project, OPEN) as daemon:
        receipt = await post(daemon, *(it for it, *_ in bad), item(req_id=7))
    refusals = [it["refusal"] for it in receipt["results"][:-1]]
    assert [(it["code"], it["field"]) for it in refusals] == [it[1:] for it in bad]
    assert (receipt["accepted"], receipt["refused"]) == (1, len(bad))
    assert [o.req_id for o in project.outcomes()] == ["7"]


async def test_a_repeat_is_not_doubled_and_a_change_is_not_swallowed(project, location):
    odd = item(req_id="語" * 250 + "\0\ud83d", reason="a\0b")
    batch = item(), item(), item(metric="relevant"), odd
    async with in_process(project, project.complete(OPEN)) as daemon:
        assert effects(await post(daemon, *batch)) == ["added", "unchanged", "added", "added"]
    async with in_process(project, project.complete(OPEN)) as daemon:
        assert effects(await post(daemon, *batch)) == ["unchanged"] * 4
        changed = await post(daemon, item(value=0.1), item(value=0.1, eval_ver="3"))
    assert effects(changed) == ["conflict", "added"]
    assert [o.value for o in project.outcomes()] == [0.8, 0.8, 0.8, 0.1]


async def test_an_evaluator_that_is_added_later_cannot_be_pre_empted(project, location):
    version = project.plan().evaluators[0].version
    posing = item(evaluator=JUDGE, metric=JUDGE, eval_ver=version, value=0, **{"pass": False})
    without = settings(judge(id="judge-other", criteria="Kind?"), outcomes={"api_enabled": True})
    async with in_process(project, project.complete(without)) as daemon:
        assert (await post(daemon, posing))["coerced"] == 1
    await project.score(MockProvider(), rows(1))
    outside, own = project.outcomes()
    assert (outside.source, outside.eval_ver) == ("judge", f"outside:{version}")
    assert (own.source, own.eval_ver, own.status) == ("venire", version, "scored")
    async with in_process(project, project.complete(OPEN)) as daemon:
        assert effects(await post(daemon, posing, role="admin")) == ["reserved_evaluator"]
    assert project.outcomes() == [outside, own]


async def test_a_human_label_is_gold_before_its_request_is_known(project, location):
    async with in_process(project, project.complete(OPEN)) as daemon:
        receipt = await post(daemon, label(evaluator="ann", eval_ver="1", value=1), role="admin")
        await post(daemon, item(), item(metric=JUDGE, value=0))
        feedback = await post(daemon, label(req_id="r1", source="feedback", basis="measured"))
    assert receipt["results"][0]["basis"] == "measured"
    assert (feedback["results"][0]["basis"], feedback["coerced"]) == ("reported", 1)
    await project.score(MockProvider(), rows(2))
    found = gold(project)
    assert [(row.outcome.req_id, row.label) for row in found.rows] == [("r0", True)]
    assert found.left_out == {"source_not_gold": 1}


async def test_feedback_cannot_touch_a_human_label(project):
    async with in_process(project, OPEN) as daemon:
        await post(daemon, label(annotator="ann"), role="admin")
        as_ann = label(annotator="ann", undo=True)
        receipt = await post(daemon, as_ann, as_ann | {"source": "feedback"})
    assert effects(receipt) == ["admin_only", "unchanged"]
    assert [(it.annotator, it.passed) for it in labels(project)] == [("ann", 1)]


async def test_who_labelled(project):
    named = label(annotator="a"), label(labels={"annotator": "b"}), label(evaluator="c")
    async with in_process(project, OPEN) as daemon:
        await post(daemon, *named, label(evaluator=JUDGE), label(), role="admin")
    assert sorted(it.annotator for it in labels(project)) == ["", "a", "b", "c"]


async def test_pages_label_and_undo_while_the_route_is_off(project):
    async with in_process(project) as daemon:
        reply = await daemon.client.post(ROUTE, json={"outcomes": [item()]})
        assert (reply.status_code, reply.json()["code"]) == (404, "feature_absent")
        assert "evals.outcomes.api_enabled" in reply.json()["detail"]
        steps = [label(), label(**{"pass": False}), label(undo=True)]
        receipt = await write_outcomes(daemon.service, steps, admin=True)
    assert [it.effect for it in receipt.results] == ["added", "replaced", "removed"]
    assert not labels(project)


async def test_reasons_obey_capture(project):
    async with in_process(project, OPEN) as daemon:
        await post(daemon, item(reason="quoted " * 1000))
        daemon.reload(OPEN | {"dashboard": {"capture": {"reasons": False}}})
        await post(daemon, item(req_id="r1", reason="quoted"))
    first, second = project.outcomes()
    assert (len(first.reason), second.reason) == (1000, None)


async def test_bad_requests(project):
    many = [item(req_id=n) for n in range(201)]
    async with in_process(project, OPEN) as daemon:
        for body, headers, status, code in [
            ("{}", {"Authorization": ""}, 401, "unauthorized"),
            ("{}", bearer("read"), 403, "forbidden"),
            ("{", {}, 400, "malformed_body"),
            ("[]", {}, 400, "malformed_body"),
            ('{"outcomes": {}}', {}, 400, "malformed_body"),
            ("[" * 100_000, {}, 400, "malformed_body"),
            (json.dumps({"outcomes": many}), {}, 413, "too_many_outcomes"),
        ]:
            reply = await daemon.client.post(ROUTE, content=body, headers=headers)
            assert (reply.status_code, reply.json()["code"]) == (status, code)
        assert not project.outcomes()
        assert (await post(daemon, *many[:200]))["accepted"] == 200
        with_mark = "\ufeff" + json.dumps({"outcomes": many[200:]}, indent=2).replace("\n", "\r\n")
        assert (await daemon.client.post(ROUTE, content=with_mark)).json()["accepted"] == 1


async def test_only_what_was_validated_is_measured(project, location):
    same = {"model": "m1", "basis": "measured"}
    others = {"model": "m2"}, {"eval_ver": "3"}, {"metric": "other"}, {"source": "otel"}
    sent = [item(req_id=n, **same | other) for n, other in enumerate([{}, *others])]
    async with in_process(project, project.complete(OPEN)) as daemon:
        version, standing = (
            external_key("ragas", "2", "faithful"),
            StoredPromotion(None, "m1", 0.5, 1, 1, 0),
        )
        await daemon.service.store.write(replace_promotions, version, [standing])
        receipt = await post(daemon, *sent)
    expected = ["measured"] + ["reported"] * 4
    assert [it["basis"] for it in receipt["results"]] == expected
    assert ([o.basis for o in project.outcomes()], receipt["coerced"]) == (expected, 4)
