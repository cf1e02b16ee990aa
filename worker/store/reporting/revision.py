"""Tells whether figures that were worked out earlier still hold."""

from venire.store.db.database import Database, Row

PURGES = "purges"  # a counter


def results_revision(db: Database) -> list[Row]:
    """It changes with any label, validation, purge or run, but not with the daemon's traffic."""
    counters = "SELECT name, value FROM counters WHERE name = ? OR name LIKE ? ORDER BY name"
    return [
        *db.query(counters, [PURGES, "labels:%"]),
        *db.query("SELECT COUNT(*) FROM validations"),
        *db.query("SELECT MAX(number), COUNT(ended_at), SUM(removed) FROM runs"),
        *db.query("SELECT SUM(done), SUM(pooled) FROM samples"),
    ]
