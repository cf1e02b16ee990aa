import asyncio
from itertools import pairwise

import pytest
from clocks import LoopClock, in_virtual_time

from transports.rig import ask, call, client_pool, error_of, now, seat
from venire.mock import Failure, MockProvider
from venire.transports import CallErrorKind, RetryPolicy


def failing(failure, retry=RetryPolicy.BOUNDED, **rule):
    mock = MockProvider(latency=0.5, clock=LoopClock())
    mock.script(failure, **rule)
    return mock, client_pool(mock.transport(), retry=retry)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini", "mistral", "azure"])
@pytest.mark.parametrize(
    ("failure", "kind", "attempts", "billed"),
    [
        (500, CallErrorKind.TRANSIENT, 4, False),
        (529, CallErrorKind.TRANSIENT, 4, False),
        (504, CallErrorKind.TRANSIENT, 4, True),
        ("connect_error", CallErrorKind.TRANSIENT, 4, False),
        ("disconnect", CallErrorKind.TRANSIENT, 4, True),
        ("cut", CallErrorKind.TRANSIENT, 4, True),
        ("hang", CallErrorKind.TIMEOUT, 2, True),
        ("drip", CallErrorKind.TIMEOUT, 2, True),
        ("too_long", CallErrorKind.TOO_LONG, 1, False),
        ("no_credit", CallErrorKind.FATAL, 1, False),
        ("bad_key", CallErrorKind.FATAL, 1, False),
        ("unknown_model", CallErrorKind.FATAL, 1, False),
        ("redirect", CallErrorKind.FATAL, 1, False),
        (400, CallErrorKind.REJECTED, 1, False),
    ],
)
@in_virtual_time
async def test_each_failure_has_its_kind_and_its_attempts(
    provider, failure, kind, attempts, billed
):
    mock, pool = failing(Failure(failure))
    error = await error_of(ask(pool, call(seat("judge", provider, timeout=2))))
    assert (error.kind, len(mock.calls), error.maybe_billed) == (kind, attempts, billed)


@in_virtual_time
async def test_rate_limits_use_up_no_retries():
    mock, pool = failing(Failure(429, retry_after=2), times=8)
    mock.script(Failure(500), times=3)
    assert (await ask(pool, call(seat()))).stop == "done"


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(("asked", "waited"), [(7, 7), (86400, 120)])
@in_virtual_time
async def test_retry_after_is_kept_up_to_a_ceiling(status, asked, waited):
    _, pool = failing(Failure(status, retry_after=asked), times=1)
    await ask(pool, call(seat()))
    assert waited <= now() < waited * 1.1 + 2


@in_virtual_time
async def test_other_errors_and_cancellation_pass_through():
    _, pool = failing(Failure(500))
    client, errors = pool.client(to := seat()), [None, KeyError()]

    async def attempt():
        if error := errors.pop(0):
            raise error
        return await client.send(call(to))

    with pytest.raises(KeyError):
        await client.with_retries(attempt)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(ask(pool, call(to)), 1.5)


@pytest.mark.parametrize(
    ("failure", "most_probes"),
    [(500, 750), (503, 750), (429, 750), ("connect_error", 750), ("hang", 22)],
)
@in_virtual_time
async def test_the_daemon_waits_out_an_outage_with_single_probes(failure, most_probes):
    mock, pool = failing(
        lambda _: Failure(failure) if now() < 3600 else True, retry=RetryPolicy.UNTIL_RECOVERED
    )
    to = seat()
    await asyncio.gather(*(ask(pool, call(to)) for _ in range(50)))
    assert len(mock.calls) - 50 < most_probes
    assert now() < 3600 + (1100 if failure == "hang" else 15)


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("seconds", [5, 30])
@in_virtual_time
async def test_free_probes_keep_to_the_providers_own_wait(status, seconds):
    failure = Failure(status, retry_after=seconds)
    mock, pool = failing(
        lambda _: failure if now() < 900 else True, retry=RetryPolicy.UNTIL_RECOVERED
    )
    await ask(pool, call(seat()))
    gaps = [later.time - earlier.time for earlier, later in pairwise(mock.calls)]
    assert seconds <= min(gaps[3:]) <= max(gaps[3:]) <= 1.1 * seconds + 0.6


@pytest.mark.parametrize("stake", [0.025, 0.001])
@pytest.mark.parametrize("lasts", [60, 40_000])
@in_virtual_time
async def test_paid_probes_lose_a_tenth_of_the_cap_at_most(stake, lasts):
    mock, pool = failing(
        lambda _: Failure("disconnect") if now() < lasts else True,
        retry=RetryPolicy.UNTIL_RECOVERED,
    )
    client, probes = pool.client(to := seat()), []

    async def attempt():
        with await client.permit(call(to)):
            probes.append(1 < now() < lasts)  # after the calls that met the outage
            return await client.send(call(to), stake)

    await asyncio.gather(*(client.with_retries(attempt) for _ in range(50)))
    assert 0 < sum(probes) * stake <= 0.1
    assert mock.calls[-1].time // 86_400 <= 1 + mock.calls[0].time // 86_400
    assert now() < 400 or lasts > 60


@pytest.mark.parametrize("failure", [500, "hang"])
@in_virtual_time
async def test_a_lone_poison_request_fails_in_the_daemon(failure):
    mock, pool = failing(Failure(failure), retry=RetryPolicy.UNTIL_RECOVERED)
    await error_of(ask(pool, call(seat())))
    assert len(mock.calls) <= 4


@in_virtual_time
async def test_poison_requests_fail_in_the_daemon_while_others_succeed():
    _, pool = failing(Failure(503), retry=RetryPolicy.UNTIL_RECOVERED, containing="poison")
    to = seat()
    poisons = asyncio.gather(*(error_of(ask(pool, call(to, "poison"))) for _ in range(2)))
    for _ in range(100):
        await ask(pool, call(to))
    assert poisons.done()
    assert now() < 70
