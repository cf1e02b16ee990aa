"""Brings a store up to date. Each file in migrations/ runs once, in the order of the names."""

from pathlib import Path

from venire.store.db.database import Database, StoreError

MIGRATIONS = Path(__file__).with_name("migrations")


def migrate(db: Database) -> None:
    with db.transaction(write=False):
        if not _pending(db):
            return
    with db.transaction(write=True):
        db.run_script("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY);")
        for script in _pending(db):  # another process may have got here first
            db.run_script(script.read_text("utf-8"))
            db.execute("INSERT INTO migrations VALUES (?)", [script.stem])


def _pending(db: Database) -> list[Path]:
    scripts = sorted(MIGRATIONS.glob("*.sql"))
    if not db.has_table("migrations"):
        return scripts
    applied = {name for (name,) in db.query("SELECT name FROM migrations")}
    if applied - {script.stem for script in scripts}:
        raise StoreError("A newer version of Venire wrote this store. Upgrade Venire to open it.")
    return [script for script in scripts if script.stem not in applied]
