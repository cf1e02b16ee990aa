"""Checks the conditions that raise alerts, and posts them to a webhook as JSON or for Slack.

An episode lasts while any process of the fleet finds its condition, and is posted once.
"""

import html
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from uuid import uuid4

import msgspec

from venire.budget import to_usd
from venire.budget.ledger import DAY, day_of
from venire.config import Config
from venire.config.schema.settings import Alerts, PassRateAlert
from venire.evidence.reports.figures import Figures, figures_in
from venire.plan import Evaluator
from venire.service.context import ServiceContext
from venire.service.sinks.outbox import TIMEOUT, delivery_error
from venire.store import Database, Store
from venire.store.daemon.alerts import (
    Notice,
    begin_episode,
    end_episode,
    has_verdict_since,
    next_notice,
    note_attempt,
    note_delivery,
    open_episodes,
)
from venire.store.db.text import as_json
from venire.store.reporting.counts import Scope
from venire.transports.pool import ClientPool

log = logging.getLogger(__name__)

_LAG_SECONDS = 10  # seconds by which a process's view may lag the store's
_CURE = "Check the webhook's URL, and that `format` is the one that it takes."
_STOPPED_RESOLVE_AFTER = 300
# What follows the status is the provider's own, and some providers echo the request there.
_PROVIDER_MESSAGE = re.compile(r"(?<=HTTP \d{3}):.*", re.DOTALL)
# An episode of something that is no longer watched, such as an earlier day's cap.
_FORGOTTEN_AFTER = 30 * 86_400


@dataclass(frozen=True, slots=True)
class Alert:
    kind: str
    evaluator: str | None
    text: str
    details: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Observation:
    """The result of one check: an `alert`, or None if all is well. An unclear check has none."""

    subject: str
    alert: Alert | None
    resolve_after: float  # the episode ends once no process has raised its alert for this long


async def record_observations(store: Store, observations: Sequence[Observation]) -> None:
    """Begin, extend and end episodes. Each new episode puts one notice in the outbox."""
    if await store.read(_changes_anything, observations):
        await store.write(_write, observations)


def _changes_anything(db: Database, observations: Sequence[Observation]) -> bool:
    episodes = open_episodes(db)
    return any(_needs_write(it, episodes.get(it.subject), db.now) for it in observations)


def _write(db: Database, observations: Sequence[Observation]) -> None:
    episodes = open_episodes(db)
    for subject, seen_at in episodes.items():
        if db.now - seen_at > _FORGOTTEN_AFTER:
            end_episode(db, subject)
    for observation in observations:
        if alert := observation.alert:
            alert_id = uuid4().hex
            notice = {
                "id": alert_id,
                "kind": alert.kind,
                "evaluator": alert.evaluator,
                "began_at": datetime.fromtimestamp(int(db.now), UTC),
                "text": alert.text,
                "details": alert.details,
            }
            begin_episode(db, observation.subject, alert_id, as_json(notice))
        elif _needs_write(observation, episodes.get(observation.subject), db.now):
            end_episode(db, observation.subject)


def _needs_write(observation: Observation, seen_at: float | None, now: float) -> bool:
    if seen_at is None:
        return observation.alert is not None
    # A lasting alert is written only often enough to keep its episode open.
    return now - seen_at >= (
        min(observation.resolve_after / 4, _FORGOTTEN_AFTER / 2)
        if observation.alert
        else observation.resolve_after
    )


def observe_process(db: Database, service: ServiceContext, block: Alerts) -> list[Observation]:
    """Cheap, and run by every process: a key may be wrong on one host alone."""
    observations: list[Observation] = []
    for evaluator in service.config.plan.evaluators:
        if state := service.evaluators.get(evaluator.id):
            if block.cap_used_up and state.cap_used_up:
                observations += _cap(evaluator, service.config.plan.total_cap, db.now)
            if block.evaluator_stopped:
                observations += _stop(db, evaluator, state.stopped)
    if block.quiet_after:
        observations += _quiet(service, block.quiet_after, db.now)
    return observations


def observe_pass_rates(db: Database, config: Config) -> list[Observation]:
    block = config.settings.evals.alerts
    return [
        observation
        for floor in (block.pass_rate if block else ())
        for evaluator in config.plan.evaluators
        if floor.evaluator in (None, evaluator.id, evaluator.account)
        for observation in _pass_rate(db, evaluator, floor)
    ]


def _pass_rate(db: Database, evaluator: Evaluator, floor: PassRateAlert) -> Iterator[Observation]:
    window, below = floor.window, floor.below
    # A sender's clock may run ahead, but a wrong year must not stay in the window for ever.
    scope = Scope(evaluator.id, evaluator.version, since=db.now - window, until=db.now + DAY)
    figures = figures_in(db, scope)
    yield _coverage(evaluator, floor, figures)
    rate, interval = figures.pass_rate, figures.interval
    if rate is None or interval is None or figures.n < floor.min_n:
        return
    subject = f"pass_rate {evaluator.id} {below} {window}"
    if rate >= below:
        # A rate that hovers at the floor is one episode. Only a clear recovery ends it at once.
        yield Observation(subject, None, 0 if interval[0] >= below else window)
        return
    text = (
        f"{evaluator.id} passed {rate:.1%} in the last {_duration(window)}, under its floor of "
        f"{below * 100:g}% ({figures.n:,} verdicts, 95% interval {interval[0]:.1%} to "
        f"{interval[1]:.1%}, {figures.basis}). See `venire report --since {_duration(window)}`."
    )
    found = {"pass_rate": rate, "interval": interval, "n": figures.n, "basis": figures.basis}
    details = {**found, "below": below, "window": window, "eval_ver": evaluator.version}
    yield Observation(subject, Alert("pass_rate", evaluator.id, text, details), window)


def _coverage(evaluator: Evaluator, floor: PassRateAlert, figures: Figures) -> Observation:
    """A floor that cannot be checked must not look like one that holds."""
    window, below, missing = floor.window, floor.below, figures.not_covered
    subject = f"not_covered {evaluator.id} {below} {window}"
    is_judged = figures.pass_rate is not None and figures.n >= floor.min_n
    could_be_under = not figures.n or bool(figures.bounds and figures.bounds[0] < below)
    if (
        missing < max(1, floor.min_n)
        or not could_be_under
        or (is_judged and (figures.pass_rate or 0) < below)
    ):
        return Observation(subject, None, window)
    text = (
        f"{evaluator.id} may be under its floor of {below * 100:g}%: pacing left {missing:,} "
        f"requests of the last {_duration(window)} not covered. Raise `max_usd_per_day` or "
        "`pacing.min_rate`."
    )
    details = {"not_covered": missing, "bounds": figures.bounds, "below": below, "window": window}
    return Observation(subject, Alert("not_covered", evaluator.id, text, {**details}), window)


def _duration(seconds: float) -> str:
    for unit, size in (("d", DAY), ("h", 3600), ("m", 60)):
        if seconds % size == 0:
            return f"{seconds / size:g}{unit}"
    return f"{seconds:g}s"


def _cap(evaluator: Evaluator, total_cap: int | None, now: float) -> Iterator[Observation]:
    # A cap of 0 is a choice, and just after midnight the figures are still yesterday's.
    if 0 in (evaluator.cap, total_cap) or now % DAY < _LAG_SECONDS:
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
    yield Observation(f"cap_used_up {evaluator.id} {day} {own} {total}", alert, DAY)


def _stop(db: Database, evaluator: Evaluator, reason: str | None) -> Iterator[Observation]:
    subject = f"evaluator_stopped {evaluator.id}"
    if reason:
        reason = _PROVIDER_MESSAGE.sub(". The daemon's log has the provider's message.", reason)
        text = f"{evaluator.id} has stopped judging. {reason}"
        alert = Alert("evaluator_stopped", evaluator.id, text, {"reason": reason})
        yield Observation(subject, alert, _STOPPED_RESOLVE_AFTER)
    # A process that has just started has not failed yet. Only a verdict shows a recovery.
    elif (seen_at := open_episodes(db).get(subject)) and has_verdict_since(
        db, evaluator.id, seen_at
    ):
        yield Observation(subject, None, _STOPPED_RESOLVE_AFTER)


def _quiet(service: ServiceContext, limit: float, now: float) -> Iterator[Observation]:
    last, resolve_after = service.last_intake, min(_LAG_SECONDS, limit / 2)
    if last is not None and now - last < limit:
        yield Observation("traffic_quiet", None, resolve_after)
    elif now - service.started >= limit:  # nothing could have come while it was down
        since = datetime.fromtimestamp(int(last or service.started), UTC)
        text = (
            f"No request has come since {since:%Y-%m-%d %H:%M} UTC. "
            "Check the app or exporter that sends them."
        )
        details: dict[str, object] = {"since": since, "quiet_after": limit}
        yield Observation(
            "traffic_quiet", Alert("traffic_quiet", None, text, details), resolve_after
        )


class Webhook:
    name = "alerts"

    def __init__(self, block: Alerts, pool: ClientPool, service: ServiceContext) -> None:
        egress = service.config.settings.egress_for(block)
        self._endpoint = pool.endpoint(egress, block.endpoint_env, timeout=TIMEOUT)
        self._for_slack = block.format == "slack"
        self._clock = service.clock

    def is_waiting(self, db: Database) -> bool:
        return next_notice(db) is not None

    def take(self, db: Database) -> Notice | None:
        if notice := next_notice(db):
            note_attempt(db, notice.id)
        return notice

    async def send(self, notice: Notice) -> None:
        fields = msgspec.json.decode(notice.json)
        body = slack_message(fields["text"]) if self._for_slack else notice.json.encode()
        headers = {"idempotency-key": notice.id}
        response = await self._endpoint.request("POST", body=body, headers=headers)
        if not 200 <= response.status < 300:
            raise delivery_error(response, self._clock.time(), _CURE)
        log.info(
            "Alerted: %s", fields["text"], extra={"action": "alert_sent", "kind": fields["kind"]}
        )

    def remove(self, db: Database, notice: Notice) -> None:
        note_delivery(db, notice.id)


def slack_message(text: str) -> bytes:
    """Nothing in `text` can become a mention, a link or formatting."""
    escaped = html.escape(f"Venire: {text}", quote=False)  # the three characters that Slack reads
    plain = {"type": "plain_text", "text": escaped[:3000], "emoji": False}
    return msgspec.json.encode(
        {
            "text": escaped,  # for notifications
            "mrkdwn": False,
            "unfurl_links": False,
            "unfurl_media": False,
            "blocks": [{"type": "section", "text": plain}],
        }
    )
