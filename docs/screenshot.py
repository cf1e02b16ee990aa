"""Draws dashboard.png from scripted traffic, verdicts and labels. It needs Chromium on PATH.

python3 run.py python docs/screenshot.py
"""

import json
import math
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

from venire import demo
from venire.budget import to_nanos
from venire.budget.ledger import DAY, Entry, day_of
from venire.config import load_config
from venire.evidence.judge_version import judges_of
from venire.evidence.validation.assessment import validate
from venire.judges import Ballot, Record
from venire.outcome import Outcome
from venire.plan import Evaluator
from venire.store import Store
from venire.store.evidence.labels import Label, save_labels
from venire.store.judging.capture import save_bodies
from venire.store.judging.ledger import StoredLedger
from venire.store.judging.saving import save_outcomes

SEATS = [{"model": m} for m in ("claude-haiku-4-5", "gpt-6-luna", "gemini-3.5-flash-lite")]
SEATS = [seat | {"api_key_env": "DEMO_KEY"} for seat in SEATS]
PANEL = {"external": "allow", "method": "panel", "panel": {"members": SEATS}}
JUDGE = {"id": "task-completion", "use": "judge-task-completion", "judge": PANEL}
CONFIG = {
    "dashboard": {"capture": {"request": True, "response": True}},
    "evals": {
        "evaluators": [JUDGE | {"sample_rate": 0.05, "max_usd_per_day": 2}],
        "calibration": {"quality": {"enabled": True, "confidence": 0.9}},
        "drift": {"detectors": ["psi-window-v1"]},
    },
}
MODELS = {"scripted-large": 0.93, "scripted-medium": 0.86, "scripted-small": 0.74}
DAYS, ROWS, LABELS, COST = 30, 24_000, 600, 0.0009
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


def scripted(judge: Evaluator) -> Iterator[tuple[Record, Outcome, bool]]:
    rng = random.Random(1)
    rows = [json.loads(line) for line in demo.TRAFFIC.read_text("utf-8").splitlines()]
    texts = {good: [r for r in rows if good != ("scripted_failure" in r)] for good in (True, False)}
    for n in range(ROWS):
        day, model = DAYS * n / ROWS, rng.choice(list(MODELS))
        truth = rng.random() < MODELS[model] - 0.13 * math.exp(-(((day - 17) / 1.8) ** 2))
        row = rng.choice(texts[truth])
        record = Record(f"req-{n:05}", row["prompt"], row["response"])
        said = [truth != (rng.random() < (0.15 if truth else 0.06)) for _ in SEATS]
        why = {True: "It does what was asked.", False: row.get("scripted_failure", "Too terse.")}
        votes = tuple(
            Ballot(seat["model"], vote, reason=why[vote], cost_usd=COST / 3)
            for seat, vote in zip(SEATS, said, strict=True)
        )
        passed = sum(said) > 1
        verdict = ("scored", None, passed, float(passed), None, why[passed], votes)
        if rng.random() < 0.002:
            verdict = ("failed", rng.choice(("timeout", "seat_failed")), *[None] * 4, ())
        when = datetime.fromtimestamp(time.time() - (DAYS - day) * DAY, UTC)
        outcome = Outcome(
            *(record.id, judge.id, judge.metric, judge.version, *verdict, "reported", COST),
            *(judge.sample_rate, model, when, record.content_hash()),
            margin=abs(2 * sum(said) - 3) / 3,
            length=rng.randrange(20, 900),
        )
        yield record, outcome, truth


def stage(folder: Path) -> None:
    (folder / "venire.yaml").write_text(json.dumps(CONFIG))
    config = load_config(folder / "venire.yaml")
    judge = config.plan.evaluators[0]
    rows = list(scripted(judge))
    with Store(config.plan.store) as store:
        with store.writing() as db:
            save_outcomes(db, [outcome for _, outcome, _ in rows])
            save_bodies(db, [(it, it.content_hash()) for it, _, _ in rows], config.plan.capture)
            labelled = rows[:: ROWS // LABELS]
            save_labels(db, [Label(it.id, judge.metric, passed=said) for it, _, said in labelled])
            spent = to_nanos(COST * ROWS / DAYS)
            StoredLedger(db, "scripted", 0).put(Entry(judge.id, day_of(db.now), spent))
        validate(store, judges_of(config.plan)[0], config.settings.evals.validation)


@contextmanager
def viewed(folder: Path) -> Iterator[Page]:
    command = [sys.executable, "-m", "venire", "view", "--json"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as view:
        try:
            started = json.loads(view.stdout.readline())
            with sync_playwright() as playwright:
                path = shutil.which("chromium")
                browser = playwright.chromium.launch(executable_path=path, args=QUIET)
                page = browser.new_page(base_url=started["url"])
                page.goto(started["sign_in"], wait_until="commit")
                page.wait_for_url("/")
                yield page
        finally:
            view.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        stage(Path(scratch))
        with viewed(Path(scratch)) as page:
            page.set_viewport_size({"width": 1200, "height": 710})
            page.screenshot(path=Path(__file__).with_name("dashboard.png"))
