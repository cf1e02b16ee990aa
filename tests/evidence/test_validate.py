import json
from datetime import UTC, datetime
from functools import partial

import pytest
from labelling import is_development, label, score, statuses, truth, validate, wrong_every
from reporting import venire
from support import JUDGE, PANEL, judge, panel, rows, seat, settings

from venire.evidence.validation.measures import BiasTest
from venire.mock import Answer
from venire.service.ingest.external.writing import outside_outcome
from venire.store import Store
from venire.store.evidence.promotions import promoted_external, validations
from venire.store.judging.external import save_external

CONTRACT = {"n", "kappa", "kappa_interval", "kappa_floor", "tpr", "tnr", "iaa", "promoted"}
CONTRACT |= {"reasons", "selective", "bias"}


def basis_of_next(project, start, config=None, verdict=lambda n, _: truth(n), **fields):
    score(project, [rows(1, start)[0] | fields], verdict, config)
    return project.last_outcomes[0].basis


def promote(project, config=None):
    score(project, 120, config=config)
    label(project, range(120))
    assert validate(project)["promoted"]


def worded(n, **more):
    return settings(judge(criteria=f"Wording {n}", **more))


def test_promotion_makes_later_outcomes_measured_but_looking_does_not(project, location):
    score(project, 150, wrong_every(30))
    label(project, range(150))
    looked = validate(project, "--dry-run")
    assert basis_of_next(project, 200) == "reported"
    found = validate(project)
    assert found == looked
    assert found.keys() >= CONTRACT
    assert found["confusion"]["counts"] == [[95, 5], [0, 50]]
    assert (found["kappa"], found["tpr"], found["tnr"]) == pytest.approx((38 / 41, 0.95, 1))
    assert (found["promoted"], found["reasons"], found["iaa"]) == (True, [], None)
    assert basis_of_next(project, 201) == "measured"
    assert basis_of_next(project, 202, model="gpt-6-luna") == "reported"
    assert basis_of_next(project, 203, worded(2)) == "reported"


def test_a_judge_that_always_passes_has_high_accuracy_and_no_kappa(project):
    score(project, 100, lambda *_: True)
    label(project, range(100), said=lambda n: n >= 10)
    text = project.run("validate").stdout
    assert "not good enough" in text
    assert "kappa       0.000" in text
    assert text.splitlines()[1:3] == [
        "  The judge agrees with people on 90% of 100 labelled rows, which is not enough, since "
        "guessing would get 90%.",
        "  Do not rely on its rates: read the disputed rows, then reword its criteria or try "
        "another model.",
    ]


def test_too_few_labels_give_a_need_and_no_number(project):
    score(project, 60)
    assert "label --export" in venire(project, "validate").stdout
    label(project, range(6))
    found = validate(project)
    assert (found["kappa"], found["tpr"], found["status"]) == (None, None, "more_labels")
    assert found["reasons"][0] == "too few labels: need 50, have 6"
    assert found["more_labels"] == 44


def test_each_segment_stands_alone(project):
    models = ["gpt-good", "gpt-poor", "claude-kin"]
    log = [row | {"model": models[n // 120]} for n, row in enumerate(rows(360))]
    log.append(rows(1, 360)[0] | {"model": "gpt-unlabelled"})
    log.append(rows(1, 361)[0] | {"model": "gpt-never-offered", "tags": ["demo"]})
    score(project, log, lambda n, _: n % 2 == 0 if n // 120 == 1 else truth(n))
    label(project, range(360))
    assert statuses(validate(project)) == {
        "gpt-good": "promoted",
        "gpt-poor": "not_good_enough",
        "claude-kin": "same_family",
        "gpt-unlabelled": "more_labels",
    }
    bases = [basis_of_next(project, 400 + n, model=model) for n, model in enumerate(models)]
    assert bases == ["measured", "reported", "reported"]
    project.configure(settings(judge(same_family="allow")))
    assert statuses(validate(project))["claude-kin"] == "promoted"
    assert "same family as claude-kin" in venire(project, "validate").stdout
    assert basis_of_next(project, 410, model="claude-kin") == "reported"  # no longer allowed


def test_the_next_step_names_the_model_that_lacks_labels(project):
    score(project, [row | {"model": f"m{n // 120}"} for n, row in enumerate(rows(130))])
    label(project, range(120))
    assert "Label about 50 more rows from m1 to find out." in venire(project, "validate").stdout


def test_a_new_model_behind_the_same_name_earns_its_own_promotion(project):
    def newer(n, _):
        return Answer(truth(n), model="claude-newer")

    promote(project)
    assert basis_of_next(project, 500, verdict=newer) == "reported"
    assert validate(project)["unlabelled_judge_model"] == "claude-newer"
    score(project, rows(20, 120), newer)
    label(project, range(120, 140))
    found = validate(project)
    assert (found["n"], found["promoted"]) == (20, False)
    assert found["earlier_segments"][0]["promoted"]
    assert basis_of_next(project, 501, verdict=newer) == "reported"
    assert basis_of_next(project, 502) == "measured"


def test_new_labels_withdraw_a_promotion_and_correcting_them_restores_it(project, location):
    score(project, 900)
    label(project, range(760))
    assert validate(project)["promoted"]
    label(project, range(760, 900), said=lambda n: n % 2 == 0)
    found = validate(project)
    assert found["kappa"] > 0.8
    assert (found["status"], found["reasons"][0][:10]) == ("withdrawn", "the latest")
    assert not validate(project)["promoted"]
    assert basis_of_next(project, 1000) == "reported"
    label(project, range(760, 900))
    assert validate(project)["promoted"]


def test_each_record_states_its_floor_and_a_higher_one_must_be_earned(project, location):
    promote(project)
    project.configure(settings(validation={"min_kappa": 0.95}))
    found = validate(project)
    assert (found["status"], found["kappa"]) == ("withdrawn", 1)
    with Store(location) as store, store.reading() as db:
        history = [json.loads(it.result) for it in validations(db, (JUDGE, found["eval_ver"]), 9)]
    assert [(it["kappa_floor"], it["promoted"]) for it in history] == [(0.95, False), (0.5, True)]


def test_a_promotion_is_not_kept_on_other_labels_or_on_a_remnant(project):
    promote(project)
    label(project, range(20, 120), said=lambda _: "undo")
    assert validate(project)["status"] == "withdrawn"
    label(project, range(120))
    assert validate(project)["promoted"]
    project.configure(settings(judge() | {"metric": "other"}))
    label(project, range(120), said=lambda n: truth(n) != (n % 6 == 1))
    found = validate(project)
    assert (found["kappa"] > 0.6, found["status"]) == (True, "withdrawn")


def test_a_judge_outside_is_validated_for_each_metric_apart(project, location):
    project.configure()
    sent = [
        outside_outcome(f"r{n}", "theirs", "1", metric, "judge", datetime.now(UTC), passed=truth(n))
        for metric in ("unlabelled", "correct")
        for n in range(90)
    ]
    with Store(location) as store:
        with store.writing() as db:
            save_external(db, sent, reasons=True)
        label(project, range(90), "--metric", "correct")
        assert validate(project, "theirs", id="theirs")["promoted"]
        with store.reading() as db:
            assert promoted_external(db, "theirs", sent[0].eval_ver, "correct") == {(None, None)}
            assert not promoted_external(db, "theirs", sent[0].eval_ver, "unlabelled")


def test_a_new_model_in_a_seat_that_is_seldom_asked_inherits_no_easy_rows(project):
    config = settings(panel(early_stop=True))

    def verdict(n, request, name=None):
        first, _, last = (seat.model for seat in seats)
        if request.model == last:
            return Answer(truth(n), model=name)
        return truth(n) != (request.model == first and n % 4 == 0)

    seats = project.plan(config).evaluators[0].judge.seats
    score(project, 120, verdict, config)
    label(project, range(121))
    assert validate(project)["promoted"]
    score(project, rows(1, 120), partial(verdict, name="newer"), config)
    assert not validate(project)["promoted"]
    assert basis_of_next(project, 200, config, partial(verdict, name="newer")) == "reported"
    assert basis_of_next(project, 204, config, verdict) == "measured"


def test_versions_count_though_they_were_only_looked_at(project, location):
    project.configure()
    label(project, range(100))
    for n in range(1, 5):
        score(project, 100, wrong_every(10), worded(n))
        found = validate(project, "--dry-run")
        assert (found["attempt"], found["promoted"]) == (n, n == 1)
        assert found["tuned"] == (None if n == 1 else "new_version")
    validate(project)
    project.configure(worded(2))
    assert validate(project)["attempt"] == 2


def test_versions_replaced_before_any_label_do_not_count(project):
    for n in range(3):
        score(project, 20, config=worded(n))
    label(project, range(20))
    assert validate(project)["attempt"] == 1


def test_annotators_must_agree_and_may_be_required(project):
    score(project, 120, config=settings(validation={"require_iaa": True}))
    label(project, range(120), annotator="first")
    label(project, range(120))  # the same file, with no name
    assert "require_iaa" in validate(project)["reasons"][0]
    label(project, range(30), said=lambda n: n % 2 == 0, annotator="second")
    assert "annotators agree at" in validate(project)["reasons"][0]
    label(project, range(30), annotator="second")
    found = validate(project)
    assert (found["promoted"], found["iaa"]) == (True, 1)


@pytest.mark.parametrize(
    ("metric", "sources", "n"),
    [("satisfied", ["feedback"], 12), ("satisfied", ["outcomes"], 0), ("correct", ["feedback"], 0)],
)
def test_feedback_is_gold_only_for_satisfaction_and_only_if_allowed(project, metric, sources, n):
    config = settings(judge() | {"metric": metric}, validation={"gold_sources": sources})
    score(project, 12, config=config)
    label(project, range(12), source="feedback")
    found = validate(project)
    assert (found["n"], found["gold_sources"].get("feedback")) == (n, metric if n else None)


def test_a_rubric_has_weighted_kappa_and_needs_failing_labels(project):
    from sklearn.metrics import cohen_kappa_score

    config = settings(judge(method="pointwise-rubric", rubric={"id": "helpfulness"}))
    people = [4 + n % 2 if n < 80 else 1 + n % 5 for n in range(200)]
    scores = [max(1, level - (n % 7 == 0 and n >= 80)) for n, level in enumerate(people)]
    score(project, 200, lambda n, _: scores[n], config)
    label(project, range(80), said=people.__getitem__)
    assert "rarer class: need 10, have 0" in validate(project)["reasons"][0]
    label(project, range(200), said=people.__getitem__)
    found = validate(project)
    assert found["kappa"] == pytest.approx(cohen_kappa_score(people, scores, weights="quadratic"))
    assert (found["weighted"], found["promoted"]) == (True, True)


def test_flips_block_a_judge_that_is_right_whenever_it_decides(project):
    def winner(n, request):
        good_first = request.text.index("Good") < request.text.index("Poor")
        return "A" if n % 5 < 2 or good_first else "B"

    sides = {True: ("Good", "Poor"), False: ("Poor", "Good")}
    pairs = [
        row | dict(zip(("response_a", "response_b"), sides[truth(n)], strict=True))
        for n, row in enumerate(rows(150))
    ]
    score(project, pairs, winner, settings(judge(method="pairwise")))
    label(project, range(150), said=lambda n: "ba"[truth(n)])
    found = validate(project)
    assert (found["kappa"], found["status"], found["abstained"]) == (1, "blocked", 60)
    assert found["bias"]["position"]["flagged"]
    assert max(found["kappa_by_order"].values()) < 0.7
    assert found["bias"]["position"]["effect"] == pytest.approx(0.4)
    assert "people chose A" in venire(project, "validate").stdout


def test_a_liking_for_length_or_for_kin_is_flagged(project):
    log = [
        row | {"response": "word " * (1 + n % 40), "model": "claude-x" if n % 7 < 2 else "gpt-x"}
        for n, row in enumerate(rows(300))
    ]
    likings = {"length": lambda n: n % 40 > 25, "self_preference": lambda n: n % 7 < 2}
    said = {"length": "longer answers", "self_preference": "its own model family"}
    for name, likes in likings.items():
        score(project, log, lambda n, _, likes=likes: truth(n) or likes(n), worded(name))
        label(project, range(300))
        assert [test for test, it in validate(project)["bias"].items() if it["flagged"]] == [name]
        assert f"FLAGGED, it favours {said[name]}\n" in venire(project, "validate").stdout


def test_a_tiny_odds_ratio_is_not_shown_as_zero():
    test = BiasTest(True, 1e-9, (1e-12, 1e-5), 1e-8)
    assert test.finding("length") == "it favours shorter answers"
    assert test.figures("length").endswith(": under 0.001, p = 1e-08")


def test_a_changed_judge_is_sent_to_score_and_not_to_label(project):
    promote(project)
    project.configure(worded("Another question"))
    said = venire(project, "validate").stdout
    assert "Score the log with the 120 labelled rows" in said
    assert "Label about" not in said and "--export" not in said


def split_on_hard_rows(n, request):
    """The first seat is always right. The others are both wrong on every fifth row."""
    return truth(n) != (n % 5 == 0 and request.model != PANEL[0])


def test_each_seat_stands_beside_the_panel_and_its_margin_is_certified(project):
    dear = seat(PANEL[2], price={"input_per_mtok": 3, "output_per_mtok": 15})
    score(project, 400, split_on_hard_rows, settings(panel(models=[*PANEL[:2], dear])))
    label(project, range(400))
    found = validate(project)
    parts = {part["name"]: part for part in found["costs"]}
    assert [parts[name]["kappa"] for name in (JUDGE, *PANEL)] == [found["kappa"], 1] + 2 * [
        found["kappa"]
    ]
    paid = sum(outcome.cost_usd for outcome in project.last_outcomes) / 400 * 1000
    costs = [parts[name]["usd_per_1000"] for name in (JUDGE, *PANEL)]
    assert costs == pytest.approx([paid, paid / 5, paid / 5, paid * 3 / 5], rel=0.02)
    selective = found["selective"]
    assert (selective["certified"], selective["min_margin"], selective["coverage"]) == (
        True,
        1,
        0.8,
    )
    assert f"seat {PANEL[0]}" in venire(project, "validate").stdout


def test_a_risk_out_of_reach_does_not_block_promotion(project):
    score(project, 400, wrong_every(12))
    label(project, range(400))
    found = validate(project)
    assert (found["promoted"], found["selective"]["certified"]) == (True, False)
    assert 1 / 12 < found["selective"]["best_risk"] < 0.2


def test_a_cascade_takes_its_threshold_from_selective_judging(project):
    def config(min_margin):
        stages = [
            {"id": "exact", "use": "code-exact-match", "settles": "pass"},
            {"id": "cheap", "judge": panel()["judge"], "min_margin": min_margin},
            {"id": "dear", "judge": judge(model="mistral-large-3")["judge"]},
        ]
        shared = {"id": JUDGE, "sample_rate": 1, "max_usd_per_day": 5}
        return settings(shared | {"cascade": {"stages": stages}})

    def verdict(n, request):
        return truth(n) if request.model not in PANEL else split_on_hard_rows(n, request)

    log = [
        row | {"reference": row["response"] if n % 6 == 1 else "Else"}
        for n, row in enumerate(rows(480))
    ]
    score(project, log, verdict, config(0.1))
    label(project, range(480))
    first = validate(project)
    _, exact, cheap, dear = first["costs"]
    assert (exact["usd_per_1000"], cheap["asked"], dear["asked"]) == (0, pytest.approx(5 / 6), 0)
    assert "Stage cheap: `min_margin: 1` keeps 80%" in venire(project, "validate").stdout
    tuned = config(cheap["selective"]["min_margin"])
    score(project, log, verdict, tuned)
    second = validate(project)
    assert first["kappa"] < 0.7
    assert (second["kappa"], second["n"]) == (1, second["test_labels"])
    tested = [n for n in range(480) if not is_development(n)]
    escalated = {int(it.req_id[1:]) for it in project.last_outcomes if it.stage == "dear"}
    assert len(escalated) == 480 / 6
    assert second["costs"][3]["asked"] == pytest.approx(len(escalated & {*tested}) / len(tested))
    assert second["costs"][2]["kappa"] < 0.7
    for n in (500, 501):
        assert basis_of_next(project, n, tuned, verdict, reference="Else") == "measured"


def test_an_unknown_id_or_a_code_check_is_explained(project):
    score(project, 1, config=settings(judge(), {"id": "code-output-nonempty", "sample_rate": 1}))
    assert JUDGE in venire(project, "validate", "nobody").stderr
    assert "code check" in venire(project, "validate", "code-output-nonempty").stderr
    assert list(json.loads(venire(project, "validate", "--json").stdout)) == [JUDGE]
