"""Each evaluator's recent traffic and progress, over all processes of a fleet."""

from collections.abc import Sequence
from typing import NamedTuple

from venire.budget.ledger import DAY
from venire.budget.pacing import BURST_SECONDS, Traffic
from venire.store.db.database import Database

_PERIOD = 300
_ADD = """
    INSERT INTO traffic VALUES {values} ON CONFLICT (evaluator, period) DO UPDATE SET
        offered = traffic.offered + excluded.offered, judged = traffic.judged + excluded.judged,
        cost = traffic.cost + excluded.cost
"""
_MARK_RUNNING = """
    INSERT INTO attended VALUES {values} ON CONFLICT (evaluator) DO UPDATE SET
        metric = excluded.metric, eval_ver = excluded.eval_ver, attended_at = excluded.attended_at,
        moved_at = CASE WHEN excluded.moved_at > 0 THEN excluded.moved_at ELSE attended.moved_at END
"""
_SUMS = """
    SELECT evaluator, MIN(period), SUM(offered), SUM(judged), SUM(cost)
    FROM traffic WHERE period >= ? GROUP BY evaluator
"""


class TrafficReport(NamedTuple):
    """One process's counts for an evaluator since its last heartbeat."""

    evaluator: str
    metric: str
    eval_ver: str
    progressed: bool  # a request got its outcome, or none was waiting
    offered: int
    judged: int
    cost: int


def report_traffic(db: Database, reports: Sequence[TrafficReport]) -> None:
    period = int(db.now // _PERIOD)
    reports = sorted(reports)  # every process locks the rows in this order
    db.insert(_MARK_RUNNING, [(*s[:3], db.now, db.now if s.progressed else 0.0) for s in reports])
    db.insert(_ADD, [(s.evaluator, period, *s[4:]) for s in reports if any(s[4:])])


def traffic_of(db: Database) -> dict[str, tuple[Traffic, Traffic]]:
    """For each evaluator, the last minutes, and as much of the last day as it has run."""
    start = int((db.now - BURST_SECONDS) // _PERIOD)
    seconds = db.now - start * _PERIOD
    lately = {name: sums for name, _, *sums in db.query(_SUMS, [start])}
    return {
        name: (
            Traffic(seconds, *lately.get(name, ())),
            Traffic(max(seconds, db.now - first * _PERIOD), *sums),
        )
        for name, first, *sums in db.query(_SUMS, [int((db.now - DAY) // _PERIOD)])
    }


def seconds_without_progress(db: Database) -> dict[str, float]:
    return dict(db.query("SELECT evaluator, ? - moved_at FROM attended", [db.now]))


def abandoned_evaluators(db: Database, seconds: float) -> list[tuple[str, str, str]]:
    """The id, metric and version of each evaluator that no daemon has run for so long."""
    sql = "SELECT evaluator, metric, eval_ver FROM attended WHERE attended_at < ?"
    return db.query(sql, [db.now - seconds])


def forget_old_traffic(db: Database) -> None:
    db.defer("DELETE FROM traffic WHERE period < ?", [int((db.now - DAY) // _PERIOD)])
