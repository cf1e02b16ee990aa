"""Each folder here has a store that a release wrote, and must never be changed."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from venire.mock import MockProvider
from venire.store import Store
from venire.store.db import database

KEPT = sorted(file.parent for file in Path(__file__).parent.glob("*/venire.db.gz"))
LASTING = ("ledger", "votes", "outcomes", "bodies", "labels", "validations", "promotions", "queue")


def unpack(kept, path):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.decompress((kept / "venire.db.gz").read_bytes()))
    return path


def tables_of(path):
    with closing(sqlite3.connect(path)) as db:
        names = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        return {name: db.execute(f"SELECT * FROM {name}").fetchall() for (name,) in names}


def copy_to_postgres(tables, location, folder):
    """As that release would have left it: with its migrations alone."""
    folder.mkdir()
    for (name,) in tables.pop("migrations"):
        shutil.copy(database.MIGRATIONS / f"{name}.sql", folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(database, "MIGRATIONS", folder)
        with Store(location) as store, store.writing() as db:
            for name, rows in tables.items():
                db.execute(f"DELETE FROM {name}")
                db.insert(f"INSERT INTO {name} VALUES {{values}}", rows)


@pytest.fixture(params=KEPT, ids=lambda folder: folder.name)
def kept(request, project, location):
    kept = request.param
    project.configure(yaml.safe_load((kept / "venire.yaml").read_text()))
    if project.postgres:
        tables = tables_of(unpack(kept, project.folder / "kept.db"))
        copy_to_postgres(tables, location, project.folder / "migrations")
    else:
        unpack(kept, location)
    return kept


def holds(now, then):
    """A later version may add keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then, abs=0.02) if isinstance(then, float) else then)


def test_a_store_is_kept():
    assert KEPT


def test_no_row_is_lost(kept, project, location):
    before = tables_of(unpack(kept, project.folder / "before.db"))
    with Store(location) as store, store.reading() as db:
        for table in LASTING:
            assert db.query(f"SELECT COUNT(*) FROM {table}") == [(len(before[table]),)]
            assert before[table]


def test_it_gives_the_same_results(kept, project):
    then = json.loads(gzip.decompress((kept / "results.json.gz").read_bytes()))
    outcomes = [json.loads(line) for line in project.run("outcomes").stdout.splitlines()]
    assert holds(outcomes, then["outcomes"])
    for command, keys in (
        (["report"], ("n", "pass_rate", "interval", "basis", "corrected")),
        (["validate", "--dry-run"], ("n", "kappa", "promoted")),
    ):
        now = json.loads(project.run(*command, "--json").stdout)
        for name, figures in then[command[0]].items():
            assert holds(now[name], {key: figures[key] for key in keys})
    assert all(batch["id"] in project.run("batches").stdout for batch in then["batches"])


def test_its_log_is_not_paid_for_again(kept, project):
    """A change to a prompt, a hash or a key would bill every user afresh."""
    provider = MockProvider()
    with provider.serve() as url:
        run = project.run("score", kept / "log.jsonl", "--max-unscored", 1, url=url)
    assert (run.returncode, provider.calls) == (0, [])


def score_again(project, kept, change=lambda row: row):
    rows = [change(json.loads(line)) for line in (kept / "log.jsonl").read_text().splitlines()]
    provider = MockProvider()
    with provider.serve() as url:
        run = project.run("score", project.log(rows), "--max-unscored", 1, url=url)
    assert run.returncode == 0, run.stderr
    return provider.calls


def figures(project):
    report = json.loads(project.run("report", "--json").stdout)
    keys = ("outcomes", "n", "pass_rate", "basis", "corrected")
    return {name: [it[key] for key in keys] for name, it in report.items()}


def test_its_log_counts_once_even_when_its_votes_have_expired(kept, project, location):
    before = figures(project)
    with Store(location) as store, store.writing() as db:
        failed = "SELECT content_hash FROM outcomes WHERE status = 'failed'"
        assert db.execute(f"DELETE FROM votes WHERE content_hash NOT IN ({failed})")
    for _ in range(2):
        assert not score_again(project, kept)
        assert figures(project) == before


def test_a_row_that_is_read_differently_replaces_its_outcome(kept, project, location):
    def labelled():
        with Store(location) as store, store.reading() as db:
            labels = set(db.query("SELECT metric, req_id, content_hash FROM labels"))
        return sum((o.metric, o.req_id, o.content_hash) in labels for o in project.outcomes())

    before = len(project.outcomes()), labelled()
    assert score_again(project, kept, lambda row: row | {"response": f"{row['response']}."})
    assert (len(project.outcomes()), labelled()) == before and all(before)
