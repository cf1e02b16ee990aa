"""The reason of a vote that saw a pair swapped."""

import pytest
from outcome_rows import outcome

from venire.judges import Ballot
from venire.judges.swapped import in_logged_order
from venire.store.judging.outcomes import all_outcomes
from venire.store.judging.saving import save_outcomes

EDITED, NOTED = (
    "[Shown b first; letters as logged.]",
    "[Shown b first: the judge calls b “A” and a “B”.]",
)


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("Response A beats response B's list.", f"{EDITED} Response B beats response A's list."),
        ("Both are wrong.", "Both are wrong."),
        ("Response A rightly picks B.", None),
        ("A is clearer than B.", None),
        ("A shorter answer, as in Response B, is better.", None),
        ("It is the response a user wants.", None),
        ("The first is better.", None),
        ("回答A更好。", None),
        ("Ответ Б лучше.", None),
        ('Response A wrongly opens with "Response B:".', None),
        ("Response A says 'it's like Response B' twice.", None),
        ("Response A is clearer than b.", None),
        ("Response B is clearer than a was.", None),
        ("Response A beats response 2.", None),
        ("Response A beats ResponseB.", None),
        ("Response A beats the last one.", None),
        ('Response A gives a "no".', f'{EDITED} Response B gives a "no".'),
    ],
)
def test_letters_are_swapped_only_where_all_of_them_name_a_response(said, shown):
    once = in_logged_order(said)
    assert once == in_logged_order(once) == (shown or f"{NOTED} {said}")


def test_a_reason_stored_in_the_judges_own_letters_is_read_right(store):
    votes = (
        Ballot("m", "b", "ab", reason="Response B."),
        Ballot("m", "b", "ba", reason="Response A."),
    )
    with store.writing() as db:
        save_outcomes(db, [outcome(False, votes=votes)])
    (read,) = all_outcomes(store)
    assert [it.reason for it in read.votes] == ["Response B.", f"{EDITED} Response B."]
