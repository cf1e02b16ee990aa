"""The `venire` command, whose migration hangs in a statement once the old outcomes are gone."""

import os
from pathlib import Path

from venire.cli import main, progress_line
from venire.store.db import database, postgres, sqlite

ENDLESS = "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT COUNT(*) FROM n"


def stalling(script):
    is_postgres = "STORE_URL" in os.environ
    if not is_postgres:
        yield "PRAGMA cache_size = 1"  # so that changes reach the disk, as a large store's do
    for statement in database.statements(script):
        yield statement
        if "DROP TABLE outcomes_before_runs" in statement:
            Path("stalled").touch()
            yield "SELECT pg_sleep(60)" if is_postgres else ENDLESS


sqlite.statements = postgres.statements = stalling
progress_line.QUIET_SECONDS = 0
main()
