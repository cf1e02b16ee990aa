import sqlite3

import pytest

from venire.core import SetupError
from venire.sources.scratch import scratch_database
from venire.store import Store


def test_an_old_sqlite_is_named_before_any_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    message = r"SQLite 3\.34\.1, and Venire needs 3\.35"
    with pytest.raises(SetupError, match=message), Store(tmp_path / "venire.db"):
        pass
    with pytest.raises(SetupError, match=message):
        scratch_database("")
    assert not list(tmp_path.iterdir())
