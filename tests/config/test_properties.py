import copy
import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from venire.config import ConfigError, parse_config
from venire.config.json_schema import json_schema

FULL_TEXT = Path(__file__).with_name("full.yaml").read_text()
FULL = json.loads(json.dumps(yaml.safe_load(FULL_TEXT)))
CANARIES = ["sk-ant-CANARY-123", "AKIACANARY7EXAMPLE0Q", "https://CANARY.example/v1?key=1"]
CLOSED = {
    *("external", "method", "provider", "auth", "rule", "step", "same_family", "settles"),
    *("format", "truncation", "gold_sources", "use", "detectors", "enabled", "timeout"),
}


def places(value, at=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*at, key)
            yield from places(value[key], (*at, key))


def holder(data, at):
    for key in at[:-1]:
        data = data[key]
    return data


def replaced(at, value):
    data = copy.deepcopy(FULL)
    holder(data, at)[at[-1]] = value
    return data


def all_that_is_said(action, *arguments, **options):
    try:
        config = action(*arguments, **options)
    except ConfigError as error:
        assert error.problems
        return f"{error} {error!r} {error.__cause__} {error.__context__}"
    assert len(config.plan.evaluators) == len(config.settings.evals.evaluators)
    assert all(evaluator.version for evaluator in config.plan.evaluators)
    return f"{config.warnings} {config.unset_variables} {config.egress_paths}"


PLACES = list(places(FULL))
KEYS = sorted({at[-1] for at in PLACES if isinstance(at[-1], str)})
PARTS = [holder(FULL, at)[at[-1]] for at in PLACES]
VALUES = st.sampled_from(PARTS) | st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.binary(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS) | st.text(max_size=3) | st.integers(), inner)
    ),
    max_leaves=4,
)
EDITS = st.tuples(st.sampled_from(PLACES), st.sampled_from(["set", "drop", *KEYS]), VALUES)
quickly = settings(deadline=None, suppress_health_check=list(HealthCheck))


@quickly
@given(st.lists(EDITS, min_size=1, max_size=3), st.booleans())
def test_any_edit_gives_a_config_or_a_config_error(tmp_path, edits, replace):
    data = copy.deepcopy(FULL)
    for at, edit, value in edits:
        if at in set(places(data)):
            block = holder(data, at)
            if edit == "drop":
                del block[at[-1]]
            else:
                key = at[-1] if replace or isinstance(block, list) else edit
                block[key] = copy.deepcopy(value)
    all_that_is_said(parse_config, data, base_dir=tmp_path, environ={})


@pytest.mark.parametrize("value", [None, {}, "x"])
def test_a_wrong_value_in_any_place_draws_few_errors_and_loses_no_evaluator(tmp_path, value):
    for at in PLACES:
        try:
            config = parse_config(replaced(at, value), base_dir=tmp_path, environ={})
        except ConfigError as error:
            assert 1 <= len(error.problems) <= 5, (at, str(error))
        else:
            assert len(config.plan.evaluators) == len(config.settings.evals.evaluators)


@quickly
@given(
    st.integers(0, len(FULL_TEXT)),
    st.integers(0, 40),
    st.binary(max_size=4) | st.text("[]{}:,-?&*!|>'\"#%<\n\t\\ a1", max_size=6).map(str.encode),
)
def test_any_damage_to_the_text_gives_a_config_or_a_config_error(load, start, length, inserted):
    text = FULL_TEXT.encode()
    all_that_is_said(load, text[:start] + inserted + text[start + length :])


@pytest.mark.parametrize("canary", CANARIES)
def test_no_message_repeats_a_secret_typed_as_a_value(tmp_path, canary):
    def is_closed(at):
        key = next(key for key in reversed(at) if isinstance(key, str))
        return key.endswith("_env") or key in CLOSED or at[-2:] == ("rubric", "id")

    closed = list(filter(is_closed, PLACES))
    assert len(closed) > 40
    for at in closed:
        said = all_that_is_said(parse_config, replaced(at, canary), base_dir=tmp_path, environ={})
        assert "CANARY" not in said.upper(), at


@pytest.mark.parametrize(
    "line",
    [
        "api_key_env: 'X",
        "api_key_env: X: y: z",
        "\tapi_key_env: X",
        "api_key_env: *X",
        "api_key_env: !X y",
        "api_key_env: !X!a y",
        'api_key_env: "\\qX"',
        "api_key_env: X\x01",
        "api_key_env: {X: 1, X: 2}",
        "panel: {api_key_env:X}",
        "X: 1",
    ],
)
def test_no_message_repeats_a_secret_in_broken_yaml(load, line):
    text = "evals:\n evaluators:\n - judge:\n    " + line.replace("X", CANARIES[0])
    said = all_that_is_said(load, text)
    assert re.search(r"has \d+ error", said)
    assert "CANARY" not in said.upper()


def test_no_message_holds_the_value_of_a_variable(load):
    names = {holder(FULL, at)[at[-1]] for at in PLACES if str(at[-1]).endswith("_env")}
    for value in CANARIES:
        assert (
            "CANARY" not in all_that_is_said(load, FULL_TEXT, dict.fromkeys(names, value)).upper()
        )


def test_the_schema_accepts_every_key_and_refuses_mistakes(load):
    jsonschema.Draft202012Validator.check_schema(json_schema())
    validator = jsonschema.Draft202012Validator(json_schema())
    assert load(FULL_TEXT).warnings == ()
    validator.validate(FULL)
    first = ("evals", "evaluators", 1)
    for at, value in [
        ((*first, "sample_rate"), 2),
        ((*first, "sampel_rate"), 1),
        ((*first, "judge", "external"), True),
        ((*first, "judge", "api_key_env"), "sk-1"),
        ((*first, "judge", "timeout"), "soon"),
        ((*first, "judge", "endpoint_env"), None),
    ]:
        assert not validator.is_valid(replaced(at, value)), at


def test_the_schema_shows_defaults_as_they_would_be_written():
    blocks = json_schema()["$defs"]
    assert blocks["PassRateAlert"]["properties"]["window"]["default"] == "1h"
    assert blocks["Pacing"]["properties"]["enabled"]["default"] is True
    assert blocks["Validation"]["properties"]["gold_sources"]["default"] == ["outcomes"]
    for block in blocks.values():
        for key in block.get("properties", {}).values():
            if "default" in key:
                jsonschema.validate(key["default"], key | {"$defs": blocks})


def test_every_key_is_in_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    blocks = json_schema()["$defs"].values()
    keys = {key for block in blocks for key in block.get("properties", ())}
    assert {key for key in keys if not re.search(rf"\b{key}[`:.]", page)} == set()
