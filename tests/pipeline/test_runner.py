"""The runner on a source with no end, and the group commit under it."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from clocks import MORNING, TurnedClock
from support import environment, judge, rows, settings

from venire.budget.ledger import DAY
from venire.judges import Record
from venire.mock import MockProvider
from venire.pipeline import Options, Pipeline, Work
from venire.pipeline.committer import GroupCommit
from venire.store import Store

pytestmark = pytest.mark.asyncio


class OneAtATime:
    def __init__(self):
        self.works, self.outcomes = asyncio.Queue(), asyncio.Queue()

    async def take(self, most):
        return await self.works.get()

    async def acknowledge(self, done):
        for _, outcome in done:
            self.outcomes.put_nowait(outcome)

    async def judge(self, row):
        record = Record(**row)
        self.works.put_nowait([Work(record, record.content_hash(), 1)])
        return await self.outcomes.get()


@asynccontextmanager
async def past_the_cap(project, provider, **how):
    plan, source = project.plan(settings(judge(cap=0.006))), OneAtATime()
    options = Options(clock=provider.clock, transport=provider.transport(), environ=environment())
    with Store(plan.store, provider.clock) as store:
        async with Pipeline(plan, store, options).running() as pipeline:
            running = asyncio.create_task(pipeline.judge(plan.evaluators[0], source, **how))
            causes = [(await source.judge(row)).cause for row in rows(20)]
            assert (causes[0], causes[-4:]) == (None, ["budget"] * 4)
            yield source
            source.works.put_nowait([])
            await running


async def test_past_the_cap_an_earlier_verdict_still_stands(project):
    provider = MockProvider(clock=TurnedClock(MORNING))
    async with past_the_cap(project, provider) as source:
        calls = provider.bill.calls
        assert (await source.judge(rows(1)[0])).status == "scored"
    assert provider.bill.calls == calls


@pytest.mark.parametrize(("how", "status"), [({}, "scored"), ({"reopen": False}, "refused")])
async def test_a_used_up_cap_reopens_at_midnight_unless_told_not_to(project, how, status):
    provider = MockProvider(clock=TurnedClock(MORNING))
    async with past_the_cap(project, provider, **how) as source:
        provider.clock.offset += DAY
        assert (await source.judge(rows(1, 100)[0])).status == status


def writer(fails_on=None):
    written = []

    async def write(group):
        await asyncio.sleep(0.01)
        if fails_on in group:
            raise OSError("full")
        written.append(group)

    async def submit(item):
        commits.pending.append(item)
        await commits.commit()

    commits = GroupCommit(list, write)
    return submit, written


async def test_what_comes_during_one_write_shares_the_next():
    submit, written = writer()
    await asyncio.gather(*map(submit, range(4)))
    assert written == [[0], [1, 2, 3]]


async def test_a_failed_write_fails_its_whole_group_and_no_other():
    submit, written = writer(fails_on=2)
    results = await asyncio.gather(*map(submit, range(3)), return_exceptions=True)
    await submit(3)
    assert [type(result) for result in results] == [type(None), OSError, OSError]
    assert written == [[0], [3]]


async def test_a_group_is_written_though_its_first_caller_is_cancelled():
    submit, written = writer()
    first, leader, follower = (asyncio.create_task(submit(n)) for n in range(3))
    await first
    await asyncio.sleep(0)
    leader.cancel()
    await follower
    assert written == [[0], [1, 2]]
