import json
from contextlib import contextmanager

import anyio
import pytest
from clocks import TurnedClock
from outcome_rows import DAY, START, outcome, verdicts
from receiver import SECRET_PATH, idle_context, receiving
from serving import as_command, in_process, until
from support import JUDGE, KEY, judge, rows, settings, wait_for

from venire.mock import Failure, MockProvider
from venire.service.queue_state import EvaluatorState
from venire.service.sinks.outbox import MOST_BACKOFF
from venire.service.tasks import check_pass_rates, send_alerts
from venire.store.judging.saving import save_outcomes

pytestmark = pytest.mark.asyncio

HOUR = 3600


def alerting(*evaluators, **more):
    return settings(*evaluators, alerts={"external": "allow", "endpoint_env": "HOOK_URL", **more})


@pytest.fixture
def hook():
    with receiving() as server:
        yield server


@pytest.fixture
def clock():
    return TurnedClock(START + HOUR)


@pytest.fixture
def process(project, hook, clock):
    @contextmanager
    def start(config=None, **state):
        url = hook.url + SECRET_PATH
        with idle_context(project, config or alerting(), clock, HOOK_URL=url) as service:
            service.evaluators[JUDGE] = EvaluatorState(1, **state)
            yield service

    return start


async def look(*services):
    async with anyio.create_task_group() as tasks:
        for service in services:
            tasks.start_soon(send_alerts, service)


def kinds(hook):
    return [notice["kind"] for notice in hook.notices()]


async def test_a_cap_is_told_once_a_day_for_a_fleet(location, process, hook, clock):
    for _ in range(2):
        with process(cap_used_up=True) as one, process(cap_used_up=True) as other:
            await look(one, other)
            clock.offset += 10 * HOUR
            await look(one, other)
    (notice,) = hook.notices()
    assert (notice["kind"], notice["evaluator"]) == ("cap_used_up", JUDGE)
    assert notice["details"] == {"day": "2026-09-21", "cap_usd": 5, "total_cap_usd": None}
    assert hook.posts[0].headers["idempotency-key"] == notice["id"]
    with process(cap_used_up=True) as service:
        clock.offset += START + DAY - clock.time()
        await look(service)
        assert len(hook.posts) == 1
        clock.offset += HOUR
        await look(service)
    assert [notice["details"]["day"] for notice in hook.notices()] == ["2026-09-21", "2026-09-22"]


async def test_what_is_switched_off_or_chosen_is_not_told(process, hook):
    off = alerting(cap_used_up=False, evaluator_stopped=False)
    with (
        process(off, cap_used_up=True, stopped="No credit.") as one,
        process(alerting(judge(cap=0)), cap_used_up=True) as other,
    ):
        await look(one, other)
    assert not hook.posts


async def test_a_stop_is_one_episode_until_a_verdict_shows_it_over(location, process, hook, clock):
    async def pass_an_hour(*services):
        for _ in range(20):
            clock.offset += 180
            await look(*services)

    async def judge_one(service):
        clock.offset += 1
        await service.store.write(save_outcomes, [outcome(evaluator=JUDGE)])

    with process(stopped="No credit.") as broken, process() as sound:
        await look(broken, sound)
        await judge_one(sound)
        await pass_an_hour(broken, sound)
    with process() as restarted:
        await pass_an_hour(restarted)
        restarted.evaluators[JUDGE].stopped = "No credit."
        await look(restarted)
        assert [notice["details"] for notice in hook.notices()] == [{"reason": "No credit."}]
        restarted.evaluators[JUDGE].stopped = None
        await judge_one(restarted)
        await pass_an_hour(restarted)
        restarted.evaluators[JUDGE].stopped = "Bad key."
        await look(restarted)
    assert kinds(hook) == ["evaluator_stopped"] * 2


async def test_quiet_is_told_once_until_traffic_comes_back(location, process, hook, clock):
    config, last = alerting(quiet_after="1h"), clock.time() - 5 * HOUR
    for told in (0, 1):
        with process(config) as service:
            service.last_intake = last
            await look(service)  # it has only just started
            assert len(hook.posts) == told
            clock.offset += HOUR
            await look(service)
            assert kinds(hook) == ["traffic_quiet"]
    with process(config) as service:
        service.last_intake = clock.time()
        for told in (1, 2, 2):
            clock.offset += 0.6 * HOUR
            await look(service)
            assert len(hook.posts) == told


async def test_a_notice_waits_for_the_webhook_across_a_restart(
    location, process, hook, clock, caplog
):
    hook.answer = lambda post: (404, {}, f"no {SECRET_PATH}".encode())
    with process(stopped="No credit.") as service:
        await look(service)
        await look(service)
    hook.answer = lambda post: 200
    clock.offset += MOST_BACKOFF
    with process() as service:
        await look(service)
        await look(service)
    first, second = hook.posts
    assert (first.body, kinds(hook)) == (second.body, ["evaluator_stopped"])
    assert "HTTP 404" in caplog.text
    assert "s3cret" not in caplog.text


async def test_one_refused_notice_holds_up_no_other(process, hook, clock):
    hook.answer = lambda post: 400 if b"cap_used_up" in post.body else 200
    with process(cap_used_up=True) as service:
        await look(service)
        service.evaluators[JUDGE].stopped = "No credit."
        clock.offset += MOST_BACKOFF
        await look(service)
    assert kinds(hook) == ["evaluator_stopped"]


async def test_text_stays_text_in_slack(process, hook):
    said = '<!channel> *bold* & <http://127.0.0.1|"here"> ' + "<" * 2000
    with process(alerting(format="slack"), stopped=said) as service:
        await look(service)
    message = json.loads(hook.posts[0].body)
    (block,) = message["blocks"]
    assert (message["mrkdwn"], block["text"]["type"]) == (False, "plain_text")
    for text in (message["text"], block["text"]["text"]):
        assert '&lt;!channel&gt; *bold* &amp; &lt;http://127.0.0.1|"here"&gt;' in text
        assert not set("<>") & set(text)
    assert len(block["text"]["text"]) <= 3000


async def rate_of(service, passes, fails, **more):
    (evaluator,) = service.config.plan.evaluators
    named = {"evaluator": JUDGE, "eval_ver": evaluator.version, "ts": service.clock.time()}
    await service.store.write(save_outcomes, verdicts(passes, fails, **named | more))
    await check_pass_rates(service)
    await look(service)


async def test_a_low_pass_rate_needs_enough_of_its_own_recent_verdicts(
    location, process, hook, clock
):
    with process(alerting(pass_rate=[{"below": 0.8}])) as service:
        await rate_of(service, 0, 60, ts=clock.time() - 2 * HOUR)
        await rate_of(service, 0, 60, eval_ver="earlier")
        await rate_of(service, 0, 60, source="judge")
        await rate_of(service, 0, 9, inclusion_p=0.5)
        await rate_of(service, 40, 0)
        assert not hook.posts
        await rate_of(service, 2, 0)
    (notice,) = hook.notices()
    assert (notice["details"]["n"], notice["details"]["pass_rate"]) == (51, 0.7)
    assert "passed 70.0% in the last 1h, under its floor of 80%" in notice["text"]


async def test_a_rate_that_hovers_at_the_floor_is_one_episode(process, hook, clock):
    config = alerting(pass_rate=[{"below": 0.8, "evaluator": JUDGE}])
    with process(config) as service:
        await rate_of(service, 80, 20)
        assert not hook.posts
        for _ in range(3):
            await rate_of(service, 0, 1)
            await rate_of(service, 4, 0)
    clock.offset += DAY
    with process(config) as service:
        await rate_of(service, 0, 0)  # no verdicts is no recovery
        await rate_of(service, 0, 50)
        assert kinds(hook) == ["pass_rate"]
        await rate_of(service, 500, 0)
        await rate_of(service, 0, 500)
    assert kinds(hook) == ["pass_rate"] * 2


@pytest.mark.parametrize(
    ("kind", "answer", "config"),
    [
        ("pass_rate", False, alerting(pass_rate=[{"below": 0.5, "min_n": 5, "window": "2m"}])),
        ("cap_used_up", True, alerting(judge(cap=0.0001))),
        ("evaluator_stopped", Failure(401, message="Bad key for: Question"), alerting()),
    ],
)
async def test_the_daemon_tells_of_real_trouble(project, hook, clock, kind, answer, config):
    provider = MockProvider(answer, clock=clock)
    async with in_process(project, config, provider, env={"HOOK_URL": hook.url}) as daemon:
        await daemon.client.post("/v1/requests", json={"requests": rows(10)})
        await until(hook.notices)
    assert kinds(hook) == [kind]
    assert KEY.encode() not in hook.posts[0].body
    assert b"Question" not in hook.posts[0].body


async def test_two_daemons_tell_of_quiet_once(project, location, hook):
    project.configure(alerting(quiet_after="1s"))
    env = {"HOOK_URL": hook.url}
    with as_command(project, env=env) as one, as_command(project, env=env) as other:
        wait_for(hook.notices)
        assert (one.stop(), other.stop()) == (0, 0)
    assert kinds(hook) == ["traffic_quiet"]


async def test_serve_does_not_start_with_alerts_that_could_not_go(project):
    project.configure(alerting())
    done = project.run("serve", "--port", 0, env={"HOOK_URL": "hooks.s3cret"})
    assert (done.returncode, "HOOK_URL" in done.stderr, "s3cret" in done.stderr) == (2, True, False)
