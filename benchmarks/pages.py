"""Time every page of the dashboard, under each filter, on a store of a million outcomes.

    python3 run.py python benchmarks/pages.py [--outcomes N] [--keep FOLDER] [--postgres]

With --postgres, the store is the database whose URL is in STORE_URL. An empty one is filled.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from html import unescape
from itertools import islice
from pathlib import Path
from statistics import median

import httpx
from evidence import as_a_run, build, scripted
from harness import VENIRE, print_header, print_row, records
from msgspec.structs import replace

from venire.judges import Record
from venire.plan import Capture, Plan
from venire.store import Store
from venire.store.judging.capture import save_bodies
from venire.store.judging.runs import list_runs
from venire.store.judging.saving import save_outcomes

JUDGE = "judge-task-completion"
REPEATS = 7
CAPTURED = 100_000
RUNS, RUN_ROWS = 20, 5000


def prepare(folder: Path, count: int, postgres: bool) -> str:
    """The latest outcomes get their text, as `capture.ttl` would leave it. Returns an id."""
    plan = build(folder, count, postgres=postgres)
    with Store(plan.store) as store:
        add_runs(store, plan)
        with store.reading() as db:
            has_text = db.query("SELECT 1 FROM bodies LIMIT 1")
            sql = "SELECT req_id, content_hash FROM outcomes ORDER BY seq DESC LIMIT ?"
            keys = db.query(sql, [1 if has_text else CAPTURED])
        texts = records(len(keys))
        for start in range(0, 0 if has_text else len(keys), 2000):
            part = zip(keys[start : start + 2000], texts, strict=False)
            bodies = [(Record(id, it["prompt"], it["response"]), hash) for (id, hash), it in part]
            with store.writing() as db:
                save_bodies(db, bodies, Capture(True, True))
    return keys[0][0]


def add_runs(store: Store, plan: Plan) -> None:
    """One suite, again and again. Each run has other verdicts on the same ids."""
    with store.reading() as db:
        if list_runs(db):
            return
    outcomes = (it for it, _ in scripted(plan, RUNS * RUN_ROWS, days=RUNS))
    for _ in range(RUNS):
        suite = [replace(it, req_id=f"case-{n}") for n, it in enumerate(islice(outcomes, RUN_ROWS))]
        with store.writing() as db:
            save_outcomes(db, suite, as_a_run(db, plan, suite))


@contextmanager
def signed_in(folder: Path) -> Iterator[httpx.Client]:
    command, env = [*VENIRE, "view", "--json"], {**os.environ, "VENIRE_ADMIN_TOKEN": "benchmark"}
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            headers = {"Origin": url}
            with httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
                client.post("/sign-in", data={"token": "benchmark"})
                yield client
        finally:
            process.terminate()


def paths(client: httpx.Client, req_id: str) -> Iterator[str]:
    first, last = (datetime.now(UTC).date() - timedelta(days) for days in (80, 70))
    yield from ("/", "/?span=24h", "/?span=7d", "/?span=30d", "/outcomes")
    filters = [
        *("result=fail", "result=failed", "result=refused", "cause=timeout", "model=model-small"),
        *(
            "tag=paid",
            "tag=absent",
            "tool=absent",
            f"since={first}&until={last}",
            "evaluator=satisfaction",
        ),
        f"evaluator=satisfaction&cause=timeout&model=model-small&tag=search&since={first}",
    ]
    yield from (f"/outcomes?{each}" for each in filters)
    older = re.search(r'rel="next" href="\.([^"]+)"', client.get("/outcomes?cause=timeout").text)
    yield unescape(older[1])
    yield from (f"/request?id={req_id}", "/judge", "/judge?evaluator=satisfaction", "/label")
    yield from ("/labels", "/label-rows?second=1&person=Second")
    yield from ("/runs", "/run?id=run-2", "/compare?a=run-1&b=run-2", "/versions")
    yield from ("/failures?run=run-2", f"/failures?since={first}&until={last}", "/failures")
    yield from ("/label-progress", "/label-rows", "/label-rows?strategy=hard_cases")
    yield "/label-rows?evaluator=satisfaction&model=model-small"
    yield "/label-rows?evaluator=satisfaction&model=model-small&strategy=hard_cases"


def milliseconds(client: httpx.Client, path: str) -> list[float]:
    """Of each answer, until one has the figures."""
    began = time.perf_counter()
    wish = {"evaluator": JUDGE, "holder": "1", **httpx.URL(path).params}
    reply = client.post(path, json=wish) if path.startswith("/label-") else client.get(path)
    reply.raise_for_status()
    taken = 1000 * (time.perf_counter() - began)
    return [taken, *(milliseconds(client, path) if reply.status_code == 202 else ())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outcomes", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="build the project here, or reuse it")
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        req_id = prepare(folder, options.outcomes, options.postgres)
        print_header("page", "first, ms", "to its figures, ms", "median, ms", "least, ms")
        with signed_in(folder) as client:
            for path in paths(client, req_id):
                visits = [milliseconds(client, path) for _ in range(REPEATS)]
                times = [answers[0] for answers in visits]
                figures = times[0], sum(visits[0]), median(times), min(times)
                print_row(path, *(f"{it:.0f}" for it in figures))


if __name__ == "__main__":
    main()
