"""Verdicts without reasons, thresholds, stages that must agree, and `code-contains`."""

from math import log

import pytest
from support import environment, judge, rows, settings

from venire import judges
from venire.config import ConfigError, parse_config
from venire.judges import Record
from venire.mock import Answer, MockProvider
from venire.transports import Reply

LOGPROBS = {"model": "local", "options": {"logprobs": True}}


@pytest.mark.parametrize(
    ("response", "reference", "passes"),
    [
        ("It is in the Washington metropolitan area.", "the washington Metropolitan area", True),
        ("In 1994.", "19", False),
        ("It is 1.5", "5", False),
        ("It is -5", "5", False),
        ("It is 5.", 5, True),
        ("Use C# (or F#)", "C", False),
        ("(Paris), I think", ["Lyon", "Paris"], True),
        ("Parisian", "Paris", False),
        ("首都是北京。", "北京", True),
        ("यह दिल्ली है।", "दिल", False),
        ("यह दिल्ली है।", "दिल्ली", True),
        ("Anything at all", "?", False),
        ("Landover", "Washington | Landover", True),
        ("", "a | ", False),
    ],
)
def test_contains_finds_whole_words(response, reference, passes):
    check = judges.check("code-contains", {"separator": "|"})
    assert check.step(Record("1", response=response, reference=reference), {}).passed is passes


@pytest.mark.asyncio
@pytest.mark.parametrize(("reason", "keys"), [("never", ["pass"]), ("fails", ["pass", "reason"])])
async def test_the_verdict_comes_first_when_reasons_are_limited(project, reason, keys):
    provider = MockProvider(False)
    example = {"prompt": "Why?", "response": "So.", "label": "pass", "reason": "Apt."}
    config = settings(judge(model="local", reason=reason, examples=[example]))
    await project.score(provider, rows(1), config)
    (call,), (outcome,) = provider.calls, project.last_outcomes
    assert list(call.schema["properties"]) == keys
    assert "Apt." not in call.instructions
    assert (outcome.passed, bool(outcome.reason)) == (False, reason == "fails")


@pytest.mark.parametrize(
    ("question", "condition"),
    [
        ({}, "`pass` is false"),
        ({"criteria": "Is it rude?", "yes_fails": True}, "`answer` is true"),
        (
            {"method": "classify", "categories": {"x": "X", "y": "Y", "z": "Z"}, "passes": ["y"]},
            "`category` is x or z",
        ),
    ],
)
def test_a_model_is_told_which_of_its_answers_need_a_reason(project, question, condition):
    (evaluator,) = project.plan(settings(judge(reason="fails", **question))).evaluators
    assert f"<if {condition}, one" in evaluator.judge.method.instructions.text


@pytest.mark.asyncio
async def test_a_threshold_overrules_the_written_verdict_and_reuses_its_vote(project):
    provider = MockProvider(Answer(True, probability=0.6))
    found = []
    for threshold in (0.2, 0.8):
        config = settings(judge(threshold=threshold, **LOGPROBS))
        await project.score(provider, rows(1), config)
        found += [(it.passed, round(it.margin, 6)) for it in project.last_outcomes]
    assert found == [(True, 0.5), (False, 0.25)]
    assert len(provider.calls) == 1
    await project.score(MockProvider(True), rows(1, start=1), config)
    assert [it.status for it in project.last_outcomes] == ["failed"]


def test_a_probability_is_summed_over_the_spellings_of_a_verdict():
    method = judges.pointwise()
    method.limit_reasons("never")
    top = (("true", 0.4), ("false", 0.15), (" true", 0.2), (" False", 0.05), ("1", 0.2))
    tokens = (('{"pass":', 0.0), ("true", log(0.4)), ("}", 0.0))
    alternatives = ((), tuple((token, log(it)) for token, it in top), ())
    reply = Reply('{"pass":true}', "done", None, logprobs=tokens, alternatives=alternatives)
    assert method.read(reply).confidence == pytest.approx(0.75)


def cascade(*rules):
    stages = [
        {"id": name, "judge": judge(model=name)["judge"], **rule}
        for name, rule in zip(("one", "two", "last"), (*rules, {}), strict=True)
    ]
    entry = {key: it for key, it in judge().items() if key != "judge"}
    return settings(entry | {"cascade": {"stages": stages}})


@pytest.mark.asyncio
async def test_a_stage_settles_only_where_it_agrees_with_an_earlier_one(project):
    said = {"one": "TTFF", "two": "TFTF", "last": "FFTT"}
    provider = MockProvider(lambda it: said[it.model][int(it.text.split("<")[1][0])] == "T")
    await project.score(provider, rows(4), cascade({}, {"agrees_with": "one"}))
    found = [(it.stage, it.passed) for it in project.last_outcomes]
    assert found == [("two", True), ("last", False), ("last", True), ("two", False)]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (settings(judge(threshold=0.7)), "logprobs"),
        (settings(judge(threshold=1, **LOGPROBS)), "under 1"),
        (settings(judge(method="pairwise", reason="fails")), "no fails"),
        (settings(judge(method="claims", reason="never")), "Is only for"),
        (cascade({"agrees_with": "two"}, {}), "No earlier stage"),
    ],
)
def test_keys_that_cannot_work_are_refused(config, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        parse_config(config, base_dir=tmp_path, environ=environment())
