"""Lets one process of a fleet at a time send to a destination, and shares the back-off."""

from venire.store.db.database import Database


def take_turn(db: Database, destination: str, owner: str, lease: float) -> bool:
    """Also renews a turn. One that its holder does not end lapses after `lease`."""
    return bool(
        db.execute(
            "INSERT INTO turns VALUES (?, ?, ?, 0) ON CONFLICT (destination) DO UPDATE"
            " SET owner = excluded.owner, expires = excluded.expires"
            " WHERE turns.owner = excluded.owner OR turns.expires <= ?",
            [destination, owner, db.now + lease, db.now],
        )
    )


def is_free(db: Database, destination: str) -> bool:
    sql = "SELECT 1 FROM turns WHERE destination = ? AND expires > ?"
    return not db.query(sql, [destination, db.now])


def failures_in_a_row(db: Database, destination: str) -> int:
    rows = db.query("SELECT failures FROM turns WHERE destination = ?", [destination])
    return rows[0][0] if rows else 0


def end_turn(db: Database, destination: str, owner: str, rest: float, failures: int) -> None:
    """Nobody gets the next turn for `rest` seconds."""
    db.execute(
        "UPDATE turns SET owner = NULL, expires = ?, failures = ?"
        " WHERE destination = ? AND owner = ?",
        [db.now + rest, failures, destination, owner],
    )
