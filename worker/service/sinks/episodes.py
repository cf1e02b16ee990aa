"""Turns what is seen again and again, by any number of processes, into one notice an episode."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from uuid import uuid4

from venire.store import Database, Store
from venire.store.daemon.alerts import Episode, end_episode, open_episode, open_episodes
from venire.store.db.text import as_json

# An episode of something that is no longer watched, such as an earlier day's cap.
_FORGOTTEN_AFTER = 30 * 86_400


@dataclass(frozen=True, slots=True)
class Alert:
    kind: str
    evaluator: str | None
    text: str
    details: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Reading:
    """With no `alert`, all is well. Where that is not known there is no reading."""

    subject: str
    alert: Alert | None
    calm: float  # the episode ends once no process has seen its trouble for this long


async def note(store: Store, readings: Sequence[Reading]) -> None:
    if await store.read(_changes_anything, readings):
        await store.write(_record, readings)


def _changes_anything(db: Database, readings: Sequence[Reading]) -> bool:
    episodes = open_episodes(db)
    return any(_matters(it, episodes.get(it.subject), db.now) for it in readings)


def _record(db: Database, readings: Sequence[Reading]) -> None:
    episodes = open_episodes(db)
    for subject, episode in episodes.items():
        if db.now - episode.seen_at > _FORGOTTEN_AFTER:
            end_episode(db, subject)
    for reading in readings:
        if alert := reading.alert:
            alert_id = uuid4().hex
            notice = {
                "id": alert_id,
                "kind": alert.kind,
                "evaluator": alert.evaluator,
                "began_at": datetime.fromtimestamp(int(db.now), UTC),
                "text": alert.text,
                "details": alert.details,
            }
            open_episode(db, reading.subject, alert_id, as_json(notice))
        elif _matters(reading, episodes.get(reading.subject), db.now):
            end_episode(db, reading.subject)


def _matters(reading: Reading, episode: Episode | None, now: float) -> bool:
    if episode is None:
        return reading.alert is not None
    # Trouble that lasts is written down only often enough to keep its episode open.
    return now - episode.seen_at >= (
        min(reading.calm / 4, _FORGOTTEN_AFTER / 2) if reading.alert else reading.calm
    )
