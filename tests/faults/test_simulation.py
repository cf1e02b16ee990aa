"""The five promises, under random mixes of faults. VENIRE_SEEDS=10000 runs many more."""

import asyncio
import os
from collections import Counter
from contextlib import contextmanager, suppress
from decimal import Decimal

import pytest
from simulated_daemons import DaemonWorld
from simulated_tuning import TuningWorld
from simulation import ENDINGS, OVERBILLED, PLANTED, Crash, World, evaluator_of, is_good

from venire.budget import to_usd
from venire.budget.ledger import day_of
from venire.outcome import KEPT
from venire.pipeline.scoring.listing import listed_runs, remove_named_run
from venire.store.judging.ledger import spend_by_day
from venire.store.judging.outcomes import all_outcomes
from venire.tuning.trials import Stopped

SEEDS = int(os.environ.get("VENIRE_SEEDS", 60))
MOST_SEATS = 3


def seeds(share, together, also=()):
    """`also` are seeds that once found a fault."""
    every = sorted({*range(int(SEEDS * share)), *also})
    groups = [every[first : first + together] for first in range(0, len(every), together)]
    return pytest.mark.parametrize("seeds", groups, ids=lambda group: group[0])


@contextmanager
def noting(seed, folder):
    try:
        yield
    except BaseException as error:
        error.add_note(f"seed {seed}")
        raise
    for file in folder.glob("venire.db*"):
        file.unlink()


@seeds(1, together=21, also=[185])
def test_runs(seeds, tmp_path):
    for seed in seeds:
        with noting(seed, tmp_path), World(seed, tmp_path) as world:
            world.run(run_and_rerun(world))


@seeds(0.2, together=7, also=[21])
def test_daemons_between_a_source_and_a_sink(seeds, tmp_path, caplog):
    for seed in seeds:
        with noting(seed, tmp_path), DaemonWorld(seed, tmp_path) as world:
            caplog.clear()
            world.run(poll_and_deliver(world))
            errors = [it.exc_info[1] for it in caplog.records if it.exc_info]
            assert [it for it in errors if not isinstance(it, Crash)] == []
            assert not any(secret in caplog.text for secret in (*PLANTED, "secret"))


@seeds(0.1, together=6)
def test_tune(seeds, tmp_path):
    for seed in seeds:
        with noting(seed, tmp_path), TuningWorld(seed, tmp_path) as world:
            tune_and_resume(world)


async def run_and_rerun(world):
    chance, counted = world.chance, {}
    for _ in range(chance.randint(1, 2)):
        endings = chance.choices(ENDINGS, k=chance.randint(1, 3))
        trials = [chance.random() < 0.2 for _ in endings]
        summaries = await asyncio.gather(*map(world.worker, endings, trials))
        counted |= {
            it.run.id: it for it, trial in zip(summaries, trials, strict=True) if it and not trial
        }
        if chance.random() < 0.3 and (stored := runs(world)):
            counted.pop(remove(world, chance.choice(stored)), None)
        only_real_runs_count_and_each_row_once(world, counted.values())
    the_cap_is_hard(world)
    a_failure_is_never_a_score(world)
    await paid_work_is_kept(world)
    nothing_leaks_or_is_called_measured(world)


async def poll_and_deliver(world):
    for _ in range(world.chance.randint(1, 3)):
        endings = world.chance.choices(("stop", "crash", "crash"), k=world.chance.randint(1, 2))
        await asyncio.gather(world.traffic(), *map(world.daemon, endings))
        await asyncio.sleep(world.chance.choice((0, 5, 600)))
    the_cap_is_hard(world)
    world.calm_down()
    await asyncio.sleep(600)  # past every lease and back-off
    await world.daemon("stop", seconds=60)
    each_verdict_arrives_once(world)
    a_failure_is_never_a_score(world)
    little_is_paid_twice(world)
    bought, written = len(world.provider.calls), world.writes
    await world.daemon("stop", seconds=5)
    assert (len(world.provider.calls), world.writes) == (bought, written)
    nothing_leaks_or_is_called_measured(world)


def tune_and_resume(world):
    for endings in [*[("halt", "crash")] * world.chance.randint(0, 2), ()]:
        before = world.provider.bill.usd
        with suppress(Crash, Stopped):
            world.tune(*endings)
        assert float(world.provider.bill.usd - before) <= (world.most_usd or 100)
    # The mock cannot tell for which of the evaluators a panel or a cascade asks.
    billed, recorded = world.provider.bill.by_day, Counter()
    for spend in spent(world):
        recorded[spend.day] += spend.used + spend.held
    for day, usd in billed.items():
        assert float(usd) <= min(world.total_cap, sum(world.caps.values()))
        assert float(usd) <= to_usd(recorded[str(day)])
    world.calm_down()
    assert world.tune().status in ("tuned", "kept")
    bought = len(world.provider.calls)
    world.tune()
    assert len(world.provider.calls) == bought
    assert outcomes(world) == runs(world) == []
    a_failure_is_never_a_score(world)
    nothing_leaks_or_is_called_measured(world)


def outcomes(world, *where):
    """Without `where`, those that pooled figures count."""
    with world.store() as store:
        return list(all_outcomes(store, *where))


def spent(world):
    with world.store() as store, store.reading() as db:
        return spend_by_day(db, "0", "9")


def runs(world):
    with world.store() as store, store.reading() as db:
        return listed_runs(db)


def remove(world, run):
    with world.store() as store, store.writing() as db:
        return remove_named_run(db, run.id)[0]


def only_real_runs_count_and_each_row_once(world, summaries):
    counted = Counter((it.evaluator, it.req_id) for it in outcomes(world))
    assert set(counted.values()) <= {1}
    assert not counted or not all(run.trial for run in runs(world))
    for summary in summaries:  # a rerun that breaks off must not hide what another run covered
        covers = {name: it.covers for name, it in summary.evaluators.items()}
        reached = {key for key, draw in world.to_judge().items() if draw < covers[key[0]]}
        assert reached <= counted.keys()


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
    for spend in spent(world):
        recorded[spend.day, spend.evaluator] += spend.used + spend.held
        recorded[spend.day, "total"] += spend.used + spend.held
    caps = world.caps | {"total": world.total_cap}
    for (day, account), usd in billed.items():
        assert float(usd - excused[day, account]) <= caps[account]
        unseen = excused[day, account] if world.cut_short else 0
        assert float(usd - unseen) <= to_usd(recorded[day, account])


def nothing_leaks_or_is_called_measured(world):
    assert world.sent_to <= {(f"127.0.0.{n + 1}", f"secret-key-{n}") for n in range(4)}
    assert {outcome.basis for outcome in outcomes(world, "TRUE")} <= {"reported"}
    files = b"".join(file.read_bytes() for file in world.folder.glob("venire.db*"))
    sent = str([call.body for call in world.provider.calls])
    assert b"secret-key" not in files
    for value in PLANTED if world.redacts else ():
        assert value not in sent and value.encode() not in files
    assert world.redacts or not world.provider.calls or PLANTED[0] in sent


def each_verdict_arrives_once(world):
    """By the tool's own lists of spans and scores."""
    final = outcomes(world)
    for name, unit in world.units.items():
        ids = [it.span_id if unit == "call" else it.req_id for it in final if it.evaluator == name]
        assert len(set(ids)) == len(ids)
        if world.had_money and unit != "session":
            wanted = {it.id if unit == "call" else it.trace for it in world.calls}
            assert {it.removeprefix("tr-") for it in ids} == wanted
    verdicts = [
        (it.evaluator, it.span_id if it.evaluator == "first" else it.req_id.removeprefix("tr-"))
        for it in final
        if it.status == "scored"
    ]
    scores = world.tool.scores
    assert sorted((name, target) for _, target, name, *_ in scores) == sorted(verdicts)
    assert all(value is is_good(world.number_of(target)) for _, target, _, value, _ in scores)
    assert not (world.redacts and any(value in str(scores) for value in PLANTED))


def a_failure_is_never_a_score(world):
    for outcome in outcomes(world, "TRUE"):
        if outcome.status != "scored":
            assert outcome.status in ("failed", "refused")
            assert outcome.cause
            assert (outcome.passed, outcome.value, outcome.winner) == (None, None, None)
            continue
        good = is_good(world.number_of(outcome.req_id))
        if world.methods.get(outcome.evaluator) == "pairwise":
            assert outcome.winner == "ba"[good]
        else:
            assert outcome.passed is good


def verdict_in(o):
    return o.req_id, o.evaluator, o.status, o.passed, o.winner, o.reason, o.votes


async def paid_work_is_kept(world):
    kept = [outcome for outcome in outcomes(world) if outcome.status in KEPT]
    world.calm_down()
    summary = await world.worker(retry_failed=True)
    wanted = world.to_judge()
    assert sum(each.scored for each in summary.evaluators.values()) == len(wanted)
    final = outcomes(world)
    assert sorted((it.evaluator, it.req_id) for it in final) == sorted(wanted)
    # Every row is now judged, which undoes the weights of a run that broke off.
    assert {outcome.inclusion_p for outcome in final} == {1}
    # Each run has its own outcome, with its own time and cost.
    assert {verdict_in(o) for o in kept} <= {verdict_in(o) for o in final}
    a_failure_is_never_a_score(world)
    little_is_paid_twice(world)

    calls = len(world.provider.calls)
    if world.chance.random() < 0.3:
        for run in runs(world):
            remove(world, run)
        assert outcomes(world) == []
    await world.worker()
    assert (len(world.provider.calls), len(outcomes(world))) == (calls, len(wanted))


def little_is_paid_twice(world):
    paid_twice = sum(
        max(0, sold - (3 if world.methods[evaluator] == "samples" else 1))
        for (evaluator, *_), sold in world.verdicts_sold.items()
    )
    assert paid_twice <= world.cut_short * 2 * world.concurrency * MOST_SEATS
