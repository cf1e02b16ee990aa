"""All the outcomes under one id, with the request and the run that each belongs to."""

from typing import NamedTuple

from venire.outcome import Outcome
from venire.store.db.database import Database
from venire.store.db.text import as_key
from venire.store.judging.outcomes import COLUMNS, outcome_from
from venire.store.judging.rollups import STANDS

_RUN = "(SELECT {} FROM runs WHERE number = outcomes.run)"
_SHOWN = f"(run = 0 OR {_RUN.format('removed')} = 0)"


class LoggedOutcome(NamedTuple):
    seq: int
    request: int | None
    stands: bool  # pooled figures count it
    session_id: str | None
    run_id: str | None  # None in the stream
    run_name: str | None
    outcome: Outcome


def outcomes_under(db: Database, req_id: str) -> list[LoggedOutcome]:
    """Oldest first. Those of trials and of replaced runs too, but none of a removed run."""
    rows = db.query(
        f"SELECT seq, request, {STANDS}, session_id, {_RUN.format('id')}, {_RUN.format('name')},"
        f" {COLUMNS} FROM outcomes WHERE req_id = ? AND {_SHOWN} ORDER BY seq",
        [as_key(req_id)],
    )
    return [LoggedOutcome._make((*row[:6], outcome_from(row[6:], db.text_since))) for row in rows]


def has_outcomes(db: Database, req_id: str) -> bool:
    sql = f"SELECT 1 FROM outcomes WHERE req_id = ? AND {_SHOWN} LIMIT 1"
    return bool(db.query(sql, [as_key(req_id)]))
