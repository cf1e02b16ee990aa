"""Replays public, human-labelled data from the folder that VENIRE_REFERENCE_DATA names."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from venire.evidence.stats.agreement import confusion, kappa, krippendorff_alpha
from venire.evidence.stats.calibration import ece

FOLDER = os.environ.get("VENIRE_REFERENCE_DATA")
pytestmark = pytest.mark.skipif(not FOLDER, reason="VENIRE_REFERENCE_DATA is not set")


def load(name):
    rows = [json.loads(line) for line in Path(FOLDER, f"{name}.jsonl").read_bytes().splitlines()]
    return rows, json.loads(Path(FOLDER, "expected.json").read_bytes())[f"{name}.jsonl"]


def close(value):
    return pytest.approx(value, abs=1e-4)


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


@pytest.mark.parametrize("name", ["llmbar_natural", "llmbar_gptinst", "faireval"])
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_pairwise_kappas(name, order):
    rows, expected = load(f"pairwise_{name}")
    for judge, want in expected["judges"].items():
        pairs = [(row["label"], row["recorded"][judge][order]["winner"]) for row in rows]
        table = confusion(*zip(*(pair for pair in pairs if pair[1]), strict=True), "ab")
        assert kappa(table).value == close(want[f"kappa_{order}"])
