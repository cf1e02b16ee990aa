"""The five promises, under random mixes of faults. VENIRE_SEEDS=10000 runs many more."""

import asyncio
import os
from collections import Counter
from decimal import Decimal

import pytest
from clocks import run_virtually
from simulation import ENDINGS, OVERBILLED, World, evaluator_of, is_good

from venire.budget import to_usd
from venire.budget.ledger import day_of
from venire.outcome import KEPT
from venire.store import Store
from venire.store.judging.ledger import spend_by_day
from venire.store.judging.outcomes import all_outcomes

SEEDS = int(os.environ.get("VENIRE_SEEDS", 100))
SEEDS_A_TEST = 20
MOST_SEATS = 3


@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_A_TEST))
def test_the_promises_hold(first, tmp_path):
    for seed in range(first, first + SEEDS_A_TEST):
        try:
            run_virtually(asyncio.wait_for(live_through(seed, tmp_path), 3600), tick=1e-5)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise
        for file in tmp_path.glob("venire.db*"):
            file.unlink()


async def live_through(seed, folder):
    world = World(seed, folder)
    for _ in range(world.chance.randint(1, 2)):
        endings = world.chance.choices(ENDINGS, k=world.chance.randint(1, 3))
        await asyncio.gather(*(world.worker(ending) for ending in endings))
    the_cap_is_hard(world)
    a_key_goes_only_to_its_own_seat(world)
    a_failure_is_never_a_score(world)
    await paid_work_is_kept(world)
    assert {outcome.basis for outcome in outcomes(world)} == {"reported"}


def outcomes(world):
    with Store(world.folder / "venire.db", world.clock) as store:
        return list(all_outcomes(store))


def the_cap_is_hard(world):
    billed, excused = Counter(), Counter()
    for call in world.provider.calls:
        for account in (evaluator_of(call), "total"):
            billed[day_of(call.time), account] += call.usd
            # The promise assumes that a provider keeps to the output limit.
            if call.usage and call.usage.output_tokens > call.max_output_tokens:
                excess = call.usage.output_tokens - call.max_output_tokens
                excused[day_of(call.time), account] += excess * Decimal("5e-6")
    assert OVERBILLED in world.faults or not excused
    recorded = Counter()
    with Store(world.folder / "venire.db", world.clock) as store, store.reading() as db:
        for spend in spend_by_day(db, "0", "9"):
            recorded[spend.day, spend.evaluator] += spend.used + spend.held
            recorded[spend.day, "total"] += spend.used + spend.held
    caps = world.caps | {"total": world.total_cap}
    for (day, account), usd in billed.items():
        assert float(usd - excused[day, account]) <= caps[account]
        unseen = excused[day, account] if world.cut_short else 0
        assert float(usd - unseen) <= to_usd(recorded[day, account])


def a_key_goes_only_to_its_own_seat(world):
    assert world.sent_to <= {(f"127.0.0.{n + 1}", f"secret-key-{n}") for n in range(4)}


def a_failure_is_never_a_score(world):
    for outcome in outcomes(world):
        good = is_good(int(outcome.req_id.split("/")[0]))
        if outcome.status != "scored":
            assert outcome.status in ("failed", "refused")
            assert outcome.cause
            assert (outcome.passed, outcome.value, outcome.winner) == (None, None, None)
        elif world.methods[outcome.evaluator] == "pairwise":
            assert outcome.winner == "ba"[good]
        else:
            assert outcome.passed is good


def verdict_in(o):
    return o.req_id, o.evaluator, o.status, o.passed, o.winner, o.reason, o.votes


async def paid_work_is_kept(world):
    kept = [outcome for outcome in outcomes(world) if outcome.status in KEPT]
    world.calm_down()
    summary = await world.worker(retry_failed=True)
    assert [each.scored for each in summary.evaluators.values()] == [len(world.records)] * 2
    final = outcomes(world)
    assert len(final) == 2 * len(world.records)
    # Every row is now judged, which undoes the weights of a run that broke off.
    assert {outcome.inclusion_p for outcome in final} == {1}
    # Each run has its own outcome, with its own time and cost.
    assert {verdict_in(o) for o in kept} <= {verdict_in(o) for o in final}
    a_failure_is_never_a_score(world)

    paid_twice = sum(
        max(0, sold - (3 if world.methods[evaluator] == "samples" else 1))
        for (evaluator, *_), sold in world.verdicts_sold.items()
    )
    assert paid_twice <= world.cut_short * 2 * world.concurrency * MOST_SEATS

    calls = len(world.provider.calls)
    await world.worker()
    assert len(world.provider.calls) == calls
