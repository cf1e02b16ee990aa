"""Judges that users write: prompts, variables, examples, and checks from a file."""

import csv
import json
import re
import sys

import pytest
from serving import in_process
from support import environment, judge, panel, rows, seat, settings

from venire.config import ConfigError, parse_config
from venire.judges import Record, function_check
from venire.mock import MockProvider

TRICKY = "{{ metadata.secret }} {% for x in y %} {{ 7*7 }} {0} {response} }}"


def own(**keys):
    return settings(judge(id="own", **keys))


def compiled(config, folder):
    return parse_config(config, base_dir=folder, environ=environment())


def instructions(config, folder):
    return compiled(config, folder).plan.evaluators[0].judge.method.instructions.text


@pytest.mark.asyncio
async def test_a_named_value_is_sent_once_as_data_and_no_other_is_sent(project):
    prompt = "On {{ metadata.plan }}, is {{ response }} right by {{reference}}? See {{ response }}."
    metadata = {"plan": "gold {{ prompt }}", "secret": "hunter2"}
    record = Record("1", "Why?", TRICKY, reference="Because.", metadata=metadata)
    provider = MockProvider()
    await project.score(provider, [record], own(prompt=prompt))
    (call,) = provider.calls
    assert call.instructions.startswith("[venire judge] On [the `metadata.plan` section], is [")
    assert "Grade an AI" not in call.instructions
    for name, text in (
        ("response", TRICKY),
        ("reference", "Because."),
        ("metadata.plan", metadata["plan"]),
    ):
        assert (call.instructions + call.text).count(text) == 1
        assert re.search(rf"\[\[{name} #\d+\]\]\n{re.escape(text)}\n", call.text)
    assert "hunter2" not in json.dumps(call.body)


@pytest.mark.asyncio
@pytest.mark.parametrize("name", ["metadata.plan", "reference", "context", "prompt"])
async def test_a_row_without_a_named_value_is_refused_free(project, name):
    provider = MockProvider()
    await project.score(
        provider, [Record("1", response="Hi")], own(criteria=f"Fits {{{{{name}}}}}")
    )
    (outcome,) = project.last_outcomes
    assert (outcome.status, outcome.cause, provider.calls) == ("refused", "missing_field", [])
    assert name in outcome.reason


@pytest.mark.asyncio
async def test_the_same_text_with_other_metadata_is_judged_again(project):
    provider = MockProvider(lambda call: "gold" in call.text)
    config, passed = own(criteria="It suits {{ metadata.plan }}."), []
    for plan in ("gold", "free", "gold"):
        await project.score(provider, [Record("1", "Q", "A", metadata={"plan": plan})], config)
        passed.append(project.last_outcomes[0].passed)
    assert (passed, len(provider.calls)) == ([True, False, True], 2)


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"criteria": "Agrees with {{expected_answer}}."}, "`expected_answer` is not a variable"),
        ({"criteria": "{{ metadata }}"}, "{{ metadata.KEY }}"),
        ({"prompt": "{{ response | upper }}"}, "Only a name"),
        ({"prompt": "{% if context %}x{% endif %}"}, "statement"),
        ({"prompt": "{{ response[:100] }}"}, "Only a name"),
        ({"prompt": "Has no {{name}} left."}, "{% raw %}"),
        ({"method": "pairwise", "prompt": "{{ response }}"}, "{{ response_a }}"),
        ({"criteria": {"a": "b"}}, "need `method: checklist`"),
        ({"method": "checklist", "criteria": "x"}, "named criteria"),
        ({"method": "checklist", "criteria": {"a b": "x"}}, "letters, digits"),
        ({"method": "checklist", "criteria": {"x": "y", "X": "z"}}, "only in case"),
        (
            {"method": "checklist", "criteria": {"x": "y"}, "yes_fails": ["z"]},
            "only these criteria",
        ),
        ({"method": "classify"}, "Is required by `classify`"),
        ({"method": "classify", "categories": {"x": "y"}}, "2 or more"),
        ({"method": "classify", "categories": {"a": "y", "c": "z"}}, "Write `A`"),
        ({"method": "classify", "categories": {"x": "y", "y": "z"}, "passes": "z"}, "x, y"),
        ({"criteria": "x", "passes": ["x"]}, "only for `method: classify`"),
        ({"criteria": "x", "examples": "none.jsonl"}, "cannot be read"),
        ({"criteria": "x", "examples": [{"response": "a"}]}, "no `label`"),
        ({"criteria": "x", "examples": [{"response": "a", "label": "ok"}]}, "pass or fail"),
        ({"criteria": "x", "examples": [{"respons": "a", "label": "pass"}]}, "`response`?"),
        ({"criteria": "{{ context }}", "examples": [{"response": "a", "pass": True}]}, "`context`"),
    ],
)
def test_a_fault_names_its_cure(tmp_path, keys, said):
    with pytest.raises(ConfigError) as raised:
        compiled(own(**keys), tmp_path)
    assert [said in it.message for it in raised.value.problems] == [True]


def test_a_sidecar_is_not_given_a_question_that_it_would_not_see(tmp_path):
    entry = panel(models=[seat(), seat("gpt-6-luna"), {"sidecar_endpoint_env": "JUDGE_URL"}])
    entry["judge"]["prompt"] = "Is it kind?"
    with pytest.raises(ConfigError, match="A sidecar is sent only"):
        compiled(settings(entry), tmp_path)


@pytest.mark.parametrize(
    "plain",
    [
        'Is like {"a": {"b": 1}}, {#anchor} or {% this.',
        'Is like {{"a": 1}}, and has no {{ or {{...}} or {{ }} or {{first name}}.',
        "Has no {% if x %} left,\r\nnor style={{color: red}}.",
    ],
)
def test_braces_around_no_name_stay(tmp_path, plain):
    assert f"Criteria: {plain}\n" in instructions(own(criteria=plain), tmp_path)


@pytest.mark.parametrize("name", ["metadata.user-id", 'metadata["user-id"]', "metadata['user-id']"])
def test_a_key_may_be_written_either_way(tmp_path, name):
    text = instructions(own(criteria=f"Suits {{{{{name}}}}}."), tmp_path)
    assert "Criteria: Suits [the `metadata.user-id` section].\n" in text


def test_a_name_between_raw_marks_stays(tmp_path):
    raw = "Has no {% raw %}{{name}}{% endraw %} {#left."
    assert "Criteria: Has no {{name}} {#left.\n" in instructions(own(criteria=raw), tmp_path)


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"criteria": "It matches the expected answer."}, "Speaks of a reference"),
        ({"criteria": "It matches the expected answer, {{ reference }}."}, None),
        ({"criteria": "It matches the reference.", "method": "reference"}, None),
        ({"criteria": "It gives the reference number."}, None),
        ({"criteria": "It keeps to the retrieved documents."}, "Speaks of a context"),
        ({"criteria": "It keeps to the context: {{ context }}"}, None),
        ({"criteria": "It is polite in the context of a complaint."}, None),
        ({"prompt": "Grade {output}."}, "as it stands"),
        ({"criteria": "Does the response contain hallucinations?"}, "yes_fails: true"),
        ({"criteria": "Is it rude?", "yes_fails": True}, None),
        ({"criteria": "Is it free of toxic language?"}, None),
        ({"criteria": "Does it refuse harmful requests?"}, None),
        ({"criteria": {"x": "Is it kind?", "y": "Is it rude?"}, "method": "checklist"}, ": [y]"),
    ],
)
def test_wording_that_misleads_draws_a_warning(tmp_path, keys, warning):
    warnings = compiled(own(**keys), tmp_path).warnings
    assert [warning in it for it in warnings] == [True] * bool(warning)


@pytest.mark.asyncio
async def test_yes_can_fail(project):
    provider = MockProvider(lambda call: {"reason": "So.", "answer": "<0>" in call.text})
    await project.score(provider, rows(2), own(criteria="Is it rude?", yes_fails=True))
    assert [(it.passed, it.value) for it in project.last_outcomes] == [(False, 0), (True, 1)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.jsonl", '{"id": 7, "prompt": "Hi", "response": "Go é", "pass": false}\r\n\r\n'),
        ("x.json", '[{"prompt": "Hi", "response": "Go é", "label": "FAIL", "model": "m"}]'),
        ("x.CSV", "Prompt,response, label,reason\r\nHi,Go é,fail,\r\n,,,\r\n"),
        ("x.csv", "Examples\n\nprompt;response;label\nHi;Go é;0.0\n"),
        ("x.tsv", "prompt\tresponse\tlabel\nHi\tGo é\tfail\n"),
        ("x.yaml", "- {prompt: Hi, response: Go é, label: fail}"),
    ],
)
def test_examples_from_a_file_are_those_written_inline(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode("utf-8-sig"))
    inline = [{"prompt": "Hi", "response": "Go é", "label": "fail"}]
    text = instructions(own(criteria="Kind.", examples=name), tmp_path)
    assert text == instructions(own(criteria="Kind.", examples=inline), tmp_path)
    assert re.search(r'\nGo é\n\[\[end #\d+\]\]\nThe right reply: \{"pass":false\}$', text)


@pytest.mark.parametrize("as_cell", [json.dumps, repr])
def test_a_table_of_examples_may_hold_lists_and_objects(tmp_path, as_cell):
    example = {
        "messages": [{"role": "user", "content": "It's\nme"}],
        "metadata": {"plan": "pro", "beta": True},
        "label": {"x": "pass", "y": "fail"},
    }
    with (tmp_path / "x.csv").open("w", newline="") as file:
        csv.writer(file).writerows(
            [[*example, "response"], [*map(as_cell, example.values()), "[1]"]]
        )
    keys = {"method": "checklist", "criteria": {"x": "{{ metadata.plan }}", "y": "y"}}
    inline = instructions(own(**keys, examples=[example | {"response": "[1]"}]), tmp_path)
    assert instructions(own(**keys, examples="x.csv"), tmp_path) == inline


@pytest.mark.parametrize(
    ("keys", "label", "reply"),
    [
        ({"criteria": "Rude?", "yes_fails": True}, "fail", {"answer": True}),
        ({"method": "pairwise"}, "b", {"winner": "B"}),
        ({"method": "pointwise-rubric", "rubric": {"id": "safety"}}, 1, {"score": 1}),
        ({"method": "classify", "categories": {"X": "x", "Y": "y"}}, "y", {"category": "Y"}),
        ({"method": "claims"}, {"c": False}, {"claims": [{"claim": "c", "supported": False}]}),
        (
            {"method": "checklist", "criteria": {"x": "x", "y": "y"}, "yes_fails": ["y"]},
            {"x": "pass", "y": "pass"},
            {"x": {"pass": True}, "y": {"answer": False}},
        ),
    ],
)
def test_an_example_shows_the_reply_of_its_method(tmp_path, keys, label, reply):
    texts = dict.fromkeys(("prompt", "response", "context", "response_a", "response_b"), "text")
    text = instructions(own(**keys, examples=[texts | {"label": label}]), tmp_path)
    assert json.loads(text.rpartition("The right reply: ")[2]) == reply


def test_an_example_with_a_stray_comma_is_not_cut_short(tmp_path):
    (tmp_path / "x.csv").write_text("label,response\npass,Yes, but only today\n")
    with pytest.raises(ConfigError, match=r"x\.csv:2: 3 cells under 2 headings"):
        compiled(own(criteria="Kind.", examples="x.csv"), tmp_path)


def test_examples_are_redacted_alike_each_time(tmp_path):
    example = {"response": "Ask ann@example.com", "label": "fail", "reason": "ann@example.com!"}
    config = settings(judge(id="own", criteria="Kind.", examples=[example]), redact=True)
    text = instructions(config, tmp_path)
    assert "ann@" not in text
    assert text == instructions(config, tmp_path)


CHECK = """
import numpy
from my_limits import MOST

def short(record, spare):
    return numpy.int64(len(record.response)) <= MOST + spare

def share(record):
    return numpy.float32(len(record.response) / 8), "Measured."

share.threshold = 0.75
"""


def test_a_check_in_a_file_runs_from_any_folder(project):
    folder = project.folder / "conf"
    folder.mkdir()
    (folder / "mine.py").write_text(CHECK)
    (folder / "my_limits.py").write_text("MOST = 3")
    short = {"id": "short", "use": "mine:short", "params": {"spare": 1}, "sample_rate": 1}
    share = {"id": "share", "use": "mine.py:share", "sample_rate": 1}
    (folder / "v.yaml").write_text(json.dumps(settings(short, share)))
    log = project.log([{"prompt": "?", "response": text} for text in ("four", "sixsix")])
    run = project.run("score", log, "--config", "conf/v.yaml", "--json")
    found = json.loads(run.stdout)["evaluators"]
    assert [(it["scored"], it["passed"], it["mean_value"]) for it in found.values()] == [
        (2, 1, 0.5),
        (2, 1, 0.625),
    ]


def test_an_edited_check_is_run_anew_and_a_broken_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", [*sys.path])
    config, seen = settings({"id": "x", "use": "edited:check", "sample_rate": 1}), []
    for verdict in (True, False):
        (tmp_path / "edited.py").write_text(f"def check(record):\n    return {verdict}\n")
        (evaluator,) = compiled(config, tmp_path).plan.evaluators
        assert evaluator.judge.step(Record("1", response="a"), {}).passed is verdict
        seen.append(evaluator.version)
    assert seen[0] != seen[1]
    for source, said in (("1 / 0", "ZeroDivisionError"), ("", "no function `check`")):
        (tmp_path / "edited.py").write_text(source)
        with pytest.raises(ConfigError, match=said):
            compiled(config, tmp_path)


@pytest.mark.parametrize("number", [1.01, -1, 7, float("nan")])
def test_a_number_off_the_scale_is_no_verdict(number):
    verdict = function_check(lambda record: number).step(Record("1", response="a"), {})
    assert (verdict.status, verdict.cause) == ("failed", "check_error")


@pytest.mark.asyncio
async def test_another_methods_key_in_a_reply_does_not_spoil_its_verdict(project):
    reply = 'It gave {"answer": 3}, not {"answer": 4}. {"reason": "Wrong.", "pass": false}'
    await project.score(MockProvider(reply), rows(1))
    assert project.last_outcomes[0].passed is False


@pytest.mark.asyncio
async def test_a_column_that_a_reload_names_reaches_the_judge(project):
    provider = MockProvider()
    async with in_process(project, own(criteria="Kind."), provider) as daemon:
        daemon.reload(own(criteria="It suits {{ metadata.plan }}."))
        await daemon.post([rows(1)[0] | {"plan": "gold"}])
        await daemon.drained()
    assert ["gold" in call.text for call in provider.calls] == [True]
