import json
from contextlib import contextmanager

import anyio
import pytest
from outcome_rows import DAY, START, outcome
from receiver import SECRET_PATH, receiving, service_of
from support import JUDGE, TurnedClock, judge, settings

from venire.service.chores.alerts import alert
from venire.service.context import EvaluatorState
from venire.service.outbound.courier import MOST_BACKOFF
from venire.store.outcomes import save_outcomes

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
        with service_of(project, config or alerting(), clock, HOOK_URL=url) as service:
            service.evaluators[JUDGE] = EvaluatorState(1, **state)
            yield service

    return start


async def look(*services):
    async with anyio.create_task_group() as tasks:
        for service in services:
            tasks.start_soon(alert, service)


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
