"""Plans one evaluator's waves: finishes the rows that have their votes, and batches the rest."""

import math
from collections.abc import Sequence
from itertools import islice

import anyio

from venire.budget import Nanos, OverBudget
from venire.budget.ledger import Room, rooms_for_batch
from venire.budget.refusals import Refusals
from venire.judges import Verdict
from venire.outcome import Outcome
from venire.pipeline.admission import IN_BATCH, admit
from venire.pipeline.batch.bundle import Bundle, Recorded
from venire.pipeline.batch.tracker import BatchTracker
from venire.pipeline.committer import Finished
from venire.pipeline.halt import Halted
from venire.pipeline.outcomes import OutcomeMaker
from venire.pipeline.pipeline import Pipeline
from venire.pipeline.runner import refusal
from venire.pipeline.scoring.spool_source import SpoolSource
from venire.pipeline.work import Job, Step, Work
from venire.store import Database
from venire.store.judging.batches import Batch, add_costs, all_batches, take_costs
from venire.store.judging.ledger import StoredLedger

_CHUNK = 512


class BatchPlanner:
    def __init__(self, pipeline: Pipeline, tracker: BatchTracker, rows: SpoolSource) -> None:
        self.rows = rows
        self.awaited: set[str] = set()  # the batches that hold its rows
        self.submitted = False  # in this wave
        self._evaluator = evaluator = rows.evaluator
        self._pipeline = pipeline
        self._committer = pipeline.committer
        self._tracker = tracker
        self._executor = pipeline.executor(evaluator)
        self.halt = self._executor.halt
        self._now = pipeline.options.clock.time
        self._maker = OutcomeMaker(evaluator)
        self._endpoints = {s: it for (e, s), it in tracker.endpoints.items() if e is evaluator}
        self._bundle = Bundle(self._endpoints)
        self._durable: list[tuple[Work, Outcome]] = []
        self._decided: list[tuple[Job, Verdict]] = []
        self._room: float = 0  # what this wave may still take
        self._others_share: float = 0  # the part of that which is left to other evaluators
        self._room_at_start = Room(0, "", 0)
        self._money_may_return = False  # an open batch will release what it does not spend
        self._wave_is_full = False
        self._refusals = Refusals()
        self._refusals.smallest = self._executor.budget.refusals.smallest // 2
        self._first_refused = math.inf  # the least draw refused since the last row that fitted

    @property
    def busy(self) -> bool:
        return self.rows.remaining > 0 and not self.halt.requested

    async def plan_wave(self, *, buy: bool, sharing: int = 1) -> None:
        """`sharing` is how many evaluators, this one included, have yet to use the shared caps."""
        self.awaited, self.submitted, self._wave_is_full = set(), False, False
        await self._executor.read_margins()
        for endpoint in self._endpoints.values():
            endpoint.begin_wave()
        works = self.rows.unfinished()
        while not self._wave_is_full and (chunk := list(islice(works, _CHUNK))):
            if buy and self.halt.requested:
                break
            jobs = [Job(self._evaluator.judge, work) for work in chunk]
            admission = await admit(self._evaluator, jobs, self._committer, self._pipeline.options)
            self._maker.promoted = admission.promoted
            contested = set(admission.contested)
            for job, batches in admission.batches.items():
                self._wait_or_set_aside(job, batches, wait=buy)
            steps = {job: self._step(job, s) for job, s in admission.ready if s is not IN_BATCH}
            steps |= {job: self._step(job, None) for job in contested}
            if buy:
                await self._buy_live(steps, contested)
                if not self.submitted and not self._bundle.drafts:
                    await self._measure_room(sharing)
            for job in filter(steps.__contains__, jobs):
                if isinstance(step := steps[job], Verdict):
                    self._decided.append((job, step))
                elif buy and not self._wave_is_full:
                    await self._add_to_wave(job, step, is_ours=job not in contested)
            await self._finish(list(steps))
        await self._submit()

    def _step(self, job: Job, step: Step | None) -> Step:
        for key in job.unvoted().keys() & self._tracker.failed.keys():
            job.add_vote(key, self._tracker.failed[key])
            step = None
        return step or job.next_step()

    async def _buy_live(self, steps: dict[Job, Step], contested: set[Job]) -> None:
        """Call the seats that have no batch API, for each step that needs only those."""
        if len(self._endpoints) == len(self._evaluator.judge.seats) or self._refusals.closed:
            return
        queue = iter([job for job in steps if job not in contested])

        async def work() -> None:
            for job in queue:
                try:
                    steps[job] = await self._executor.advance(job, steps[job], self._endpoints)
                except (OverBudget, Halted):
                    steps[job] = job.next_step()
                if not isinstance(steps[job], Verdict):
                    failed = {job.keys[s]: it for s, it in job.votes.items() if not it.is_whole}
                    self._tracker.failed.update(failed)

        async with anyio.create_task_group() as workers:
            for _ in range(self._pipeline.options.concurrency):
                workers.start_soon(work)
        await self._committer.flush()

    def _wait_or_set_aside(self, job: Job, batches: set[str], *, wait: bool) -> None:
        if wait and batches.isdisjoint(self._tracker.stuck):
            self.awaited |= batches
        else:
            self.rows.set_aside(job.work, batches)

    async def _add_to_wave(self, job: Job, step: Step, *, is_ours: bool) -> None:
        assert not isinstance(step, Verdict)
        worst, now = self._executor.worst_case(job, self._endpoints), self._now()
        asks = {k: ask for k, ask in job.distinct(step).items() if ask.call.seat in self._endpoints}
        if self._refusals.closed or worst > max(0, self._room) or (is_ours and not asks):
            self._refuse_or_wait(job, worst)
        elif any(self._endpoints[ask.call.seat].full for ask in asks.values()):
            self._wave_is_full = True
        elif is_ours:
            while not self._bundle.add(asks, worst, job.work.content_hash, now):
                await self._submit()
                if self._wave_is_full:
                    return
            self._room -= worst
            self._refusals.note(worst)
            self._first_refused = math.inf
            self._bundle.claims += job.claims
            job.claims = ()
            self._wave_is_full = self._room < self._others_share

    def _refuse_or_wait(self, job: Job, worst: Nanos) -> None:
        room, refusals = self._room_at_start, self._refusals
        may_fit = worst <= room.cap and self._money_may_return
        may_fit |= worst <= room.amount and bool(self._bundle.drafts or self.awaited)
        if (may_fit and not refusals.closed) or self.halt.requested:
            self._wave_is_full = True
            return
        error = refusals.refuse(worst, room)
        if not error.too_dear:
            self._first_refused = min(self._first_refused, job.work.ticket.draw)
        if refusals.closed:
            self.rows.broke_off_at = self._first_refused
        self._decided.append((job, refusal(error)))

    def _rooms(self, run_room: Room | None, db: Database) -> list[Room]:
        ledger = StoredLedger(db, self._committer.owner, 0)
        caps = self._evaluator.cap, self._pipeline.plan.total_cap
        rooms = rooms_for_batch(ledger, self._evaluator.account, *caps)
        return [*rooms, run_room] if run_room else rooms

    async def _measure_room(self, sharing: int) -> None:
        run_room = self._committer.budget_manager.run_room

        def measure(db: Database) -> tuple[list[Room], list[Batch]]:
            return self._rooms(run_room, db), all_batches(db)

        rooms, batches = await self._committer.persist(measure)
        self._money_may_return = any(b.held and b.id not in self._tracker.stuck for b in batches)
        self._room = min(rooms).amount if rooms else math.inf
        self._room_at_start = min(rooms, default=self._room_at_start)
        shared = [room.amount for room in rooms if room.limit != "max_usd_per_day"]
        own_share = min(shared) // sharing if shared else math.inf
        self._others_share = self._room - own_share if own_share < self._room else 0

    async def _submit(self) -> None:
        bundle, self._bundle = self._bundle, Bundle(self._endpoints)
        if not bundle.drafts:
            return
        run_room = self._committer.budget_manager.run_room

        def record(db: Database) -> list[Recorded]:
            room = min(self._rooms(run_room, db), default=None)
            return bundle.record(db, self._committer.owner, room)

        recorded = await self._committer.persist(record)
        self._committer.release(bundle.claims)
        for batch, draft, _ in recorded:
            self._tracker.adopt(batch, draft.endpoint, draft.provider)
            self.awaited.add(batch.id)
            draft.lines.clear()
        for batch, draft, lines in recorded:
            if await self._tracker.submit(batch, draft.endpoint, lines):
                self.submitted = True
            else:
                self._wave_is_full = True
        await self._committer.flush()

    async def _finish(self, jobs: Sequence[Job]) -> None:
        decided, self._decided = self._decided, []
        # Charge only the votes that a verdict used: another evaluator may have bought the rest.
        used = {job: job.first_keys() + job.keys_used_by(verdict) for job, verdict in decided}
        keys = [key for some in used.values() for key in some]
        paid_live = {j.first_keys()[0]: j.cost for j in jobs if j.cost and j not in used}

        def exchange_costs(db: Database) -> dict[bytes, Nanos]:
            add_costs(db, paid_live)
            return take_costs(db, keys)

        costs = await self._committer.persist(exchange_costs) if keys or paid_live else {}
        for job, verdict in decided:
            cost = job.cost + sum(costs.pop(key, 0) for key in used[job])
            outcome = self._maker.make(job.work, verdict, cost, self._now())
            self._committer.add_outcome(Finished(job.work, outcome, self._deliver))
        for job in jobs:
            self._committer.release(job.claims)
        await self._committer.flush()
        done, self._durable = self._durable, []
        await self.rows.acknowledge(done)

    def _deliver(self, work: Work, outcome: Outcome) -> None:
        self._durable.append((work, outcome))
