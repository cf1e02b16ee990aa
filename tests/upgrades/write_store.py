"""Keeps a store of this version on each database, with what it holds, in folders beside this file.

    python3 run.py python tests/upgrades/write_store.py POSTGRES_URL

It replaces the version's earlier ones, so run it last before a release. It needs `pg_dump`.
"""

import gzip
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from uuid import uuid4

import psycopg

sys.path.insert(0, "tests/helpers")  # of the checkout that runs it, which may be a release's

from serving import as_command
from support import Project, judge, panel, rows, settings, wait_for

from venire.mock import Answer, Failure, MockProvider
from venire.plan import Postgres
from venire.transports import Egress

CONFIG = settings(
    {"id": "code-output-nonempty", "sample_rate": 1},
    panel(),
    judge(id="brief", rate=0.5, criteria="Is it brief?"),
    outcomes={"api_enabled": True},
    calibration={"quality": {"enabled": True, "confidence": 0.9}},
) | {"dashboard": {"capture": {"request": True, "response": True, "ttl": "0s"}}}
LOG = [
    row
    | {"response": f"{'Good' if n % 2 else 'Bad'}: 東京 {n}", "model": "llama3.1:8b"}
    | {"ts": f"2026-12-{1 + n % 3:02}T10:00:00Z", "tags": ["scripted"], "case": f"c{n // 2}"}
    for n, row in enumerate(rows(80))
]
SCRIPTED_LABELS = [{"id": row["id"], "label": "Good" in row["response"]} for row in LOG]
OUTSIDE = {"req_id": "r1", "metric": "tone", "evaluator": "other", "eval_ver": "1", "value": 0.5}


def fill(project):
    def run(*arguments):
        done = project.run(*arguments, url=url)
        assert done.returncode == 0, done.stderr
        return done.stdout

    provider = MockProvider(lambda request: "Good" in request.text)
    provider.script(Answer(text="Unsure."), containing="<7>", model="gpt-6-luna")
    project.configure(CONFIG)
    with provider.serve() as url:
        run("score", project.log(LOG), "--max-unscored", 1)
        run("label", project.log(SCRIPTED_LABELS, "labels.jsonl"), "--metric", panel()["id"])
        run("validate")
        run("calibrate")
        provider.script(Failure(503), containing="<900>")
        with as_command(project, url=url) as daemon:
            outside = {"outcomes": [OUTSIDE | {"source": "llm_judge"}]}
            assert daemon.client.post("/tt/api/v1/outcomes", json=outside).json()["accepted"]
            daemon.client.post("/v1/requests", json={"requests": rows(1, 900)})
            assert daemon.stop() == 0
        provider.batches.seconds = 10**6
        project.configure(CONFIG | settings(judge()))  # one seat, so that it is one batch
        with project.start("score", project.log(rows(4, 200), "b.jsonl"), "--batch", url=url) as p:
            wait_for(lambda: provider.batches.jobs)
            p.terminate()
        project.configure(CONFIG)
        return {
            "outcomes": [json.loads(line) for line in run("outcomes").splitlines()],
            "report": json.loads(run("report", "--json")),
            "validate": json.loads(run("validate", "--dry-run", "--json")),
            "batches": json.loads(run("batches", "--json")),
        }


def keep(project, kept):
    """Fills the project's store, and keeps all but the store itself."""
    results = fill(project)
    assert [batch["state"] for batch in results["batches"]] == ["open"]
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir()
    (kept / "results.json.gz").write_bytes(gzip.compress(json.dumps(results).encode()))
    for file in ("venire.yaml", "log.jsonl"):
        shutil.copy(project.folder / file, kept)
    assert project.run("store", "export", kept / "export.jsonl.gz").returncode == 0
    (kept / "export.jsonl.gz").chmod(0o644)


def keep_sqlite(folder, kept):
    project = Project(folder)
    keep(project, kept)
    with closing(sqlite3.connect(project.store)) as db:
        db.execute("VACUUM")
    (kept / "venire.db.gz").write_bytes(gzip.compress(project.store.read_bytes()))


def keep_postgres(folder, kept, server_url):
    name = f"venire_kept_{uuid4().hex}"
    os.environ["STORE_URL"] = url = psycopg.conninfo.make_conninfo(server_url, dbname=name)
    with psycopg.connect(server_url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'")
        try:
            keep(Project(folder, Postgres(Egress("allow"), "STORE_URL")), kept)
            dump = subprocess.check_output(["pg_dump", "--no-owner", "--rows-per-insert=500", url])
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")
    (kept / "export.jsonl.gz").unlink()  # it is the same on both
    sql = re.sub(rb"(?m)^\\(un)?restrict .*", b"", dump)  # commands for psql
    (kept / "dump.sql.gz").write_bytes(gzip.compress(sql))


def main(server_url):
    kept = Path(__file__).resolve().with_name(version("venire"))
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        keep_sqlite(Path(first), kept)
        keep_postgres(Path(second), Path(f"{kept}-postgres"), server_url)


if __name__ == "__main__":
    main(sys.argv[1])
