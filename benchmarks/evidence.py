"""Time the commands that read a store of a million outcomes, and what the rollups cost a write.

    python3 run.py python benchmarks/evidence.py [--outcomes N] [--runs N] [--keep DIR] [--postgres]

`build(folder)` and `fill(store, plan)` make that store for other benchmarks.
"""

import argparse
import json
import random
import tempfile
import time
import timeit
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from statistics import median
from unittest.mock import patch

from harness import evaluator, print_header, print_row, seat, time_command

from venire.config import load_config
from venire.evidence.reports.calibration import review_calibration
from venire.evidence.reports.drift import scan_drift
from venire.evidence.reports.evaluators import known_evaluators
from venire.evidence.reports.figures import figures_in
from venire.evidence.reports.report import ReportQuery, report_on
from venire.judges import Ballot
from venire.outcome import Outcome
from venire.plan import Evaluator, Plan
from venire.store import Database, Store
from venire.store.db.counters import next_numbers
from venire.store.evidence.labels import Label, save_labels
from venire.store.judging.identity import Identity, hash_number
from venire.store.judging.rollups import DAY
from venire.store.judging.runs import ReadCounts, Sample, StoredRun, save_run, save_sample
from venire.store.judging.saving import save_outcomes
from venire.store.reporting.counts import stored_versions

MODELS = {"model-large": 0.9, "model-medium": 0.8, "model-small": 0.65}  # true pass rates
TAGS = [(team, plan) for team in ("billing", "search", "support") for plan in ("free", "paid")]
RUBRIC = {**seat(), "method": "pointwise-rubric", "rubric": {"id": "user-satisfaction"}}
CONFIG = {
    "evals": {
        "evaluators": [evaluator(), {**evaluator(**RUBRIC), "id": "satisfaction"}],
        "calibration": {"quality": {"enabled": True, "confidence": 0.9}},
        "drift": {"detectors": ["psi-window-v1", "robust-seasonal-v1"]},
    }
}


def scripted(plan: Plan, count: int, days: int = 90) -> Iterator[tuple[Outcome, bool]]:
    """Outcomes up to now in order of time, each with the truth. The judges err one time in ten."""
    chance, now = random.Random(0), time.time()
    for n in range(count):
        judge = plan.evaluators[n % 4 == 3 and len(plan.evaluators) > 1]
        model = chance.choice(list(MODELS))
        truth = chance.random() < MODELS[model]
        ts = datetime.fromtimestamp(now - (1 - n / count) * days * DAY, UTC)
        yield _outcome(chance, judge, model, ts, truth == (chance.random() < 0.9)), truth


def _outcome(
    chance: random.Random, judge: Evaluator, model: str, ts: datetime, passed: bool
) -> Outcome:
    lost = chance.random() < 0.02
    graded = judge.judge.scale.levels and not lost
    score = chance.choice((4, 5) if passed else (1, 2, 3)) if graded else None
    return Outcome(
        req_id=f"{chance.getrandbits(64):016x}",
        evaluator=judge.id,
        metric=judge.metric,
        eval_ver=judge.version,
        status="failed" if lost else "scored",
        cause=chance.choice(("timeout", "provider_error")) if lost else None,
        passed=None if lost else passed,
        value=None if lost else (score - 1) / 4 if score else float(passed),
        winner=None,
        reason="Scripted for a benchmark, and about as long as a judge's own reason tends to be.",
        votes=() if lost else (Ballot("gpt-6-luna", score or passed, answered_by="gpt-6-luna"),),
        basis="reported",
        cost_usd=0.0002,
        inclusion_p=0.1 if ts.hour < 18 else 0.05,
        model=model,
        ts=ts,
        content_hash=f"{chance.getrandbits(128):032x}",
        tags=chance.choice(TAGS),
        score=score,
        judge_model="gpt-6-luna",
        length=chance.randrange(100, 3000),
    )


def fill(
    store: Store, plan: Plan, count: int = 1_000_000, labels: int = 2000, runs: int = 0
) -> None:
    """Through the ordinary write path, with `labels` scripted labels spread evenly."""
    rows, every, said = scripted(plan, count), max(count // max(labels, 1), 1) | 1, []
    numbered = enumerate(rows)
    while batch := list(islice(numbered, max(count // runs, 1) if runs else 20_000)):
        with store.writing() as db:
            outcomes = [outcome for _, (outcome, _) in batch]
            save_outcomes(db, outcomes, as_a_run(db, plan, outcomes) if runs else ())
        said += [row for n, row in batch if labels and n % every == 0]
    with store.writing() as db:
        save_labels(db, [Label(o.req_id, o.metric, "scripted", passed=truth) for o, truth in said])


def as_a_run(db: Database, plan: Plan, outcomes: list[Outcome]) -> list[Identity]:
    """Records a finished run for these outcomes."""
    (number,), rate = next_numbers(db, "runs", 1), max(o.inclusion_p for o in outcomes)
    read = round(len(outcomes) / rate)
    times = {"started_at": db.now, "ended_at": db.now}
    save_run(db, StoredRun(number=number, id=f"run-{number}", counts=ReadCounts(read), **times))
    for it in plan.evaluators:
        done = sum(o.evaluator == it.id for o in outcomes)
        judge = {
            "evaluator": it.id,
            "eval_ver": it.version,
            "metric": it.metric,
            "kind": it.judge.scale.kind,
        }
        counts = {"eligible": read, "sampled": done, "done": done, "rate": rate, "covers": rate}
        save_sample(db, Sample(run=number, complete=True, settled=True, **judge, **counts))
    hashes = [hash_number(o.req_id) for o in outcomes]
    return [Identity(it, it, run=number, position=n, draw=0.0) for n, it in enumerate(hashes, 1)]


def build(folder: Path, count: int = 1_000_000, *, postgres: bool = False, runs: int = 0) -> Plan:
    """A project in `folder`. A store that is already filled is kept."""
    folder.mkdir(parents=True, exist_ok=True)
    server = {"store": {"external": "allow", "url_env": "STORE_URL"}} if postgres else {}
    (folder / "venire.yaml").write_text(json.dumps(CONFIG | server))
    plan = load_config(folder / "venire.yaml").plan
    with Store(plan.store) as store:
        with store.reading() as db:
            stored = {version.eval_ver for version in stored_versions(db)}
        if not stored:
            fill(store, plan, count, runs=runs)
        elif not stored >= {judge.version for judge in plan.evaluators}:
            raise SystemExit("That store holds other judge versions. Start from an empty one.")
    return plan


def time_commands(folder: Path) -> None:
    print_header("command", "seconds", "CPU seconds")
    reports = ("report", "report --since 24h", "report --by tag --by day")
    for command in (*reports, "drift", "calibrate"):
        time_command(folder, command, *command.split())


def time_queries(folder: Path) -> None:
    """What a page or an alert asks of the larger evaluator, in a process that is running."""
    config = load_config(folder / "venire.yaml")
    evals, judges, now = config.settings.evals, config.plan.evaluators, time.time()
    print_header("query", "ms, median of 5")
    with Store(config.plan.store) as store, store.reading() as db:
        first = known_evaluators(db, judges)[0]
        daily, hourly = ReportQuery(by=["model", "day"]), ReportQuery(now - 7 * DAY, by=["hour"])
        queries = {
            "the evaluators": lambda: known_evaluators(db, judges),
            "the last hour's rate": lambda: figures_in(db, replace(first.scope, since=now - 3600)),
            "90 days, by model and day": lambda: report_on(db, first, daily, evals.validation),
            "7 days, by hour": lambda: report_on(db, first, hourly, evals.validation),
            "drift": lambda: scan_drift(db, first.scope, evals.drift),
            "calibration": lambda: review_calibration(db, first, evals),
        }
        for name, query in queries.items():
            print_row(name, f"{1000 * median(timeit.repeat(query, number=1, repeat=5)):.0f}")


def time_writes(plan: Plan, count: int = 16_384) -> None:
    """CPU to save an outcome to SQLite, 32 to a commit, without the rollups and with them."""
    daily, spread = ([o for o, _ in scripted(plan, count, days)] for days in (1, 90))
    random.Random(0).shuffle(spread)
    print_header("outcomes", "µs without rollups", "µs with")
    for name, rows in (("of one day", daily), ("of 90 days, shuffled", spread)):
        no_rollups = patch("venire.store.judging.saving.roll_up_if_due", lambda *_: None)
        runs = [(no_rollups(_write_cost)(rows), _write_cost(rows)) for _ in range(5)]
        print_row(name, *(f"{min(costs) * 1e6 / count:.0f}" for costs in zip(*runs, strict=True)))


def _write_cost(rows: list[Outcome]) -> float:
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "venire.db")) as store:
        began = time.process_time()
        for start in range(0, len(rows), 32):
            with store.writing() as db:
                save_outcomes(db, rows[start : start + 32])
        return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outcomes", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=0, help="spread the outcomes over runs")
    parser.add_argument("--keep", type=Path, help="build the project here, or reuse it")
    parser.add_argument("--postgres", action="store_true", help="use the database in STORE_URL")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        plan = build(folder, options.outcomes, postgres=options.postgres, runs=options.runs)
        time_commands(folder)
        time_queries(folder)
        if not options.postgres:
            time_writes(plan)


if __name__ == "__main__":
    main()
