"""Development labels are open. Test labels stay blind, and decide promotion."""

import asyncio
import json
from random import Random

import pytest
from labelling import is_development, label, score, truth, validate, wrong_every
from reporting import venire
from support import JUDGE, judge, rows, settings

from venire.evidence.stats.differences import paired_accuracy
from venire.judges import Record
from venire.mock import MockProvider
from venire.store import Store
from venire.store.evidence.copies import held_out

DEVELOPMENT = [n for n in range(400) if is_development(n)]
TEST = [n for n in range(400) if not is_development(n)]
REWORDED = settings(judge(criteria="Other words"))


def disputed(found):
    return {int(row["req_id"][1:]) for row in found["disputed"]}


def corrected_labels(project):
    corrected = json.loads(venire(project, "report", "--json").stdout)[JUDGE]["corrected"]
    return corrected and corrected["labels"]


def labelled(project, verdict):
    score(project, 400, verdict)
    label(project, range(400))
    return validate(project)


def test_all_labels_count_until_disputes_are_relabelled(project, location):
    found = labelled(project, wrong_every(5))
    assert 170 < len(TEST) < 230
    assert (found["n"], found["tuned"], found["disputes"]) == (400, None, 80)
    assert disputed(found) == {n for n in DEVELOPMENT if n % 5 == 1}
    assert corrected_labels(project) == 400

    label(project, disputed(found), said=lambda n: not truth(n))
    after = validate(project)
    assert (after["n"], after["tuned"], after["promoted"]) == (len(TEST), "relabelling", False)
    assert after["accuracy"] == pytest.approx(1 - sum(n % 5 == 1 for n in TEST) / len(TEST))
    assert corrected_labels(project) == len(TEST)
    label(project, TEST[:60], said=lambda n: not truth(n))
    assert validate(project)["n"] == len(TEST)


def test_undoing_the_disputes_is_tuning_too(project):
    found = labelled(project, wrong_every(5))
    label(project, disputed(found), said=lambda _: "undo")
    assert validate(project)["n"] == len(TEST)


def test_a_slip_and_changes_made_blind_cost_nothing(project):
    labelled(project, wrong_every(5))
    label(project, DEVELOPMENT[:1], said=lambda _: "undo")
    assert validate(project)["n"] == 399
    label(project, range(100, 140), said=lambda n: not truth(n))
    assert validate(project)["n"] == 399


def test_no_question_is_on_both_sides(project):
    log = [row | {"prompt": f"Question <{n // 5}>"} for n, row in enumerate(rows(200))]
    score(project, log, lambda *_: True)
    label(project, range(200), said=lambda _: False)
    assert disputed(validate(project)) == {n for n in range(200) if is_development(n // 5)}


def test_the_quarter_that_an_earlier_release_showed_stays_development(project):
    labelled(project, lambda n, _: not truth(n))
    with Store(project.store) as store, store.writing() as db:
        db.execute("UPDATE labels SET tuned_on = NULL")
    quarter = {n for n in range(400) if held_out(f"r{n}", "tuning", 0.25)}
    assert disputed(validate(project)) == quarter | set(DEVELOPMENT) != set(DEVELOPMENT)


def test_opening_shows_every_dispute_and_keeps_the_promotion(project, location):
    assert labelled(project, wrong_every(20))["promoted"]
    looked = venire(project, "validate", "--open", "--dry-run")
    assert f"{len(TEST)} test labels" in looked.stderr
    assert validate(project)["n"] == 400

    opened = validate(project, "--open")
    assert disputed(opened) == set(range(1, 400, 20))
    assert (opened["n"], opened["promoted"], corrected_labels(project)) == (0, True, None)

    score(project, 700, config=REWORDED)
    assert not validate(project)["promoted"]
    label(project, range(400, 700))
    found = validate(project)
    assert found["n"] == sum(not is_development(n) for n in range(400, 700))
    assert found["promoted"]


def test_labels_stay_open_though_they_are_undone_and_imported_again(project, location):
    score(project, 100, wrong_every(5))
    label(project, range(60))
    validate(project, "--open")
    label(project, range(60), said=lambda _: "undo")
    label(project, range(60, 100))
    assert validate(project)["tuned"] == "tuning"
    label(project, range(60), annotator="another")
    found = validate(project)
    assert (found["tuned"], found["n"]) == ("tuning", sum(60 <= n < 100 for n in TEST))
    assert disputed(found) >= set(range(1, 60, 5))


def test_a_renamed_judge_is_the_same_version(project):
    worded = judge(criteria="Other words") | {"metric": JUDGE}
    score(project, 400, wrong_every(20), settings(worded))
    label(project, range(400))
    validate(project)
    score(project, 400, wrong_every(20), settings(worded | {"id": "renamed"}))
    found = validate(project, id="renamed")
    assert (found["attempt"], found["n"], found["promoted"]) == (1, 400, True)


def test_against_another_version(project, location):
    first = labelled(project, wrong_every(5))["eval_ver"]
    score(project, 400, lambda n, _: truth(n) != (n % 50 == 2), REWORDED)
    found = validate(project, "--against", first[:8])["against"]
    gained = sum(n % 5 == 1 for n in TEST) - sum(n % 50 == 2 for n in TEST)
    assert (found["n"], found["conclusion"]) == (len(TEST), "better")
    assert found["difference"] == pytest.approx(gained / len(TEST))
    assert set(found["fixed"]) == {f"r{n}" for n in DEVELOPMENT if n % 5 == 1}
    assert set(found["broken"]) == {f"r{n}" for n in DEVELOPMENT if n % 50 == 2}
    assert "more accurate" in venire(project, "validate", "--against", first).stdout
    refused = project.run("validate", "--against", "nothing")
    assert refused.returncode == 2 and first in refused.stderr


@pytest.mark.parametrize(("fixed", "broken"), [(0.02, 0.03), (0.1, 0.05)])
def test_the_paired_lower_bound_holds_nine_times_in_ten(fixed, broken):
    random, held = Random(1), 0
    for _ in range(1000):
        draws = [random.random() for _ in range(200)]
        a, b = [it >= fixed for it in draws], [it < 1 - broken for it in draws]
        held += paired_accuracy(a, b, [1.0] * 200).low <= fixed - broken
    assert 875 <= held <= 940


def test_corrected_rates_leave_development_labels_though_nothing_was_validated(project):
    score(project, 400, wrong_every(5))
    label(project, range(400))
    score(project, 400, config=REWORDED)
    assert corrected_labels(project) == len(TEST)


@pytest.mark.parametrize("prompt", [None, ""])
def test_rows_with_no_prompt_fall_on_both_sides(project, prompt):
    project.configure(config := settings(judge(criteria="Kind.")))
    log = [Record(f"r{n}", prompt, f"Answer {n}") for n in range(60)]
    asyncio.run(project.score(MockProvider(), log, config))
    label(project, range(60))
    found = validate(project)
    assert min(found["development_labels"], found["test_labels"]) > 15
