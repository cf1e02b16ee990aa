"""What the alerts look at."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from venire.budget import to_usd
from venire.budget.ledger import DAY, day_of
from venire.config import Config
from venire.config.schema.settings import Alerts, PassRateAlert
from venire.evidence.reports.figures import figures_in
from venire.plan import Evaluator
from venire.service.context import ServiceContext
from venire.service.sinks.episodes import Alert, Reading
from venire.store import Database
from venire.store.daemon.alerts import has_verdict_since, open_episodes
from venire.store.reporting.counts import Scope

WINDOW = 3600.0
MIN_N = 50

_STALE = 10  # seconds by which a process's view may lag the store's
_STOPPED_CALM = 300
# What follows the status is the provider's own, and some providers echo the request there.
_PROVIDERS_WORDS = re.compile(r"(?<=HTTP \d{3}):.*", re.DOTALL)


def look_at_process(db: Database, service: ServiceContext, block: Alerts) -> list[Reading]:
    """Cheap, and run by every process: a key may be wrong on one host alone."""
    readings: list[Reading] = []
    for evaluator in service.config.plan.evaluators:
        if state := service.evaluators.get(evaluator.id):
            if block.cap_used_up is not False and state.cap_used_up:
                readings += _cap(evaluator, service.config.plan.total_cap, db.now)
            if block.evaluator_stopped is not False:
                readings += _stop(db, evaluator, state.stopped)
    if block.quiet_after:
        readings += _quiet(service, block.quiet_after, db.now)
    return readings


def look_at_pass_rates(db: Database, config: Config) -> list[Reading]:
    block = config.settings.evals.alerts
    return [
        reading
        for floor in (block.pass_rate if block else ())
        for evaluator in config.plan.evaluators
        if floor.evaluator in (None, evaluator.id)
        for reading in _pass_rate(db, evaluator, floor)
    ]


def _pass_rate(db: Database, evaluator: Evaluator, floor: PassRateAlert) -> Iterator[Reading]:
    window, below = floor.window or WINDOW, floor.below
    # A sender's clock may run ahead, but a wrong year must not stay in the window for ever.
    scope = Scope(evaluator.id, evaluator.version, since=db.now - window, until=db.now + DAY)
    figures = figures_in(db, scope)
    rate, interval = figures.pass_rate, figures.interval
    if rate is None or interval is None or figures.n < (floor.min_n or MIN_N):
        return
    subject = f"pass_rate {evaluator.id} {below} {window}"
    if rate >= below:
        # A rate that hovers at the floor is one episode. Only a clear recovery ends it at once.
        yield Reading(subject, None, 0 if interval[0] >= below else window)
        return
    text = (
        f"{evaluator.id} passed {rate:.1%} in the last {_spelled(window)}, under its floor of "
        f"{below * 100:g}% ({figures.n:,} verdicts, 95% interval {interval[0]:.1%} to "
        f"{interval[1]:.1%}, {figures.basis}). See `venire report --since {_spelled(window)}`."
    )
    found = {"pass_rate": rate, "interval": interval, "n": figures.n, "basis": figures.basis}
    details = {**found, "below": below, "window": window, "eval_ver": evaluator.version}
    yield Reading(subject, Alert("pass_rate", evaluator.id, text, details), window)


def _spelled(seconds: float) -> str:
    for unit, size in (("d", DAY), ("h", 3600), ("m", 60)):
        if seconds % size == 0:
            return f"{seconds / size:g}{unit}"
    return f"{seconds:g}s"


def _cap(evaluator: Evaluator, total_cap: int | None, now: float) -> Iterator[Reading]:
    # A cap of 0 is a choice, and just after midnight the news is yesterday's.
    if 0 in (evaluator.cap, total_cap) or now % DAY < _STALE:
        return
    day = day_of(now)
    own, total = (None if cap is None else to_usd(cap) for cap in (evaluator.cap, total_cap))
    caps = [f"{own:g} USD"] if own else []
    caps += [f"{total:g} USD for all evaluators together"] if total else []
    text = (
        f"{evaluator.id} has used up its cap for {day} ({'; '.join(caps)}), and judges no more "
        "until midnight UTC. Raise `max_usd_per_day` or lower `sample_rate`."
    )
    details: dict[str, object] = {"day": day, "cap_usd": own, "total_cap_usd": total}
    alert = Alert("cap_used_up", evaluator.id, text, details)
    yield Reading(f"cap_used_up {evaluator.id} {day} {own} {total}", alert, DAY)


def _stop(db: Database, evaluator: Evaluator, reason: str | None) -> Iterator[Reading]:
    subject = f"evaluator_stopped {evaluator.id}"
    if reason:
        reason = _PROVIDERS_WORDS.sub(". The daemon's log has the provider's message.", reason)
        text = f"{evaluator.id} has stopped judging. {reason}"
        alert = Alert("evaluator_stopped", evaluator.id, text, {"reason": reason})
        yield Reading(subject, alert, _STOPPED_CALM)
    # A process that has just started has not failed yet. Only a verdict shows a recovery.
    elif (episode := open_episodes(db).get(subject)) and has_verdict_since(
        db, evaluator.id, episode.seen_at
    ):
        yield Reading(subject, None, _STOPPED_CALM)


def _quiet(service: ServiceContext, limit: float, now: float) -> Iterator[Reading]:
    last, calm = service.last_intake, min(_STALE, limit / 2)
    if last is not None and now - last < limit:
        yield Reading("traffic_quiet", None, calm)
    elif now - service.started >= limit:  # nothing could have come while it was down
        since = datetime.fromtimestamp(int(last or service.started), UTC)
        text = (
            f"No request has come since {since:%Y-%m-%d %H:%M} UTC. "
            "Check the app or exporter that sends them."
        )
        details: dict[str, object] = {"since": since, "quiet_after": limit}
        yield Reading("traffic_quiet", Alert("traffic_quiet", None, text, details), calm)
