"""Opt-in: public labelled data through `label` and `validate`, its recorded judges replayed."""

import json
import os
from pathlib import Path

import anyio
import pytest
from labelling import label, statuses, validate
from reporting import venire
from support import JUDGE, judge, panel, seat, settings

from venire.mock import MockProvider
from venire.sources import read_records

DATA = os.environ.get("VENIRE_REFERENCE_DATA")
pytestmark = pytest.mark.skipif(not DATA, reason="set VENIRE_REFERENCE_DATA")
NQ301 = "pointwise_nq301.jsonl"


def load(name):
    return [json.loads(line) for line in Path(DATA, name).read_bytes().splitlines()]


def expected(name):
    return json.loads(Path(DATA, "expected.json").read_bytes())[name]


def close(value):
    return pytest.approx(value, abs=1e-4)


def replay(project, name, config, recorded):
    """`recorded(row, slot)` is the reply. The file's own labels are then imported."""
    project.configure(config)
    asked = {
        (ask.call.seat.model, ask.call.text): (row, slot)
        for evaluator in project.plan(config).evaluators
        for row, record in zip(load(name), read_records([Path(DATA, name)]), strict=True)
        for slot, ask in evaluator.judge.asks(record).items()
    }
    provider = MockProvider(lambda request: recorded(*asked[request.model, request.text]))
    anyio.run(project.score, provider, read_records([Path(DATA, name)]), config)


def import_own_labels(project, name):
    done = venire(project, "label", Path(DATA, name))
    assert done.returncode == 0, done.stderr


def answer(row, name):
    return {"pass": True, "fail": False, None: "I cannot tell."}[row["recorded_verdict"][name]]


@pytest.mark.parametrize("name", ["gpt-4", "text-davinci-003", "bem"])
def test_kappas_and_confusion_matrices(project, name):
    config = settings(judge(method="reference"))
    replay(project, NQ301, config, lambda row, _: answer(row, name))
    import_own_labels(project, NQ301)
    found, want = validate(project), expected(NQ301)["judges"][name]
    assert found["confusion"]["counts"] == [[want["tp"], want["fn"]], [want["fp"], want["tn"]]]
    for figure in ("n", "kappa", "tpr", "tnr", "accuracy"):
        assert found[figure] == close(want[figure])


def test_gpt_4_is_promoted_but_not_for_answers_that_several_systems_gave(project):
    config = settings(judge(method="reference", model="gpt-4"), validation={"require_iaa": True})
    replay(project, NQ301, config, lambda row, _: answer(row, "gpt-4"))
    by_each = [
        {"id": row["id"], "annotator": annotator, "label": said}
        for row in load(NQ301)
        for annotator, said in row["labels"].items()
    ]
    label(project, by_each)
    print(venire(project, "validate").stdout)
    found = validate(project)
    assert found["promoted"]
    assert found["iaa"] == close(expected(NQ301)["alpha_nominal_all_annotators"])
    assert statuses(found)["retriever-reader"] == "promoted"
    assert statuses(found)["text-davinci-003"] == "same_family"
    several = next(it for it in found["segments"] if it["model"] == "several")
    assert (several["status"], round(several["kappa"], 2)) == ("not_good_enough", 0.37)


def test_each_seat_stands_beside_the_panel(project):
    seats = {"gpt-4": "gpt-4", "claude-x": "text-davinci-003", "gemini-x": "bem"}
    config = settings(panel(models=seats, method="reference"))
    replay(project, NQ301, config, lambda row, slot: answer(row, seats[slot.model]))
    import_own_labels(project, NQ301)
    print(venire(project, "validate").stdout)
    kappas = {part["name"]: part["kappa"] for part in validate(project)["costs"]}
    want = {name: it["kappa"] for name, it in expected(NQ301)["judges"].items()}
    assert kappas["gpt-4"] == close(want["gpt-4"])
    # The panel has no verdict on the two rows where one seat has none.
    for part, name in {JUDGE: "majority of the three", **seats}.items():
        assert kappas[part] == pytest.approx(want[name], abs=2e-3)


def test_the_dialogue_judge_is_not_promoted(project):
    name, levels = "rubric_dialogues.jsonl", {n: f"Level {n}" for n in range(1, 5)}
    rubric = {"id": "four", "criteria": "Satisfied?", "levels": levels, "threshold": 3}
    config = settings(judge(method="pointwise-rubric", rubric={"id": "four"}), rubrics=[rubric])

    def likeliest(row, _):
        chances = row["recorded_probs"]["gpt-3.5-turbo-16k"]["Q0"]
        return 1 + chances.index(max(chances))

    replay(project, name, config, likeliest)
    import_own_labels(project, name)
    found, want = validate(project), expected(name)["Q0"]["argmax"]
    assert (found["kappa"], found["accuracy"]) == close((want["kappa_quadratic"], want["accuracy"]))
    assert (found["promoted"], found["status"]) == (False, "not_good_enough")


def test_the_recipe_raters_alphas(project):
    name, levels = "rubric_recipes.jsonl", {n: f"Level {n}" for n in range(1, 7)}
    rubric = {"id": "six", "criteria": "Good?", "levels": levels, "threshold": 4}
    criteria = expected(name)["criteria"]
    judges = [judge(id=it, method="pointwise-rubric", rubric={"id": "six"}) for it in criteria]
    project.configure(settings(*judges, rubrics=[rubric]))
    by_each = [
        {"id": row["id"], "metric": metric, "annotator": rater, "label": said}
        for row in load(name)
        for metric, scores in row["labels"].items()
        for rater, said in enumerate(scores)
    ]
    label(project, by_each)
    for metric, want in criteria.items():
        assert validate(project, metric, id=metric)["iaa"] == close(want["alpha_ordinal"])


@pytest.mark.parametrize(
    ("name", "recorded", "flagged"),
    [
        ("faireval", "gpt-3.5-turbo-0613", {"position"}),
        ("llmbar_gptinst", "gpt-3.5-turbo-0613", {"position", "length"}),
        ("llmbar_natural", "gpt-4", set()),
    ],
)
def test_known_biases_are_flagged(project, name, recorded, flagged):
    def winner(row, slot):
        return "AB"[slot.order.index(row["recorded"][recorded][slot.order]["winner"])]

    name = f"pairwise_{name}.jsonl"
    replay(project, name, settings(judge(method="pairwise")), winner)
    import_own_labels(project, name)
    print(venire(project, "validate").stdout)
    found, want = validate(project), expected(name)["judges"][recorded]
    assert {test for test, it in found["bias"].items() if it["flagged"]} == flagged
    assert (found["n"], found["disputes"]) == tuple(want["consistent_only"].values())[:2]
    flips = 1 - want["same_in_both_orders"] / expected(name)["rows"]
    assert found["bias"]["position"]["effect"] == close(flips)
    assert found["kappa_by_order"] == close({"ab": want["kappa_ab"], "ba": want["kappa_ba"]})
    assert found["promoted"] == (not flagged)


def test_a_cascade_stands_beside_its_dearest_judge(project):
    def priced(model, times):
        price = {"input_per_mtok": times, "output_per_mtok": 5 * times}
        return {"external": "allow", "method": "reference", **seat(model, price=price)}

    seats = {"gemini-x": "bem", "claude-x": "gpt-4"}
    stages = [
        {"id": "cheap", "judge": priced("gemini-x", 1), "settles": "pass"},
        {"id": "dear", "judge": priced("claude-x", 10)},
    ]
    shared = {"sample_rate": 1, "max_usd_per_day": 500, "metric": "correct"}
    config = settings(
        {"id": "staged", "cascade": {"stages": stages}, **shared},
        {"id": "dearest", "judge": priced("claude-x", 10), **shared},
    )
    replay(project, NQ301, config, lambda row, slot: answer(row, seats[slot.model]))
    import_own_labels(project, NQ301)
    print(venire(project, "validate").stdout)
    staged, cheap, _ = validate(project, id="staged")["costs"]
    (dearest,) = validate(project, id="dearest")["costs"]
    assert cheap["kappa"] == pytest.approx(expected(NQ301)["judges"]["bem"]["kappa"], abs=2e-3)
    assert staged["usd_per_1000"] < 0.7 * dearest["usd_per_1000"]
