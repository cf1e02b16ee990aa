"""Once a second, reports this process's traffic to the store, and reads the whole fleet's."""

import asyncio
import logging
from typing import NamedTuple

import anyio

from venire.budget import Nanos
from venire.budget.ledger import day_of
from venire.budget.pacing import (
    BURST_SECONDS,
    Outlook,
    Traffic,
    mean_cost,
    offered_a_second,
)
from venire.service.context import ServiceContext
from venire.store import Database, StoreUnavailable
from venire.store.daemon.queue import backlogs
from venire.store.daemon.traffic import (
    TrafficReport,
    report_traffic,
    seconds_without_progress,
    traffic_of,
)
from venire.store.db.counters import read_counter, set_counter
from venire.store.judging.ledger import spend_by_day
from venire.store.judging.stream import StreamCounts

log = logging.getLogger(__name__)

SILENT_SECONDS = 5.0  # without an answer, after which the store counts as away
_USED_UP = "What is left of today's cap covers no judgment. Raise `max_usd_per_day`, and reload."
_NO_TRAFFIC = (Traffic(BURST_SECONDS), Traffic(BURST_SECONDS))


class _FleetState(NamedTuple):
    now: float
    last_intake: int
    backlogs: dict[str, int]
    used: dict[str, Nanos]
    traffic: dict[str, tuple[Traffic, Traffic]]
    stalled_for: dict[str, float]


class Heartbeat:
    def __init__(self, service: ServiceContext) -> None:
        self._service = service
        self._fleet: _FleetState | None = None
        self._logged: set[tuple[str, str, str]] = set()

    async def run(self) -> None:
        while True:
            await anyio.sleep(min(1.0, self._service.options.lease / 4))
            await self.beat()

    async def beat(self) -> None:
        service = self._service
        reports = [queue.take_report() for queue in service.queues.values()]
        had_intake, service.had_intake = service.had_intake, False
        counts, service.unsaved = service.unsaved, StreamCounts()
        # A pooler in front of a dead server neither answers nor fails.
        silent = asyncio.get_running_loop().call_later(SILENT_SECONDS, self._note_store_away)
        try:
            await service.store.write_concurrently(_report, reports, had_intake, counts)
            counts = StreamCounts()
            self._fleet = fleet = await service.store.read(_read_fleet)
        except StoreUnavailable:
            service.unsaved.update(counts)
            self._note_store_away()
            return
        finally:
            silent.cancel()
        service.store_is_up = True
        service.last_intake = max(service.last_intake or 0, fleet.last_intake) or None
        for name, queue in service.queues.items():
            queue.refresh(
                fleet.backlogs.get(name, 0),
                fleet.used.get(queue.evaluator.account, 0),
                fleet.stalled_for.get(name, 0),
            )
        self.update_pacing()
        self._log_new_conditions(day_of(fleet.now))

    def _note_store_away(self) -> None:
        self._service.store_is_up = False

    def _log_new_conditions(self, today: str) -> None:
        conditions = {}
        for name, queue in self._service.queues.items():
            state = queue.state
            if state.stopped and not queue.health.halted:
                conditions[name, "evaluator_stopped", ""] = state.stopped
            if state.cap_used_up:
                conditions[name, "cap_used_up", today] = _USED_UP
            if state.backlog >= self._service.max_backlog:
                conditions[name, "backlog_full", ""] = "Its backlog is full."
            # A paced rate comes and goes by the second, so it is logged once a day.
            if state.rate < queue.evaluator.sample_rate or (name, "paced", today) in self._logged:
                conditions[name, "paced", today] = "It samples less, so that its cap lasts the day."
        for name, action, day in conditions.keys() - self._logged:
            fields = {"action": action, "evaluator": name}
            log.warning("%s: %s", name, conditions[name, action, day], extra=fields)
        self._logged = set(conditions)

    def update_pacing(self) -> None:
        """Set each evaluator's sample rate from the fleet's figures and the caps in force."""
        if (fleet := self._fleet) is None:
            return
        config = self._service.config
        pacing, total_cap = config.settings.evals.pacing, config.plan.total_cap
        used = sum(fleet.used.values())
        shared = [] if total_cap is None else [Outlook(total_cap, fleet.now, used)]
        outlooks: dict[str, Outlook] = {}  # by account
        costs = self._mean_costs(fleet)
        for name, queue in self._service.queues.items():
            account = queue.evaluator.account
            pacer, cap, state = queue.pacer, queue.evaluator.cap, queue.state
            lately, today = fleet.traffic.get(name, _NO_TRAFFIC)
            queue.costs.note_billed(costs.get(account))
            own = (
                []
                if cap is None
                else [outlooks.setdefault(account, Outlook(cap, fleet.now, state.used))]
            )
            need = queue.costs.usual_reservation(queue.evaluator, fleet.now)
            is_closed = queue.health.budget_closed == (day_of(fleet.now), cap, total_cap)
            state.cap_used_up = is_closed or any(
                need and each.cap - spent < need
                for caps, spent in ((own, state.used), (shared, used))
                for each in caps
            )
            for outlook in own + shared:
                outlook.committed += pacer.cost * queue.depth
                outlook.demand += pacer.cost * offered_a_second(lately, today)
            pacer.sample_rate = queue.evaluator.sample_rate
            pacer.min_rate = pacing.min_rate
            # With nothing left to spread, thinning would only hide how much goes unjudged.
            pacer.outlooks = () if not pacing.enabled or state.cap_used_up else own + shared
        for queue in self._service.queues.values():
            queue.state.rate = queue.pacer.rate()

    def _mean_costs(self, fleet: _FleetState) -> dict[str, float]:
        """By account. A checklist's criteria count equal parts, whichever of them paid."""
        costs: dict[str, float] = {}
        for name, queue in self._service.queues.items():
            if (cost := mean_cost(*fleet.traffic.get(name, _NO_TRAFFIC))) is not None:
                account = queue.evaluator.account
                costs[account] = costs.get(account, 0) + cost / queue.evaluator.sharers
        return costs


def _report(
    db: Database, reports: list[TrafficReport], had_intake: bool, counts: StreamCounts
) -> None:
    counts.save(db)
    report_traffic(db, reports)
    if had_intake:
        set_counter(db, "last_intake", int(db.now))


def _read_fleet(db: Database) -> _FleetState:
    today = day_of(db.now)
    return _FleetState(
        now=db.now,
        last_intake=read_counter(db, "last_intake"),
        backlogs=backlogs(db),
        used={day.evaluator: day.used + day.batched for day in spend_by_day(db, today, today)},
        traffic=traffic_of(db),
        stalled_for=seconds_without_progress(db),
    )
