"""A store in a folder that this user cannot write."""

import ctypes
import gzip
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from outcome_rows import verdicts
from reporting import configure, keep
from support import JUDGE, rows

from venire.core import Clock
from venire.store import Store
from venire.store.db.database import StoreError
from venire.store.db.sqlite import _Snapshot
from venire.store.judging.saving import save_outcomes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's file modes")

PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1


def obey_file_modes():
    """Root ignores them, unless it gives that right up."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0) == 0


def run_read_only(project, *arguments):
    folder = project.store.parent
    files = sorted(folder.iterdir())
    for file in files:
        file.chmod(0o400)
    folder.chmod(0o500)
    try:
        return project.run(*arguments, preexec_fn=obey_file_modes)
    finally:
        folder.chmod(0o700)
        assert sorted(folder.iterdir()) == files


def test_it_can_be_reported_on_and_exported_but_not_judged_into(project):
    keep(project, verdicts(3, 1, **configure(project)))
    ran = run_read_only(project, "report", "--json")
    assert json.loads(ran.stdout)[JUDGE]["pass_rate"] == 0.75
    assert len(run_read_only(project, "outcomes").stdout.splitlines()) == 4
    assert run_read_only(project, "store", "export").stdout.count('"kind":"outcome"') == 4
    ran = run_read_only(project, "score", project.log(rows(1)))
    assert (ran.returncode, f"{project.store.name}: " in ran.stderr) == (2, True), ran.stderr
    assert "writable" in ran.stderr


@pytest.mark.parametrize("writer", ["running", "killed, and its index not copied"])
def test_what_is_still_in_the_write_ahead_log_is_read(project, tmp_path_factory, writer):
    ours = configure(project)
    keep(project, verdicts(3, 1, **ours))
    with Store(project.store) as store:
        with store.writing() as db:
            save_outcomes(db, verdicts(0, 2, **ours))
        if writer != "running":
            copy = tmp_path_factory.mktemp("copy") / "project"
            project.folder = shutil.copytree(
                project.folder, copy, ignore=shutil.ignore_patterns("*-shm")
            )
        ran = run_read_only(project, "report", "--json")
    assert json.loads(ran.stdout)[JUDGE]["pass_rate"] == 0.5


def test_a_store_of_an_earlier_release_is_read_and_left_as_it_is(project):
    kept = Path(__file__).parents[1] / "upgrades" / "0.1.0"
    before = gzip.decompress((kept / "venire.db.gz").read_bytes())
    project.store.parent.mkdir()
    project.store.write_bytes(before)
    ran = run_read_only(project, "report", "--json", "--store", project.store)
    assert project.store.read_bytes() == before
    project.store.chmod(0o600)
    assert json.loads(ran.stdout)
    assert ran.stdout == project.run("report", "--json", "--store", project.store).stdout


def test_a_copy_that_has_gone_stale_says_so(project):
    ours = configure(project)
    keep(project, verdicts(3, 1, **ours))
    copy = _Snapshot(project.store, Clock())
    keep(project, verdicts(3000, 1, **ours))
    with pytest.raises(StoreError, match="has written to it"), copy.transaction(write=False):
        pass
    copy.close()
