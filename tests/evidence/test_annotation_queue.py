import os
from collections import Counter
from random import Random

import anyio
import numpy as np
import pytest
from clocks import TurnedClock
from labelling import CAPTURE, label, score, truth, validate
from serving import bearer, in_process, until
from support import JUDGE, judge, rows, settings

from venire.config.schema.settings import Validation
from venire.evidence.judge_version import JudgeVersion, why_due
from venire.evidence.labels import annotation_queue
from venire.evidence.labels.gold import gold_set
from venire.evidence.validation import assessment
from venire.store import Store
from venire.store.evidence.labels import Label, save_labels
from venire.store.evidence.promotions import promoted_segments, validations

CLAIM = "/tt/api/v1/evals/annotation-queue/claim"
OPEN = settings(annotation_queue={"enabled": True}, outcomes={"api_enabled": True}) | CAPTURE
SCALE = int(os.environ.get("VENIRE_SIMULATION_SCALE", "1"))


def judge_of(project):
    return JudgeVersion.of(project.plan().evaluators[0])


def label_items(store, items, said=truth):
    with store.writing() as db:
        save_labels(db, [Label(it.req_id, JUDGE, passed=said(int(it.req_id[1:]))) for it in items])


@pytest.mark.asyncio
async def test_claims_do_not_overlap_and_their_labels_are_gold(project, location):
    await anyio.to_thread.run_sync(lambda: score(project, 30, config=OPEN))
    config, answers = project.complete(OPEN), []
    async with in_process(project, config) as one, in_process(project, config) as other:

        async def ask(daemon):
            wish = {"k": 8, "strategy": "hard_cases"}
            answers.append((await daemon.client.post(CLAIM, json=wish)).json())

        async with anyio.create_task_group() as tasks:
            for daemon in (one, other) * 3:
                tasks.start_soon(ask, daemon)
        items = {it["req_id"]: it for answer in answers for it in answer["items"]}
        assert sum(len(answer["items"]) for answer in answers) == len(items) == 30
        assert (items["r7"]["instruction"], items["r7"]["output"]) == ("Question <7>", "Answer 7")
        assert items["r7"].keys() >= {"req_ts", "segment", "priority_reason"}
        assert {it["priority_reason"] for it in items.values()} == {"hard_cases"}
        human = {"metric": JUDGE, "evaluator": "people", "eval_ver": "1", "source": "human"}
        said = [human | {"req_id": f"r{n}", "value": int(truth(n))} for n in range(30)]
        reply = await one.client.post("/tt/api/v1/outcomes", json={"outcomes": said})
        assert reply.json()["accepted"] == 30
    assert validate(project)["confusion"]["counts"] == [[20, 0], [0, 10]]


@pytest.mark.asyncio
async def test_the_route_says_what_it_lacks(project):
    async with in_process(project, OPEN) as d:
        assert (await d.client.post(CLAIM, json={}, headers=bearer("read"))).status_code == 403
        for wish in ({"k": 201}, {"k": 0}, {"strategy": "top"}, {"metric": "other"}, []):
            assert (await d.client.post(CLAIM, json=wish)).status_code == 400
        assert (await d.client.post(CLAIM, json={"k": 5, "segment": "\0"})).json()["items"] == []
    lacking = {
        "evals.annotation_queue.enabled": settings() | CAPTURE,
        "dashboard.capture.request": settings(annotation_queue={"enabled": True}),
    }
    for key, config in lacking.items():
        async with in_process(project, config) as d:
            reply = await d.client.post(CLAIM, json={"k": 5})
            assert (reply.status_code, reply.json()["code"]) == (404, "feature_absent")
            assert key in reply.json()["detail"]


def test_a_lease_ends_but_a_label_is_for_good(project, location):
    score(project, 10, config=OPEN)
    clock = TurnedClock()
    with Store(location, clock) as store:
        first = annotation_queue.claim(store, judge_of(project), 10).items
        label_items(store, first[:4])
        assert annotation_queue.claim(store, judge_of(project), 10).items == []
        clock.offset += annotation_queue.LEASE_SECONDS + 1
        assert set(annotation_queue.claim(store, judge_of(project), 10).items) == set(first[4:])


def test_a_rare_segment_is_fed_without_looking_common(project, location, monkeypatch):
    monkeypatch.setattr(annotation_queue, "_PROBES", 600)
    log = [
        row | {"model": "gpt-rare" if n % 10 == 0 else "gpt-usual"}
        for n, row in enumerate(rows(1000))
    ]
    score(project, log, config=OPEN)
    judged, rng = judge_of(project), Random(1)
    with Store(location) as store:
        items = annotation_queue.claim(store, judged, 80, "starved_segments", rng=rng).items
        assert Counter(it.segment for it in items)["gpt-rare"] >= 20
        only = annotation_queue.claim(store, judged, 30, "uniform", "gpt-rare", rng=rng).items
        assert [it.segment for it in only] == ["gpt-rare"] * 30
        label_items(store, items + only)
        with store.reading() as db:
            gold = gold_set(db, judged, Validation()).rows
    rare = [row.weight for row in gold if row.outcome.model == "gpt-rare"]
    assert sum(rare) / sum(row.weight for row in gold) == pytest.approx(0.1, abs=0.04)
    assert len(set(rare)) == 1


@pytest.mark.parametrize("rounds", [12, 40])
def test_a_thin_pool_is_probed_until_enough_is_found(project, monkeypatch, rounds):
    monkeypatch.setattr(annotation_queue, "_PROBES", 50)
    monkeypatch.setattr(annotation_queue, "_ROUNDS", rounds)
    log = [
        row | {"model": "gpt-usual" if n % 4 else "gpt-rare"} for n, row in enumerate(rows(2000))
    ]
    score(project, log, config=OPEN)
    judged = judge_of(project)
    pool = annotation_queue.Pool(judged.evaluator, judged.version, judged.metric, "gpt-rare")
    with Store(project.store) as store, store.reading() as db:
        picks = list(annotation_queue.draw(db, pool, 60, "hard_cases", Random(1)))
    assert len({pick.req_id for pick in picks}) == 60
    assert picks[0].pool == pytest.approx(500, rel=0.25)


def test_hard_cases_leave_the_figures_unbiased(project):
    """80% truly pass, TPR is 0.9 and TNR 0.8, so kappa is 0.651."""

    def people(n):
        return n % 50 >= 10

    score(project, 1000, lambda n, _: n % 50 >= 14 or n % 50 < 2, OPEN)
    judged, rng, found = judge_of(project), Random(1), []
    with Store(project.store) as store:
        for rounds in [3] * 40 * SCALE + [20]:
            with store.writing() as db:
                db.execute("DELETE FROM labels")
                db.execute("DELETE FROM picks")
            for _ in range(rounds):
                items = annotation_queue.claim(store, judged, 50, "hard_cases", rng=rng).items
                label_items(store, items, people)
            with store.reading() as db:
                it = assessment.assess(db, judged, Validation()).result
            (tp, fn), _ = it.confusion.counts
            covered = it.kappa_interval[0] < 0.6512 < it.kappa_interval[1]
            found.append((it.tpr, tp / (tp + fn), it.kappa, covered))
    tpr, unweighted, kappa, coverage = np.mean(found[:-1], axis=0)
    print(f"TPR {tpr:.3f}, unweighted {unweighted:.3f}; kappa {kappa:.3f}, covered {coverage:.1%}")
    assert (tpr, kappa) == pytest.approx((0.9, 0.651), abs=0.02)
    assert unweighted < 0.85
    assert coverage >= 0.9
    assert found[-1][0] == pytest.approx(0.9)  # with every row labelled, all weigh the same


def test_what_hard_cases_leave_behind_is_no_uniform_sample(project):
    def uniform_after(count, strategy):
        label_items(store, annotation_queue.claim(store, judge_of(project), count, strategy).items)
        with store.reading() as db:
            return sum(row.uniform for row in gold_set(db, judge_of(project), Validation()).rows)

    score(project, 200, config=OPEN)
    steps = [(2, "hard_cases"), (20, "uniform"), (50, "hard_cases"), (20, "uniform")]
    with Store(project.store) as store:
        assert [uniform_after(*step) for step in steps] == [0, 20, 20, 20]
        assert uniform_after(200, "uniform") == 200


@pytest.mark.skipif(SCALE == 1, reason="set VENIRE_SIMULATION_SCALE above 1")
@pytest.mark.timeout(0)
def test_recording_every_25_labels_rarely_promotes_a_kappa_of_045(project):
    score(project, 1000, lambda n, _: n % 2 == 0)
    judged, rng, lucky = judge_of(project), Random(1), []
    with Store(project.store) as store:
        for _ in range(20 * SCALE):
            with store.writing() as db:
                for table in ("labels", "promotions", "validations"):
                    db.execute(f"DELETE FROM {table}")
                db.execute("DELETE FROM counters WHERE name = ?", [f"labels:{JUDGE}"])
            said = [
                Label(f"r{n}", JUDGE, passed=(n % 2 == 0) != (rng.random() < 0.275))
                for n in rng.sample(range(1000), 1000)
            ]
            lucky.append(False)
            for start in range(0, 1000, 25):
                with store.writing() as db:
                    save_labels(db, said[start : start + 25])
                lucky[-1] |= assessment.validate(store, judged, Validation()).promoted
    print(f"promoted in {sum(lucky)} of {len(lucky)} runs")
    assert np.mean(lucky) < 0.05


def test_validation_is_due_on_new_settings_new_labels_and_time(project, location):
    def due(start=None, **keys):
        with Store(location, TurnedClock(start)) as store, store.reading() as db:
            return why_due(db, judge_of(project), Validation(**keys))

    score(project, 30)
    assert due() == "config"
    validate(project)
    label(project, range(24))
    assert (due(), due(min_kappa=0.6)) == (None, "config")
    assert due(TurnedClock().time() + 24 * 3600) == "interval"
    label(project, [24])
    assert (due(), due(auto_validate={"new_labels_threshold": 26})) == ("new_labels", None)


@pytest.mark.asyncio
async def test_a_fleet_validates_by_itself_once(project, location, monkeypatch, caplog):
    monkeypatch.setattr("venire.service.tasks.VALIDATION_POLL_SECONDS", 0.05)
    caplog.set_level("INFO", "venire")
    config = project.complete(settings(judge(), validation={"auto_validate": {"enabled": True}}))
    await anyio.to_thread.run_sync(score, project, 120)
    version = JUDGE, judge_of(project).version

    def triggers():
        return [it.trigger for it in caplog.records if getattr(it, "action", "") == "validated"]

    async with in_process(project, config) as d, in_process(project, config):
        await until(triggers)
        said = [Label(f"r{n}", JUDGE, passed=truth(n)) for n in range(120)]
        await d.service.store.write(save_labels, said)
        await until(lambda: "new_labels" in triggers())
        assert await d.service.store.read(promoted_segments, *version)
        assert len(await d.service.store.read(validations, version, 9)) == 2
    assert triggers() == ["config", "new_labels"]
