"""Time labelling and validation on a store of a million outcomes.

python3 run.py python benchmarks/validation.py [--outcomes N] [--keep FOLDER] [--labels N]
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

from evidence import build
from harness import VENIRE, measure, print_header, print_row, time_command, write_jsonl

from venire.config.schema.settings import Validation
from venire.evidence.judge_version import JudgeVersion, judges_of
from venire.evidence.labels.annotation_queue import claim
from venire.evidence.validation.assessment import assess
from venire.store import Store


def show(store: Store, judge: JudgeVersion) -> None:
    with store.reading() as db:
        assess(db, judge, Validation())


def time_calls(store: Store, judge: JudgeVersion) -> None:
    """As a running daemon makes them, with its imports done."""
    take = partial(claim, store, judge, 200, seconds=0, with_text=False)
    calls = {"assess": partial(show, store, judge)}
    calls |= {f"claim 200, {it}": partial(take, it) for it in ("hard_cases", "starved_segments")}
    calls["claim from a segment with no rows"] = partial(take, "uniform", "absent")
    for name, call in calls.items():
        call()
        wall, cpu = time.perf_counter(), time.process_time()
        call()
        print_row(name, f"{time.perf_counter() - wall:.2f}", f"{time.process_time() - cpu:.2f}")


def time_more_labels(folder: Path, store: Store, judge: JudgeVersion, count: int) -> None:
    with store.reading() as db:
        sql = "SELECT req_id, passed FROM outcomes WHERE evaluator = ? AND seq % 13 = 0 LIMIT ?"
        rows = [(id, passed or 0) for id, passed in db.query(sql, [judge.evaluator, count])]
    path = folder / "labels.jsonl"
    load = ("label", path, "--metric", judge.metric, "--annotator", "more")
    write_jsonl(path, ({"id": id, "label": passed} for id, passed in rows))
    time_command(folder, f"label, {len(rows):,} more", *load)
    time_command(folder, "validate with those", "validate")
    write_jsonl(path, ({"id": id, "label": "undo"} for id, _ in rows))
    measure([*VENIRE, *load], folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outcomes", type=int, default=1_000_000)
    parser.add_argument("--labels", type=int, default=10_000, help="on top of the first 2,000")
    parser.add_argument("--keep", type=Path, help="build the project here, or reuse it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).absolute()
        plan = build(folder, options.outcomes)
        judge = judges_of(plan)[0]
        print_header("", "seconds", "CPU seconds")
        time_command(folder, "validate", "validate")
        time_command(
            folder, "label --export 200", "label", "--export=200", "--metric", judge.metric
        )
        with Store(plan.store) as store:
            time_calls(store, judge)
            time_more_labels(folder, store, judge, options.labels)


if __name__ == "__main__":
    main()
