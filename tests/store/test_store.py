import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from venire.core import SetupError
from venire.store import Store
from venire.store.db import database
from venire.store.db.counters import next_numbers


def test_a_new_store_is_private_and_out_of_git(tmp_path):
    path = tmp_path / ".venire" / "venire.db"
    Store(path).close()
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert (path.parent / ".gitignore").read_text() == "*\n"


def test_many_can_make_one_store_at_once(tmp_path):
    def take_a_number(_):
        with Store(tmp_path / "new" / "store.db") as store, store.writing() as db:
            return next_numbers(db, "test", 1)[0]

    with ThreadPoolExecutor(8) as threads:
        assert sorted(threads.map(take_a_number, range(8))) == list(range(1, 9))


def test_a_store_from_a_newer_version_is_refused_untouched(tmp_path):
    path = tmp_path / "store.db"
    with Store(path) as store, store.writing() as db:
        db.execute("INSERT INTO migrations VALUES ('9999_future')")
    before = path.read_bytes()
    with pytest.raises(SetupError, match="Upgrade Venire"):
        Store(path)
    assert path.read_bytes() == before


def test_a_migration_that_fails_leaves_nothing_half_done(tmp_path, monkeypatch):
    path = tmp_path / "store.db"
    monkeypatch.setattr(database, "MIGRATIONS", tmp_path)
    (tmp_path / "0001_a.sql").write_text("CREATE TABLE a (x TEXT);\n")
    Store(path).close()
    (tmp_path / "0002_b.sql").write_text("CREATE TABLE b (x TEXT);\nNONSENSE;\n")
    with pytest.raises(sqlite3.OperationalError):
        Store(path)
    (tmp_path / "0002_b.sql").write_text("CREATE TABLE b (x TEXT);\n")
    with Store(path) as store, store.reading() as db:
        assert db.query("SELECT name FROM migrations") == [("0001_a",), ("0002_b",)]


def test_a_file_that_is_no_store_is_refused_untouched_and_closed(tmp_path, monkeypatch):
    log, foreign = tmp_path / "log.jsonl", tmp_path / "app.db"
    log.write_text('{"prompt": "Hi"}\n' * 100)
    with closing(sqlite3.connect(foreign)) as connection:
        connection.execute("CREATE TABLE migrations (name)")
    connect, opened = sqlite3.connect, []
    monkeypatch.setattr(
        sqlite3, "connect", lambda *a, **k: opened.append(connect(*a, **k)) or opened[-1]
    )
    for path in (log, foreign):
        before = path.read_bytes()
        with pytest.raises(SetupError, match="--store"):
            Store(path)
        assert path.read_bytes() == before
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            opened.pop().cursor()


def test_reading_makes_no_store(tmp_path):
    with pytest.raises(SetupError, match="no store"):
        Store(tmp_path / "typo.db", create=False)
    assert list(tmp_path.iterdir()) == []
