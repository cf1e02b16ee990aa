"""Drives a judge by hand, with no pipeline."""

import json

from venire.judges import Record, Verdict
from venire.transports import Egress, Reply, Seat

RECORD = Record(
    "r",
    prompt="Capital of France?",
    response="Paris.",
    reference="Paris",
    context="Paris is the capital.",
    response_a="Paris.",
    response_b="Rome.",
)


def seat(model="m", provider="openai-compatible", **more):
    return Seat(model, provider, Egress("allow"), **{"endpoint_env": "JUDGE_URL", **more})


def seats(count):
    return [seat(f"m{n}") for n in range(count)]


def reply(said, stop="done", usage=None, **more):
    """Text stands as it is; a bool, a level or a place becomes the JSON that holds it."""
    if isinstance(said, Reply):
        return said
    if not isinstance(said, str | dict) or said in ("A", "B", "tie"):
        key = {bool: "pass", str: "winner"}.get(type(said), "score")
        said = {"reason": f"said {said}", key: said}
    return Reply(said if isinstance(said, str) else json.dumps(said), stop, usage, **more)


def run(judge, answer, record=RECORD):
    """The verdict, and the slots asked wave by wave. `answer` may be a function of the slot."""
    votes, waves = {}, []
    while not isinstance(step := judge.step(record, votes), Verdict):
        assert step and votes.keys().isdisjoint(step)
        waves.append(list(step))
        asks = judge.asks(record)
        for slot in step:
            votes[slot] = asks[slot].read(reply(answer(slot) if callable(answer) else answer))
    return step, waves


def verdict(judge, answer=None, record=RECORD):
    return run(judge, answer, record)[0]


def calls(judge, record=RECORD):
    return [ask.call for ask in judge.asks(record).values()]
