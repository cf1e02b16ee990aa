import httpx
import pytest

from venire.mock import Failure, MockProvider

pytestmark = pytest.mark.asyncio

URL = "http://localhost/v1/messages/batches"
HEADERS = {"x-api-key": "k", "anthropic-version": "2026-10-21"}
PARAMS = {"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": "four"}]}


@pytest.fixture
def submit(send):
    def submit(provider, ids=("a", "b"), params=PARAMS):
        requests = [{"custom_id": id, "params": params} for id in ids]
        return send(provider, URL, {"requests": requests}, HEADERS)

    return submit


@pytest.fixture
def counts(send):
    async def counts(provider):
        [job] = (await send(provider, URL, headers=HEADERS, method="GET")).json()["data"]
        return {name: count for name, count in job["request_counts"].items() if count}

    return counts


@pytest.mark.parametrize(("after", "jobs"), [(False, 0), (True, 1)])
async def test_a_create_can_fail_before_or_after_it_takes_effect(submit, after, jobs):
    provider = MockProvider()
    provider.batches.fail("create", Failure("disconnect"), after=after)
    with pytest.raises(httpx.RemoteProtocolError):
        await submit(provider)
    assert (len(provider.batches.jobs), provider.bill.calls) == (jobs, 2 * jobs)
    assert (await submit(provider)).status_code == 200
    assert provider.batches.requests["create"] == 2


async def test_a_job_is_billed_when_due_though_nobody_polls(submit, counts, clock):
    provider = MockProvider(clock=clock)
    provider.batches.seconds = 60
    await submit(provider)
    assert (await counts(provider), provider.bill.calls) == ({"processing": 2}, 0)
    clock.now += 60
    assert provider.bill.calls == 2


async def test_a_job_left_open_for_a_day_expires_unbilled(submit, counts, clock):
    provider = MockProvider(clock=clock)
    provider.batches.seconds = None
    await submit(provider)
    clock.now += 24 * 3600
    assert (await counts(provider), provider.bill.usd) == ({"expired": 2}, 0)


async def test_an_item_is_checked_like_a_live_call(submit, counts):
    provider = MockProvider()
    await submit(provider, params=PARAMS | {"temperature": 0})
    assert await counts(provider) == {"errored": 2}


@pytest.mark.parametrize(
    ("ids", "status"),
    [("aa", 400), ("abcd", 400), (["a:b"], 400), ("", 400), ("abcdefghijklmnop", 413)],
)
async def test_a_batch_past_the_limits_is_refused(submit, ids, status):
    provider = MockProvider()
    provider.batches.max_items, provider.batches.max_bytes = 3, 1000
    assert ((await submit(provider, ids)).status_code, provider.batches.jobs) == (status, [])


async def test_openai_accepts_a_bad_file_and_then_fails_the_job():
    provider = MockProvider()
    async with httpx.AsyncClient(
        transport=provider.transport(), base_url="http://localhost/v1"
    ) as client:
        files = {"file": ("in.jsonl", b'{"custom_id": "a"}\n')}
        file = (await client.post("/files", files=files, data={"purpose": "batch"})).json()
        fields = {"endpoint": "/v1/chat/completions", "completion_window": "24h"}
        job = (await client.post("/batches", json=fields | {"input_file_id": file["id"]})).json()
        later = (await client.get(f"/batches/{job['id']}")).json()
    assert (job["status"], later["status"]) == ("validating", "failed")
    assert later["errors"]["data"][0]["code"] == "missing_required_parameter"
