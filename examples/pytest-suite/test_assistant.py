from assistant import HAND_OVER, reply

from venire.testing import Answer, Failure, Usage, assert_passes

DRAFT = "It has left our depot."


def test_a_good_draft_goes_out(venire_mock):
    assert reply("Where is my parcel?", DRAFT) == DRAFT
    assert DRAFT in venire_mock.calls[0].text
    assert_passes(venire_mock.outcomes())


def test_a_promise_is_held_back(venire_mock):
    venire_mock.script(Answer(False, "It promises a refund."), containing="money back")
    assert reply("It is late.", "You will get your money back.") == HAND_OVER


def test_nothing_goes_out_unjudged_in_an_outage(venire_mock):
    venire_mock.script(Failure(503))
    assert reply("Where is my parcel?", DRAFT) == HAND_OVER


def test_a_used_up_cap_opens_again_the_next_day(venire_mock):
    venire_mock.script(Answer(usage=Usage(input_tokens=1000, output_tokens=400)))
    replies = [reply(f"Where is parcel {number}?", DRAFT) for number in range(30)]
    assert replies[-1] == HAND_OVER
    assert venire_mock.bill.usd <= 0.05

    venire_mock.clock.advance(days=1)
    assert reply("Where is parcel 29?", DRAFT) == DRAFT
