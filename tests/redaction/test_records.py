"""What redaction keeps true: hashes, checks, placeholders and paid votes."""

import sys

import msgspec
import pytest
from serving import in_process
from support import JUDGE, environment, judge, seat, settings

from venire import Venire
from venire.config import ConfigError, parse_config
from venire.judges import Record, ToolCall, Turn
from venire.mock import MockProvider
from venire.pipeline.redacting import RedactionStep
from venire.redaction import PLACEHOLDER, Redaction
from venire.redaction.redactor import Redactor
from venire.store import Store
from venire.store.judging.identity import identify
from venire.store.judging.requests import stored_requests
from venire.testing.recording import Replay

EMAIL = "ann@example.com"
ROW = {"id": "a", "prompt": f"I am {EMAIL}", "response": f"Hello {EMAIL}"}
NO_EMAIL = {"id": "code-regex", "params": {"pattern": "@", "must_match": False}}
CAPTURE = {"dashboard": {"capture": {"request": True, "response": True}}}
REDACTOR = Redactor(Redaction(), b"key")


def test_ids_and_the_hash_are_those_of_the_true_text():
    record = Record(EMAIL, prompt=EMAIL, case=EMAIL, tags=(EMAIL,))
    redacted = REDACTOR.record(record)
    assert PLACEHOLDER.fullmatch(redacted.prompt)
    assert redacted.tags == (redacted.prompt,)
    assert (redacted.id, redacted.case) == (EMAIL, EMAIL)
    assert redacted.content_hash() == record.content_hash()
    assert REDACTOR.record(redacted) == redacted


def test_a_request_is_the_same_one_with_and_without_redaction(project):
    record = Record(**ROW, response_id="resp-1")
    redacted = RedactionStep(project.plan(settings(redact=True)).evaluators, None)(record, ())
    assert redacted.prompt != record.prompt
    assert identify(redacted, "hash") == identify(record, "hash")


def test_a_number_that_one_part_names_is_replaced_in_all():
    call = ToolCall("save", {"value": 7806326, "count": 1234567})
    record = Record("a", "Call me on 780 6326", "Saved 780-6326.", tool_calls=(call,))
    redacted = REDACTOR.record(record)
    (placeholder,) = PLACEHOLDER.findall(redacted.prompt)
    assert redacted.response == f"Saved {placeholder}."
    assert redacted.tool_calls[0].arguments == {"value": placeholder, "count": 1234567}


def test_a_key_says_what_its_value_is():
    state = {"phone": {"number": 4155550132.0}, "ssn": ["078051120"], "order": "4155550133"}
    redacted = REDACTOR.data(state)
    assert redacted["phone"]["number"].startswith("[REDACTED_PHONE_")
    assert redacted["ssn"][0].startswith("[REDACTED_SSN_")
    assert redacted["order"] == "4155550133"


def test_a_new_field_is_covered_and_a_role_is_left():
    class Wider(Record, frozen=True):
        steps: tuple[dict[str, str], ...] = ()

    redactor = Redactor(Redaction(patterns={"word": "user"}), b"key")
    record = Wider("a", messages=(Turn("user", "hi"),), steps=({EMAIL: "1", EMAIL.upper(): "2"},))
    redacted = redactor.record(record)
    assert redacted.messages == record.messages
    assert list(redacted.steps[0].values()) == ["1", "2"]
    assert "@" not in msgspec.json.encode(redacted).decode()


def test_checks_see_the_true_text_and_their_reasons_do_not_show_it(project):
    def expecting(text):
        return lambda record: (record.response == text, f"Got {record.response}")

    def raising(record):
        raise ValueError(record.response)

    checks = {"same": expecting("T-123"), "other": expecting("T-124"), "raises": raising}
    entries = [{"id": name, "sample_rate": 1} for name in checks]
    config = settings(*entries, redact={"patterns": [r"^T-\d+$"]})
    with Venire(config, checks=checks, store=project.store) as venire:
        outcomes = {it.evaluator: it for it in venire.score([{"response": "T-123"}])}
    assert [outcomes[name].passed for name in checks] == [True, False, None]
    assert "ValueError: [REDACTED_PATTERN_1_" in outcomes["raises"].reason
    assert "T-123" not in str(outcomes)


def test_a_value_is_not_left_half_in_a_reason_that_is_cut_short(project):
    checks = {"quotes": lambda record: (False, record.response)}
    config = settings({"id": "quotes", "sample_rate": 1}, redact=True)
    records = [{"response": "x" * n + f" {EMAIL}" * 500} for n in range(len(EMAIL) + 1)]
    with Venire(config, checks=checks, store=project.store) as venire:
        reasons = [it.reason for it in venire.score(records)]
    assert all(reason.endswith("…") and "ann@" not in reason for reason in reasons)


def cascade():
    stages = [
        NO_EMAIL | {"settles": "fail"},
        {"id": JUDGE, "judge": {"external": "allow", **seat()}},
    ]
    return {"id": "staged", "sample_rate": 1, "max_usd_per_day": 1, "cascade": {"stages": stages}}


@pytest.mark.asyncio
async def test_a_cascade_checks_the_true_text_and_asks_about_the_redacted(project):
    provider = MockProvider()
    records = [ROW, ROW | {"id": "b", "response": "Hello"}]
    await project.score(provider, records, settings(cascade(), redact=True))
    settled = [(it.stage, it.passed) for it in project.last_outcomes]
    assert settled == [("code-regex", False), (JUDGE, True)]
    assert [EMAIL in call.text for call in provider.calls] == [False]


@pytest.mark.asyncio
async def test_a_check_that_could_only_see_placeholders_refuses(project):
    provider, earlier = MockProvider(), NO_EMAIL | {"sample_rate": 1}
    await project.score(provider, [ROW], settings(earlier, redact=True) | CAPTURE)
    with Store(project.store) as store:
        captured = list(stored_requests(store))
    new = earlier | {"id": "new", "use": "code-regex"}
    await project.score(provider, captured, settings(earlier, new, cascade(), redact=True))
    assert {it.evaluator: (it.passed, it.cause) for it in project.last_outcomes} == {
        "code-regex": (False, None),
        "new": (None, "redacted"),
        "staged": (None, "redacted"),
    }
    assert provider.calls == []


@pytest.mark.asyncio
async def test_a_checks_reason_is_not_captured_with_the_request(project):
    check = {"id": "code-json-schema", "sample_rate": 1, "params": {"schema": {"type": "string"}}}
    config = settings(check, redact=True)
    config["dashboard"] = {"capture": {"request": True, "reasons": False}}
    await project.score(MockProvider(), [ROW | {"response": '{"secret": 1}'}], config)
    with Store(project.store) as store, store.reading() as db:
        ((body,),) = db.query("SELECT record FROM bodies")
    assert "I am [REDACTED_EMAIL_" in body
    assert "secret" not in body


@pytest.mark.asyncio
async def test_all_who_share_a_store_share_its_placeholders_and_votes(project, location):
    provider = MockProvider()
    await project.score(provider, [ROW], settings(redact=True))
    async with in_process(project, settings(redact=True), provider) as daemon:
        await daemon.post([ROW | {"id": "copy"}, ROW | {"id": "b", "response": "Bye"}])
        await daemon.drained()
    assert (len(project.outcomes()), len(provider.calls)) == (3, 2)
    assert len({it for call in provider.calls for it in PLACEHOLDER.findall(call.text)}) == 1


@pytest.mark.asyncio
async def test_another_store_has_other_placeholders_unless_it_imports_this_one(project):
    provider = MockProvider()
    await project.score(provider, [ROW], settings(redact=True))
    project.configure(settings(redact=True))
    project.run("store", "export", "all.jsonl")
    assert project.run("store", "import", "all.jsonl", "--store", "moved.db").returncode == 0
    for name, calls in (("moved.db", 1), ("new.db", 2)):
        options = {"environ": environment(), "transport": provider.transport()}
        with Venire(settings(redact=True), store=project.folder / name, **options) as venire:
            await venire.judge(ROW | {"id": "copy"})
        assert len(provider.calls) == calls


@pytest.mark.asyncio
async def test_switching_it_on_pays_again_only_for_rows_that_change(project):
    provider, records = MockProvider(), [ROW, {"id": "b", "prompt": "Hi", "response": "Hello"}]
    versions = []
    for more in ({}, {"redact": False}, {"redact": True}):
        await project.score(provider, records, settings(**more))
        versions.append(project.last_outcomes[0].eval_ver)
    assert versions[0] == versions[1] != versions[2]
    assert len(provider.calls) == 3


def test_a_recording_plays_back_in_a_new_store(tmp_path):
    provider = MockProvider(False)
    with provider.serve() as url:
        for record in (True, False):
            with Replay(tmp_path / "replies.json", record=record):
                venire = Venire(settings(redact=True), environ=environment(url))
                assert venire.judge_sync(ROW).passed is False
    assert len(provider.calls) == 1


def problem(config, tmp_path):
    with pytest.raises(ConfigError) as caught:
        parse_config(config, base_dir=tmp_path, environ={})
    return str(caught.value)


@pytest.mark.parametrize(
    "config",
    [
        {"redact": True},
        {"redact": {"kinds": ["email"]}},
        {"dashboard": {"redact": True}},
        {"dashboard": {"capture": {"redact": True}}},
        {"tiers": [{"model": "gpt-6-luna", "redact": True}]},
        settings(judge() | {"redact": True}),
        settings(judge(redact=True)),
    ],
)
def test_at_the_wrong_depth_it_is_refused(config, tmp_path):
    assert "Belongs under `evals`" in problem(config, tmp_path)


@pytest.mark.parametrize(
    ("redact", "message"),
    [
        (None, "Has no value"),
        (["email"], "Must be true, false, or a block"),
        ({"kinds": ["names"]}, "'email', 'phone'"),
        ({"patterns": None}, "evals.redact.patterns: Has no value"),
        ({"kinds": []}, "Would redact nothing"),
        ({"patterns": ["(?<=a)b"]}, "no look-around"),
        ({"patterns": ["a*"]}, "matches an empty text"),
        ({"patterns": ["\bE1\b"]}, "single quotes"),
        ({"patterns": {"staff id": "E1"}}, "Name it with"),
    ],
)
def test_a_bad_block_is_explained(redact, message, tmp_path):
    assert message in problem(settings(redact=redact), tmp_path)


def test_a_pattern_that_would_backtrack_for_years_does_not():
    text = "a" * 100_000 + "!"
    assert Redactor(Redaction(patterns={"slow": "(a+)+$"}), b"key").text(text) == text


def test_only_patterns_need_their_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    assert project.plan(settings(redact=True)).evaluators[0].redaction
    with pytest.raises(ConfigError, match=r"pip install .*\[patterns\]"):
        project.plan(settings(redact={"patterns": ["not compiled before"]}))


def test_init_switches_it_on(project):
    project.run("init")
    assert "stored: email, phone, card, iban, ssn, ip, api_key." in project.run("check").stdout
