"""Each folder here has a store that a release wrote. Once released, it must never be changed."""

import gzip
import json
import os
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from threading import Event

import pytest
import yaml
from serving import in_process
from support import JUDGE, Project, rows, wait_for
from terminal import terminal

from venire.budget import to_usd
from venire.mock import MockProvider
from venire.store import Store
from venire.store.db import database, postgres, sqlite
from venire.store.judging.batches import all_batches, calls_of

HERE = Path(__file__).parent
KEPT = sorted(file.parent.name for file in HERE.glob("*/results.json.gz"))
LASTING = ("ledger", "votes", "outcomes", "bodies", "labels", "validations", "promotions", "queue")

from_before_runs = pytest.mark.parametrize("kept", ["0.1.0", "0.1.0-postgres"], indirect=True)


def unpacked(file):
    return gzip.decompress(file.read_bytes())


def settings_of(kept):
    settings = yaml.safe_load((kept / "venire.yaml").read_text())
    settings.pop("store", None)  # the project adds its own
    return settings


def connect(project):
    """Without Venire, which would migrate the store."""
    if not project.postgres:
        return closing(sqlite3.connect(project.store))
    import psycopg

    return psycopg.connect(os.environ["STORE_URL"], options="-c search_path=venire")


def lasting_rows(project):
    with connect(project) as db:
        return {name: db.execute(f"SELECT * FROM {name}").fetchall() for name in LASTING}


@pytest.fixture(params=KEPT)
def kept(request, project):
    kept = HERE / request.param
    if kept.name.endswith("postgres"):
        project.postgres = request.getfixturevalue("postgres")
        with connect(project) as db:
            db.execute(unpacked(kept / "dump.sql.gz"))
    else:
        project.store.parent.mkdir()
        project.store.write_bytes(unpacked(kept / "venire.db.gz"))
    project.configure(settings_of(kept))
    return kept


def holds(now, then, within=0.02):
    """A later version may add keys, and move a figure a little."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value, within) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(
            holds(a, b, within) for a, b in zip(now, then, strict=True)
        )
    return now == (pytest.approx(then, abs=within) if isinstance(then, float) else then)


def test_this_version_has_kept_its_stores():
    assert {version("venire"), f"{version('venire')}-postgres"} <= set(KEPT)


def assert_opens_whole(project):
    before = lasting_rows(project)
    Store(project.store).close()
    for table, now in lasting_rows(project).items():
        assert len(now) == len(before[table]) > 0


def test_no_row_is_lost(kept, project):
    assert_opens_whole(project)


@from_before_runs
def test_a_migration_shows_progress_and_a_kill_midway_loses_nothing(kept, project):
    before = lasting_rows(project)
    command = [sys.executable, HERE / "stalled_migration.py", "report"]
    with (
        terminal() as tty,
        subprocess.Popen(command, cwd=project.folder, stderr=tty.device) as process,
    ):
        try:
            wait_for((project.folder / "stalled").exists)
            shown = len(tty.written)
            wait_for(lambda: "Upgrading the store  [=" in tty.written[shown:])
        finally:
            process.kill()
    assert project.postgres or Path(f"{project.store}-wal").stat().st_size > 50_000
    began = time.monotonic()
    assert lasting_rows(project) == before
    assert_opens_whole(project)
    assert time.monotonic() - began < 30  # the server did not go on with its minute


@from_before_runs
def test_a_second_process_waits_for_the_migration(kept, project, monkeypatch, caplog):
    def slowly(script):
        is_locked.set()
        wait_for(lambda: "most likely to upgrade it" in caplog.text)
        return database.statements(script)

    is_locked = Event()
    for driver in (sqlite, postgres):
        monkeypatch.setattr(driver, "LOCK_WAIT", 0.05)
        monkeypatch.setattr(driver, "statements", slowly)
    with ThreadPoolExecutor() as threads:
        first = threads.submit(Store, project.store)
        wait_for(is_locked.is_set)
        with Store(project.store) as second, first.result(), second.reading() as db:
            assert not database.pending_migrations(db)
    assert caplog.text.count("Waiting for the store") == 1


@pytest.mark.asyncio
async def test_its_backlog_is_judged_under_its_promotion(kept, project):
    with connect(project) as db:
        waiting = db.execute("SELECT req_id, evaluator FROM queue").fetchall()
    assert ("r900", JUDGE) in waiting
    async with in_process(project, settings_of(kept)) as daemon:
        await daemon.drained()
        await daemon.post([rows(1, 901)[0] | {"model": "llama3.1:8b"}])
        await daemon.drained()
    outcomes = {(o.req_id, o.evaluator): o for o in project.outcomes()}
    assert {outcomes[key].status for key in waiting} == {"scored"}
    # The labels were on this model's answers.
    assert outcomes["r901", JUDGE].basis == "measured"
    assert outcomes["r900", JUDGE].basis == "reported"


@pytest.mark.asyncio
async def test_its_open_batch_is_collected_and_not_paid_for_twice(kept, project, tmp_path_factory):
    settings, provider = settings_of(kept), MockProvider()
    with Store(project.store) as store, store.reading() as db:
        (batch,) = (it for it in all_batches(db) if it.state == "open")
        key = calls_of(db, batch.id)[0].key.hex()
    # The provider gets its job from another store's run of the same rows, under this one's ids.
    await Project(tmp_path_factory.mktemp("other")).score(provider, rows(4, 200), settings, True)
    (job,) = (it for it in provider.batches.jobs if any(key in item.id for item in it.items))
    job.id, job.deleted = batch.remote_id, False
    for item in job.items:
        item.id = f"{batch.id}-{item.id.rpartition('-')[2]}"
    whole_bill, calls = provider.bill.usd, len(provider.calls)
    used = sum(day.used for day in project.spend())
    assert sum(day.batched for day in project.spend()) > 0

    summary = await project.score(provider, rows(4, 200), settings, batch=True)

    assert summary.evaluators[JUDGE].scored == 4
    assert len(provider.calls) - calls == calls - batch.calls < calls
    assert to_usd(sum(day.used for day in project.spend()) - used) == pytest.approx(
        float(whole_bill)
    )
    assert not any(day.batched for day in project.spend())


@pytest.mark.parametrize("name", [name for name in KEPT if "postgres" not in name])
def test_its_export_gives_the_same_figures_and_its_votes(name, project):
    kept = HERE / name
    project.configure(settings_of(kept))
    assert project.run("store", "import", kept / "export.jsonl.gz").returncode == 0
    then = json.loads(unpacked(kept / "results.json.gz"))
    assert json.loads(project.run("validate", "--json").stdout)[JUDGE]["promoted"]
    assert not score_again(project, kept)
    now = json.loads(project.run("report", "--json").stdout)
    for evaluator, figures in then["report"].items():
        assert holds(now[evaluator], {key: figures[key] for key in ("n", "pass_rate")})


def test_it_gives_the_same_results(kept, project):
    then = json.loads(unpacked(kept / "results.json.gz"))
    outcomes = [json.loads(line) for line in project.run("outcomes").stdout.splitlines()]
    assert holds(outcomes, then["outcomes"], within=0)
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


@from_before_runs
def test_its_log_counts_once_even_when_its_votes_have_expired(kept, project):
    before = figures(project)
    with Store(project.store) as store, store.writing() as db:
        failed = "SELECT content_hash FROM outcomes WHERE status = 'failed'"
        assert db.execute(f"DELETE FROM votes WHERE content_hash NOT IN ({failed})")
    for _ in range(2):
        assert not score_again(project, kept)
        assert figures(project) == before


@from_before_runs
def test_a_row_that_is_read_differently_replaces_its_outcome(kept, project):
    def labelled():
        with Store(project.store) as store, store.reading() as db:
            labels = set(db.query("SELECT metric, req_id, content_hash FROM labels"))
        return sum((o.metric, o.req_id, o.content_hash) in labels for o in project.outcomes())

    before = len(project.outcomes()), labelled()
    assert score_again(project, kept, lambda row: row | {"response": f"{row['response']}."})
    assert (len(project.outcomes()), labelled()) == before and all(before)
