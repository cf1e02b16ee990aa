"""Once a second, tells the store what this process has seen, and learns what all have."""

import logging
from typing import NamedTuple

import anyio

from venire.budget import Nanos
from venire.budget.ledger import day_of
from venire.budget.pacing import (
    BURST_SECONDS,
    MIN_RATE,
    Outlook,
    Traffic,
    mean_cost,
    offered_a_second,
)
from venire.service.context import Service
from venire.service.ingest.intake import Intake
from venire.service.workers.queue_state import OUTAGE_SECONDS, STALL_SECONDS, QueueState
from venire.store import Database, StoreUnavailable
from venire.store.daemon.queue import backlogs
from venire.store.daemon.traffic import Sighting, report_traffic, seconds_unmoved, traffic_of
from venire.store.db.counters import read_counter, set_counter
from venire.store.judging.ledger import spend_by_day
from venire.store.judging.votes import renew_owner

log = logging.getLogger(__name__)

_OUTAGE = "Its provider has given no answer for minutes."
_USED_UP = "What is left of today's cap covers no judgment. Raise `max_usd_per_day`, and reload."
_NO_TRAFFIC = (Traffic(BURST_SECONDS), Traffic(BURST_SECONDS))


class _News(NamedTuple):
    now: float
    last_intake: int
    backlogs: dict[str, int]
    used: dict[str, Nanos]
    traffic: dict[str, tuple[Traffic, Traffic]]
    unmoved: dict[str, float]


class Heartbeat:
    def __init__(self, service: Service, intake: Intake) -> None:
        self._service = service
        self._intake = intake
        self._news: _News | None = None
        self._told: set[tuple[str, str, str]] = set()

    async def run(self) -> None:
        while True:
            await anyio.sleep(min(1.0, self._service.options.lease / 4))
            await self.beat()

    async def beat(self) -> None:
        service, intake = self._service, self._intake
        sightings = [_sighting(line) for line in intake.lines.values()]
        heard, intake.heard = intake.heard, False
        try:
            await service.store.write(_tell, sightings, heard, service.owner, service.options.lease)
            self._news = news = await service.store.read(_learn)
        except StoreUnavailable:
            service.store_is_up = False
            return
        service.store_is_up = True
        service.last_intake = max(service.last_intake or 0, news.last_intake) or None
        for name, line in intake.lines.items():
            line.state.backlog = news.backlogs.get(name, 0)
            line.state.used = news.used.get(name, 0)
            unmoved = news.unmoved.get(name, 0) if line.state.backlog else 0
            outage = f"{_OUTAGE} {line.outage or 'Requests wait for it.'}"
            line.state.stopped = line.halted or (outage if unmoved > OUTAGE_SECONDS else None)
            line.state.stalled = unmoved > STALL_SECONDS or bool(line.halted)
            if line.state.backlog:
                line.more.set()  # another process may have queued them, or died holding them
        self.plan_ahead()
        self._tell_the_operator(day_of(news.now))

    def _tell_the_operator(self, today: str) -> None:
        conditions = {}
        for name, line in self._intake.lines.items():
            state = line.state
            if state.stopped and not line.halted:
                conditions[name, "evaluator_stopped", ""] = state.stopped
            if state.cap_used_up:
                conditions[name, "cap_used_up", today] = _USED_UP
            if state.backlog >= self._intake.max_backlog:
                conditions[name, "backlog_full", ""] = "Its backlog is full."
            # A paced rate comes and goes by the second, so it is told once a day.
            if state.rate < line.evaluator.sample_rate or (name, "paced", today) in self._told:
                conditions[name, "paced", today] = "It samples less, so that its cap lasts the day."
        for name, action, day in conditions.keys() - self._told:
            fields = {"action": action, "evaluator": name}
            log.warning("%s: %s", name, conditions[name, action, day], extra=fields)
        self._told = set(conditions)

    def plan_ahead(self) -> None:
        """Set each evaluator's pace, by the latest news and the configuration in force."""
        if (news := self._news) is None:
            return
        config = self._service.config
        pacing, total_cap = config.settings.evals.pacing, config.plan.total_cap
        used = sum(news.used.values())
        shared = [] if total_cap is None else [Outlook(total_cap, news.now, used)]
        for name, line in self._intake.lines.items():
            pacer, cap, state = line.pacer, line.evaluator.cap, line.state
            lately, today = news.traffic.get(name, _NO_TRAFFIC)
            if (cost := mean_cost(lately, today)) is not None:
                pacer.cost = cost
            line.cost_is_known = cost is not None
            own = [] if cap is None else [Outlook(cap, news.now, state.used)]
            need = line.usual_need(news.now)
            state.cap_used_up = line.unfunded_under == (day_of(news.now), cap, total_cap) or any(
                need and each.cap - spent < need
                for caps, spent in ((own, state.used), (shared, used))
                for each in caps
            )
            for outlook in own + shared:
                outlook.committed += pacer.cost * (state.backlog + line.arriving)
                outlook.demand += pacer.cost * offered_a_second(lately, today)
            pacer.sample_rate = line.evaluator.sample_rate
            pacer.min_rate = pacing.min_rate or MIN_RATE
            # With nothing left to spread, thinning would only hide how much goes unjudged.
            pacer.outlooks = () if pacing.enabled is False or state.cap_used_up else own + shared
        for line in self._intake.lines.values():
            line.state.rate = line.pacer.rate()


def _sighting(line: QueueState) -> Sighting:
    evaluator = line.evaluator
    counts = line.moved or not line.state.backlog, line.offered, line.judged, line.cost
    line.moved, line.offered, line.judged, line.cost = False, 0, 0, 0
    return Sighting(evaluator.id, evaluator.metric, evaluator.version, *counts)


def _tell(db: Database, sightings: list[Sighting], heard: bool, owner: str, lease: float) -> None:
    renew_owner(db, owner, lease)
    report_traffic(db, sightings)
    if heard:
        set_counter(db, "last_intake", int(db.now))


def _learn(db: Database) -> _News:
    today = day_of(db.now)
    return _News(
        now=db.now,
        last_intake=read_counter(db, "last_intake"),
        backlogs=backlogs(db),
        used={day.evaluator: day.used + day.batched for day in spend_by_day(db, today, today)},
        traffic=traffic_of(db),
        unmoved=seconds_unmoved(db),
    )
