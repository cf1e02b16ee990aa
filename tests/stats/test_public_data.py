"""Replays public, human-labelled data from the folder that VENIRE_REFERENCE_DATA names."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from venire.evidence.stats.agreement import confusion, kappa, recall
from venire.evidence.stats.annotators import krippendorff_alpha
from venire.evidence.stats.bias import flagged, length_bias, position_bias
from venire.evidence.stats.calibration import ece
from venire.evidence.stats.promotion import decide

FOLDER = os.environ.get("VENIRE_REFERENCE_DATA")
pytestmark = pytest.mark.skipif(not FOLDER, reason="VENIRE_REFERENCE_DATA is not set")


def load(name):
    rows = [json.loads(line) for line in Path(FOLDER, f"{name}.jsonl").read_bytes().splitlines()]
    return rows, json.loads(Path(FOLDER, "expected.json").read_bytes())[f"{name}.jsonl"]


def close(value):
    return pytest.approx(value, abs=1e-4)


def answers_table(rows, judge):
    rows = [row for row in rows if row["recorded_verdict"][judge]]
    verdicts = [row["recorded_verdict"][judge] for row in rows]
    return confusion([row["label"] for row in rows], verdicts, ("pass", "fail"))


@pytest.mark.parametrize("judge", ["gpt-4", "text-davinci-003", "bem"])
def test_pass_fail_agreement(judge):
    rows, expected = load("pointwise_nq301")
    table, want = answers_table(rows, judge), expected["judges"][judge]
    assert table.counts == ((want["tp"], want["fn"]), (want["fp"], want["tn"]))
    found = kappa(table).value, recall(table, "pass").value, recall(table, "fail").value
    assert found == close((want["kappa"], want["tpr"], want["tnr"]))


def test_gpt_4_is_promoted_but_not_for_answers_given_by_several_systems():
    rows, expected = load("pointwise_nq301")
    iaa = krippendorff_alpha([[v for v in row["labels"].values() if v] for row in rows])
    assert iaa.value == close(expected["alpha_nominal_all_annotators"])
    assert decide(answers_table(rows, "gpt-4"), 0.5, iaa=iaa, require_iaa=True).promoted
    tables = {
        model: answers_table([row for row in rows if row["model"] == model], "gpt-4")
        for model in ("several", "retriever-reader", "text-davinci-003")
    }
    assert [decide(table, 0.5).promoted for table in tables.values()] == [False, True, True]
    assert round(kappa(tables["several"]).value, 2) == 0.37


def test_calibration_error_of_the_answer_matcher():
    rows, expected = load("pointwise_nq301")
    pairs = np.array([(row["recorded_p_pass"]["bem"], row["label"] == "pass") for row in rows])
    assert ece(*pairs.T) == close(expected["bem_calibration"]["ece_p_pass"])


def test_recipe_alphas():
    rows, expected = load("rubric_recipes")
    for criterion, want in expected["criteria"].items():
        for level in ("nominal", "ordinal"):
            found = krippendorff_alpha([row["labels"][criterion] for row in rows], level)
            assert found.value == close(want[f"alpha_{level}"])


@pytest.mark.parametrize(("scale", "key"), [("nominal", "kappa"), ("quadratic", "kappa_quadratic")])
def test_the_dialogue_judge_is_not_good_enough(scale, key):
    rows, expected = load("rubric_dialogues")
    scores = [np.argmax(row["recorded_probs"]["gpt-3.5-turbo-16k"]["Q0"]) + 1 for row in rows]
    table = confusion([row["label"] for row in rows], scores, (1, 2, 3, 4), scale=scale)
    assert kappa(table).value == close(expected["Q0"]["argmax"][key])
    assert decide(table, 0.5).status == "not_good_enough"


@pytest.mark.parametrize("name", ["llmbar_natural", "llmbar_gptinst", "faireval"])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_pairwise_kappas(name, order):
    rows, expected = load(f"pairwise_{name}")
    for judge, want in expected["judges"].items():
        pairs = [(row["label"], row["recorded"][judge][order]["winner"]) for row in rows]
        table = confusion(*zip(*(pair for pair in pairs if pair[1]), strict=True), "ab")
        assert kappa(table).value == close(want[f"kappa_{order}"])


@pytest.mark.parametrize(
    ("name", "judge", "biases"),
    [
        ("faireval", "gpt-3.5-turbo-0613", {"position"}),
        ("llmbar_gptinst", "gpt-3.5-turbo-0613", {"position", "length"}),
        ("llmbar_natural", "gpt-4", set()),
    ],
)
def test_known_biases_are_flagged(name, judge, biases):
    rows, _ = load(f"pairwise_{name}")
    winners = [tuple(row["recorded"][judge][o]["winner"] for o in ("ab", "ba")) for row in rows]
    steady = [
        (ab == "a", row["label"], len(row["response_a"]), len(row["response_b"]))
        for row, (ab, ba) in zip(rows, winners, strict=True)
        if ab == ba
    ]
    tests = {
        "position": position_bias(winners.count(("a", "b")), winners.count(("b", "a")), len(rows)),
        "length": length_bias(*zip(*steady, strict=True)),
    }
    assert set(flagged(tests)) == biases
