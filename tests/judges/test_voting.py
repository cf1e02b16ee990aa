"""Pairs, samples, panels and cascades."""

from itertools import permutations, product

import pytest
from msgspec.structs import replace

from judges.bench import RECORD, calls, reply, run, seat, seats, verdict
from venire import judges
from venire.core import SetupError
from venire.judges import Stage, cascade, check, judge, panel

BOOL, PAIR, RUBRIC = judges.pointwise(), judges.pairwise(), judges.rubric("helpfulness")
PAIRS = {"a": "AB", "b": "BA", "tie": ("tie", "tie"), "flip": "AA"}
LOST = "No idea."


def at(said, slot):
    return PAIRS[said][slot.order == "ba"] if said in PAIRS else said


def by_seat(said):
    return lambda slot: at(said[int(slot.model[1:])], slot)


def by_sample(said):
    return lambda slot: at(said[slot.sample], slot)


def decision(result):
    return result.status, result.passed, result.value, result.score, result.winner


@pytest.mark.parametrize(
    ("ab", "ba", "expected"),
    [
        ("A", "B", ("scored", True, 1.0, None, "a")),
        ("B", "A", ("scored", False, 0.0, None, "b")),
        ("tie", "tie", ("scored", False, 0.5, None, "tie")),
        ("A", "A", ("abstained", None, None, None, None)),
        ("B", "B", ("abstained", None, None, None, None)),
        ("A", "tie", ("abstained", None, None, None, None)),
        ("A", LOST, ("failed", None, None, None, None)),
    ],
)
def test_a_pair_has_a_winner_only_where_both_orders_agree(ab, ba, expected):
    result, waves = run(judge(PAIR, seat()), lambda slot: ab if slot.order == "ab" else ba)
    assert decision(result) == expected
    assert [[slot.order for slot in wave] for wave in waves] == [["ab", "ba"]]
    assert ("flipped" in result.flags) == (result.status == "abstained")


def test_a_pairs_ballots_name_the_records_responses():
    assert [ballot.verdict for ballot in verdict(judge(PAIR, seat()), "A").votes] == ["a", "b"]


@pytest.mark.parametrize(
    ("said", "waves", "passed", "margin"),
    [
        ([True] * 5, [3], True, 1),
        ([True, False, True, True, False], [3, 1], True, 0.5),
        ([True, False, True, False, False], [3, 1, 1], False, 0.2),
        ([True, False], [2], None, None),
        ([LOST, True, True], [2, 1], True, 1 / 3),
    ],
)
def test_samples_stop_once_the_majority_is_settled(said, waves, passed, margin):
    result, asked = run(judge(BOOL, seat(), k=len(said)), by_sample(said))
    assert ([len(wave) for wave in asked], result.passed, result.margin) == (waves, passed, margin)
    assert len(result.votes) == sum(waves)


def test_each_sample_is_a_vote_of_its_own():
    assert len({call.key() for call in calls(judge(PAIR, seat(), k=3))}) == 6


def test_samples_that_keep_failing_are_not_all_bought():
    result, waves = run(judge(BOOL, seat(), k=9), reply("", "truncated"))
    assert (result.status, result.cause, len(waves[0]), len(waves)) == ("failed", "truncated", 5, 1)


CHOICES = [(BOOL, (True, False), 7), (RUBRIC, (1, 3, 4, 5), 5), (PAIR, tuple(PAIRS), 5)]


@pytest.mark.parametrize(("method", "choices", "most"), CHOICES, ids=["bool", "rubric", "pair"])
def test_stopping_early_decides_as_the_whole_panel_would(method, choices, most):
    for count in range(2, most + 1):
        whole, early = (panel(method, seats(count), early_stop=stop) for stop in (False, True))
        sampled, saved = judge(method, seat(), k=count), 0
        for said in product(choices, repeat=count):
            full, quick = verdict(whole, by_seat(said)), verdict(early, by_seat(said))
            assert decision(quick) == decision(full) == decision(verdict(sampled, by_sample(said)))
            saved += len(full.votes) - len(quick.votes)
            if method is RUBRIC and count % 2:
                assert full.score == sorted(said)[count // 2]
            if method is BOOL:
                assert full.passed == (None if sum(said) * 2 == count else sum(said) * 2 > count)
        assert saved or count == 2


@pytest.mark.parametrize(("method", "choices", "_"), CHOICES, ids=["bool", "rubric", "pair"])
def test_a_verdict_despite_a_lost_sample_is_one_that_it_could_not_have_changed(method, choices, _):
    for count in (3, 4):
        sampled, survived = judge(method, seat(), k=count), 0
        for others, place in product(product(choices, repeat=count - 1), range(count)):
            result, *possible = (
                verdict(sampled, by_sample((*others[:place], said, *others[place:])))
                for said in (LOST, *choices)
            )
            if result.status != "failed":
                assert {decision(result)} == set(map(decision, possible))
                survived += any(ballot.cause for ballot in result.votes)
        assert survived


def test_a_panel_that_lacks_a_seat_gives_no_verdict():
    result = verdict(panel(BOOL, seats(3)), by_seat([True, True, LOST]))
    assert (result.status, result.cause, result.passed) == ("failed", "seat_failed", None)
    assert "m2" in result.reason
    assert [ballot.verdict for ballot in result.votes] == [True, True, None]


def test_a_tie_abstains_and_a_seat_that_flips_casts_no_vote():
    tied = verdict(panel(BOOL, seats(4)), by_seat([True, False] * 2))
    assert (tied.status, tied.cause) == ("abstained", "tied_vote")
    pairs = panel(PAIR, seats(3))
    assert verdict(pairs, by_seat(["a", "flip", "a"])).winner == "a"
    assert verdict(pairs, by_seat(["a", "flip", "flip"])).status == "abstained"
    assert verdict(pairs, by_seat(["flip"] * 3)).cause == "flipped"


@pytest.mark.parametrize("said", [(4, 5, 2), (4, 4, 4), (1, LOST, "")])
def test_seat_order_never_matters(said):
    panels = [panel(RUBRIC, order) for order in permutations(seats(3))]
    assert len({(verdict(each, by_seat(said)), judges.eval_ver(each)) for each in panels}) == 1


def test_a_panels_seats_each_take_their_own_majority():
    said = {"m0": [True] * 3, "m1": [True, False, False], "m2": [False, True, False]}
    result = verdict(panel(BOOL, seats(3), k=3), lambda slot: said[slot.model][slot.sample])
    assert (result.passed, len(result.votes)) == (False, 8)


def test_a_scorer_can_sit_on_a_panel():
    mixed = panel(BOOL, [*seats(2), seat("m2", "sidecar")])
    assert verdict(mixed, by_seat([True, False, 0.9])).passed is True
    assert verdict(mixed, by_seat([True, False, 0.4])).passed is False


@pytest.mark.parametrize(
    ("score", "passed", "margin"), [(0.8, True, 0), (1, True, 1), (0.4, False, 0.5)]
)
def test_a_scorer_passes_from_its_threshold(score, passed, margin):
    result = verdict(judges.sidecar(seat(provider="sidecar"), threshold=0.8), score)
    assert (result.passed, result.value, result.margin) == (passed, score, margin)


EXACT = Stage("exact", check("code-exact-match"), settles=["pass"])
CHEAP = Stage("cheap", judge(BOOL, seat("m0"), k=3), min_margin=0.9)
DEAR = Stage("dear", judge(BOOL, seat("m1")))


@pytest.mark.parametrize(
    ("reference", "cheap", "stage", "passed", "votes"),
    [
        ("Paris.", [], "exact", True, 0),
        ("Paris", [False, False], "cheap", False, 2),
        (None, [False, False], "cheap", False, 2),
        ("Paris", [False, True, False], "dear", True, 4),
        ("Paris", [LOST, LOST], "dear", True, 3),
        ("Paris", [reply("", "other")] * 2, "cheap", None, 2),  # an outage is not passed on
    ],
)
def test_a_cascade_pays_only_for_what_is_left_open(reference, cheap, stage, passed, votes):
    def answer(slot):
        return cheap[slot.sample] if slot.stage == "cheap" else True

    result = verdict(cascade([EXACT, CHEAP, DEAR]), answer, replace(RECORD, reference=reference))
    assert (result.stage, result.passed, len(result.votes)) == (stage, passed, votes)
    assert all(ballot.stage for ballot in result.votes)


def test_a_record_too_long_for_the_cheap_stage_goes_on():
    small = Stage("small", judge(BOOL, seat(context_tokens=2)))
    assert {slot.stage for slot in cascade([small, DEAR]).asks(RECORD)} == {"dear"}
    assert verdict(cascade([small, DEAR]), True).stage == "dear"


@pytest.mark.parametrize(
    "build",
    [
        lambda: panel(BOOL, [seat(), seat(), seat("other")]),
        lambda: cascade([EXACT, Stage("pair", judge(PAIR, seat()))]),
        lambda: Stage("s", DEAR.judge, settles=["tie"]),
    ],
)
def test_a_judge_that_cannot_work_is_refused(build):
    with pytest.raises(SetupError):
        build()
