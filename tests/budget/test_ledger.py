"""Several processes' budgets on one real store, driven through seeded histories."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import pytest
from clocks import StoppedClock

from venire.budget import BudgetManager, OverBudget
from venire.budget.ledger import DAY, day_of, reconcile_later
from venire.store import Store
from venire.store.judging.ledger import StoredLedger, spend_by_day
from venire.transports import Usage

LEASE = 8
CAPS = {"a": 10_000, "b": 4_000}
TOTAL_CAP = 12_000


class Process:
    def __init__(self, store, clock, name, **caps):
        self.store, self.name = store, name
        self.budget_manager = BudgetManager(clock, LEASE, lambda at_once: None, **caps)
        self.asking = []
        self.in_flight = []

    def ask(self, evaluator, amount):
        budget = self.budget_manager.budget(evaluator, CAPS[evaluator])
        task = asyncio.ensure_future(budget.reserve(amount))
        self.asking.append((budget, amount, task))
        return task

    async def reconcile(self, meanwhile=None, lose_the_answer=False):
        async def commit(statement):
            with self.store.writing() as db:
                grants = reconcile_later(StoredLedger(db, self.name, LEASE), statement)()
            if meanwhile:
                await meanwhile()
            if lose_the_answer:
                raise ConnectionError
            return grants

        await asyncio.sleep(0)
        with suppress(ConnectionError):
            await self.budget_manager.reconcile(commit)
        await asyncio.sleep(0)

    def die(self):
        for *_, task in self.asking:
            if not task.cancel():
                task.exception()


class History:
    def __init__(self, store, clock, seed):
        self.store, self.clock, self.random = store, clock, random.Random(seed)
        self.bill = Counter()
        self.processes = [self.new_process() for _ in range(3)]

    def new_process(self):
        return Process(self.store, self.clock, str(self.random.random()), total_cap=TOTAL_CAP)

    async def spend(self, process):
        if len(process.asking) < 6:
            process.ask(self.random.choice("ab"), self.random.choice([40, 90, 150, 700]))
        await asyncio.sleep(0)
        for entry in [entry for entry in process.asking if entry[2].done()]:
            process.asking.remove(entry)
            if not entry[2].exception():
                self.send(process, entry[0], entry[1], entry[2].result())
        if process.in_flight and self.random.random() < 0.8:
            budget, account, amount, cost = process.in_flight.pop(0)
            if self.random.random() < 0.15:
                budget.forfeit(account, amount)
            else:
                budget.settle(account, amount, cost, Usage(1, 1))

    def send(self, process, budget, amount, account):
        if not budget.is_current(account):
            budget.release(account, amount)
            return
        cost = self.random.choice([amount, amount // 3])
        self.bill[day_of(self.clock.now), budget.evaluator] += cost
        process.in_flight.append((budget, account, amount, cost))

    async def step(self):
        process, roll = self.random.choice(self.processes), self.random.random()
        if roll < 0.6:
            await self.spend(process)
        elif roll < 0.95:
            await process.reconcile(lambda: self.spend(process), self.random.random() < 0.1)
        elif roll < 0.96:
            process.die()
            self.processes[self.processes.index(process)] = self.new_process()
        else:
            self.clock.now += self.random.choice([1, 3, 12])

    def check(self):
        with self.store.reading() as db:
            ledger = {(s.day, s.evaluator): s.used + s.held for s in spend_by_day(db, "0", "9")}
        totals = Counter()
        for (day, evaluator), amount in ledger.items():
            assert self.bill[day, evaluator] <= amount <= CAPS[evaluator]
            totals[day] += amount
        assert set(self.bill) <= set(ledger)
        assert max(totals.values(), default=0) <= TOTAL_CAP


@pytest.fixture
def clock():
    return StoppedClock(20_000 * DAY - 100)


@pytest.fixture
def store(tmp_path, clock):
    with Store(tmp_path / "store.db", clock) as store:
        store._db.execute("PRAGMA synchronous = OFF")
        yield store


@pytest.mark.asyncio
@pytest.mark.parametrize("seed", range(25))
async def test_the_ledger_covers_the_bill_and_stays_under_every_cap(store, clock, seed):
    history = History(store, clock, seed)
    for _ in range(1200):
        await history.step()
        history.check()
    for process in history.processes:
        process.die()
    assert len({day for day, _ in history.bill}) == 2
    assert history.bill.total() > TOTAL_CAP / 3


@pytest.mark.asyncio
async def test_holds_stay_under_a_tenth_of_the_cap(store, clock):
    process = Process(store, clock, "p")
    asked = [process.ask("a", 100) for _ in range(50)]
    await process.reconcile()
    await process.reconcile()
    assert sum(task.done() for task in asked) == 10
    process.die()


@pytest.mark.asyncio
async def test_one_judgment_may_always_go_and_the_next_waits_for_it(store, clock):
    process = Process(store, clock, "p")
    first, second = process.ask("a", 6_000), process.ask("a", 6_000)
    await process.reconcile()
    assert first.done() and not second.done()
    process.budget_manager.budget("a", CAPS["a"]).settle(first.result(), 6_000, 5_000, Usage(1, 1))
    await process.reconcile()
    assert isinstance(second.exception(), OverBudget)


@pytest.mark.asyncio
async def test_an_idle_block_goes_back_and_a_dead_one_is_forfeited(store, clock):
    idle, dead = Process(store, clock, "idle"), Process(store, clock, "dead")
    asked = idle.ask("a", 100)
    await idle.reconcile()
    idle.budget_manager.budget("a", CAPS["a"]).settle(asked.result(), 100, 7, Usage(1, 1))
    await idle.reconcile()
    await idle.reconcile()
    dead.ask("a", 100)
    await dead.reconcile()
    clock.now += LEASE
    with store.reading() as db:
        (day,) = spend_by_day(db, "0", "9")
    assert (day.spent, day.forfeited, day.held) == (7, 150, 0)
