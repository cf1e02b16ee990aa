import queue
import subprocess
import sys
import time

import httpx
import pytest
import respx
from support import JUDGE, environment, judge, panel, rows, seat, settings

from venire import SetupError, Venire
from venire.mock import MockProvider
from venire.testing import (
    Answer,
    Failure,
    NoVerdict,
    StandIn,
    Usage,
    assert_fails,
    assert_pass_rate,
    assert_passes,
)

(RECORD,) = rows(1)


@pytest.fixture(autouse=True)
def in_the_project(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def test_every_kind_of_seat_is_answered_with_no_variable_set(venire_mock, project):
    vendors = ["claude-haiku-4-5", "gpt-6-luna", "gemini-3.5-flash-lite", "mistral-large-4"]
    members = [{"model": model, "api_key_env": "VENDOR_KEY"} for model in vendors]
    members += [
        seat(f"{provider}-model", provider=provider, family=provider)
        for provider in ("anthropic", "openai", "gemini", "mistral", "azure", "openai-compatible")
    ]
    members.append({"sidecar_endpoint_env": "NLI_URL"})
    venire_mock.script(Answer(False, "Too curt."), model="gpt-*")
    outcome = Venire(settings(panel(models=members))).judge_sync(RECORD)
    assert outcome.passed
    assert [vote.model for vote in outcome.votes if not vote.verdict] == ["gpt-6-luna"]
    assert len(venire_mock.calls) == 11
    assert not project.store.exists()


def test_the_real_key_endpoint_and_store_are_left_alone_and_work_again_after(project):
    real = MockProvider(False)
    with real.serve() as url:
        config = settings() | {"egress": {"hosts": ["127.0.0.1"]}}
        with Venire(config, environ=environment(url)) as venire:
            assert venire.judge_sync(RECORD).passed is False
            with StandIn() as stand_in:
                assert venire.judge_sync(RECORD).passed
                assert_passes(venire.score(rows(3)))
            assert venire.judge_sync(rows(2)[1]).passed is False
    assert len(real.calls) == len(project.outcomes()) == 2
    assert {call.headers["x-api-key"] for call in stand_in.calls} == {"made-up-key"}


def test_a_subprocess_cannot_call_out_either(venire_mock, project):
    project.configure()
    real = MockProvider()
    with real.serve() as url:
        done = project.run("score", project.log(rows(1)), url=url)
    assert (done.returncode, real.calls) == (2, [])
    assert "VENIRE_OFFLINE" in done.stderr


@pytest.mark.parametrize(
    ("failure", "cause"),
    [(Failure(503, retry_after=100), "provider_error"), (Failure("hang"), "timeout")],
)
@pytest.mark.timeout(50)
def test_faults_play_out_on_the_tests_clock(venire_mock, failure, cause):
    venire_mock.script(failure)
    assert Venire(settings()).judge_sync(RECORD).cause == cause
    assert venire_mock.clock.monotonic() - time.monotonic() > 100


def test_a_rate_limit_is_waited_out(venire_mock):
    venire_mock.script(Failure(429, retry_after=90), times=3)
    assert_passes(Venire(settings()).score(rows(10)))


def test_an_endless_run_goes_on_when_the_cap_opens_again(venire_mock):
    venire_mock.script(Answer(usage=Usage(1000, 400)))
    source, causes = queue.Queue(), []
    source.put(RECORD)
    for outcome in Venire(settings(judge(cap=0.01))).score(iter(source.get, None)):
        causes.append(outcome.cause)
        if len(causes) == 8:
            venire_mock.clock.advance(days=1)
        source.put(rows(1, len(causes))[0] if len(causes) < 9 else None)
    assert causes[-2:] == ["budget", None]
    assert len(venire_mock.bill.by_day) == 2


def test_forgetting_lets_a_record_be_judged_again(venire_mock):
    venire = Venire(settings())
    assert_passes(venire.judge_sync(RECORD))
    venire_mock.script(False)
    assert_passes(venire.judge_sync(RECORD))
    venire_mock.forget()
    assert_fails(venire.judge_sync(RECORD))


def test_a_mistake_in_a_script_is_not_taken_for_the_providers(venire_mock):
    venire_mock.script(lambda request: request.body["absent"])
    with pytest.raises(AssertionError, match="KeyError"):
        Venire(settings()).judge_sync(RECORD)


def test_two_stand_ins_are_refused(venire_mock):
    with pytest.raises(SetupError, match="already"), StandIn():
        pass


def test_assertions_tell_a_failing_answer_from_a_judges_error(venire_mock):
    venire_mock.script(Answer(False, "It dodges\x1b[2J the question."), containing="<1>")
    venire_mock.script("I would rather not say.", containing="<2>")
    venire = Venire(settings())
    good, bad, unjudged = map(venire.judge_sync, rows(3))
    with pytest.raises(AssertionError, match=rf"{JUDGE} failed r1: It dodges ?\[2J the question"):
        assert_passes([good, bad, unjudged])
    with pytest.raises(AssertionError, match="passed r0"):
        assert_fails(good)
    for check in (assert_passes, assert_fails):
        with pytest.raises(NoVerdict, match="unreadable_reply"):
            check(unjudged)
        with pytest.raises(NoVerdict, match="no outcomes"):
            check([])

    half = venire.score(rows(2)).summary_sync()
    assert_pass_rate(half, 0.5)
    with pytest.raises(AssertionError, match=r"under 90\.0%(.|\n)*50\.0% of 2"):
        assert_pass_rate(half, 0.9)
    with pytest.raises(NoVerdict, match="1 unreadable_reply"):
        assert_pass_rate(venire.score(rows(3)).summary_sync(), 0.1)


@respx.mock
def test_plain_respx_routes_are_heard():
    message = {"role": "assistant", "content": '{"reason": "Off topic.", "pass": false}'}
    reply = {"choices": [{"message": message, "finish_reason": "stop"}]}
    route = respx.post("http://127.0.0.1:9/v1/chat/completions")
    route.side_effect = [httpx.Response(200, json=reply)]
    with Venire(settings(judge(model="gpt-6-luna")), environ=environment()) as venire:
        assert venire.judge_sync(RECORD).reason == "Off topic."
    with pytest.raises(AssertionError, match="not mocked"):
        list(Venire(settings(), environ=environment()).score([RECORD]))


def test_the_harness_needs_neither_pytest_nor_respx():
    script = f"""
import sys
sys.modules.update(pytest=None, respx=None)
from venire import Venire
from venire.testing import StandIn, assert_passes
with StandIn():
    assert_passes(Venire({settings()}).score({rows(2)}))
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True)
