"""Keeps a store of this version's format, with what it holds, in a new folder beside this file.

python3 run.py python tests/upgrades/write_store.py NAME
"""

import gzip
import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from serving import as_command
from support import Project, judge, panel, rows, settings, wait_for

from venire.mock import Answer, Failure, MockProvider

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
        with project.start("score", project.log(rows(4, 200), "b.jsonl"), "--batch", url=url) as p:
            wait_for(lambda: provider.batches.jobs)
            p.terminate()
        return {
            "outcomes": [json.loads(line) for line in run("outcomes").splitlines()],
            "report": json.loads(run("report", "--json")),
            "validate": json.loads(run("validate", "--dry-run", "--json")),
            "batches": json.loads(run("batches", "--json")),
        }


def main(name):
    kept = Path(__file__).with_name(name)
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        results = fill(project)
        with closing(sqlite3.connect(project.store)) as db:
            db.execute("VACUUM")
        kept.mkdir()
        (kept / "venire.db.gz").write_bytes(gzip.compress(project.store.read_bytes()))
        (kept / "results.json.gz").write_bytes(gzip.compress(json.dumps(results).encode()))
        for file in ("venire.yaml", "log.jsonl"):
            shutil.copy(project.folder / file, kept)


if __name__ == "__main__":
    main(sys.argv[1])
