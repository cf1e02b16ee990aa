"""Alert episodes, and the outbox of their notices for the webhook."""

from typing import NamedTuple

from venire.store.db.database import Database
from venire.store.judging.outcomes import IS_ANNOUNCED, IS_KEPT

_NEWEST = 5000


class Notice(NamedTuple):
    id: str
    json: str


def open_episodes(db: Database) -> dict[str, float]:
    """By subject, when some process last found its condition."""
    return dict(db.query("SELECT subject, seen_at FROM alerts WHERE subject IS NOT NULL"))


def begin_episode(db: Database, subject: str, alert_id: str, notice: str) -> None:
    """Begin an episode, or extend this subject's open one."""
    db.execute(
        "INSERT INTO alerts VALUES (?, ?, ?, ?, 0, ?)"
        " ON CONFLICT (subject) DO UPDATE SET seen_at = excluded.seen_at",
        [alert_id, subject, db.now, db.now, notice],
    )


def end_episode(db: Database, subject: str) -> None:
    db.execute("UPDATE alerts SET subject = NULL WHERE subject = ?", [subject])
    _delete_finished(db)


def next_notice(db: Database) -> Notice | None:
    """The one tried longest ago, so that a notice which is always refused holds up no other."""
    rows = db.query(
        "SELECT id, notice FROM alerts WHERE notice IS NOT NULL ORDER BY tried_at, began_at LIMIT 1"
    )
    return Notice(*rows[0]) if rows else None


def note_attempt(db: Database, alert_id: str) -> None:
    db.execute("UPDATE alerts SET tried_at = ? WHERE id = ?", [db.now, alert_id])


def note_delivery(db: Database, alert_id: str) -> None:
    db.execute("UPDATE alerts SET notice = NULL WHERE id = ?", [alert_id])
    _delete_finished(db)


def has_verdict_since(db: Database, evaluator: str, since: float) -> bool:
    """Looks only among the newest outcomes, as it is asked again and again."""
    sql = f"""
        SELECT 1 FROM (
            SELECT source, evaluator, judged_at, status, announced FROM outcomes
            ORDER BY seq DESC LIMIT {_NEWEST}
        ) AS newest
        WHERE source = 'venire' AND evaluator = ? AND judged_at > ? AND {IS_KEPT}
            AND {IS_ANNOUNCED} LIMIT 1
    """
    return bool(db.query(sql, [evaluator, since]))


def _delete_finished(db: Database) -> None:
    db.execute("DELETE FROM alerts WHERE subject IS NULL AND notice IS NULL")
