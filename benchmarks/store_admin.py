"""Export, import, purge and sweep a store of a million outcomes.

python3 run.py python benchmarks/store_admin.py [--outcomes N] [--postgres URL] [--release PYTHON]

With a URL, the import goes to a new database on that server, and the rest happens there.
With the Python of an installed 0.1.0, both import one file, and its store is then migrated.
"""

import argparse
import json
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

import anyio
import msgspec
import psycopg
from evidence import CONFIG, DAY, build, scripted
from fleet import STORE, database
from harness import VENIRE, Cost, measure, print_header, print_row

from venire.config import load_config
from venire.core import Clock
from venire.plan import Plan
from venire.store import Store
from venire.store.admin.retention import RetentionStep, sweep


class Later(Clock):
    def time(self) -> float:
        return time.time() + 60 * DAY


def build_only(folder: Path, count: int) -> None:
    build(folder, count)


def timed(folder: Path, *arguments: object) -> None:
    name = " ".join(word for word in arguments[:2] if isinstance(word, str))
    print_cost(name, measure([*VENIRE, *arguments], folder))


def print_cost(name: str, cost: Cost) -> None:
    print_row(name, f"{cost.seconds:.1f}", f"{cost.cpu:.1f}", f"{cost.megabytes:.0f}")


async def sweep_steps(plan: Plan, most: int = 100) -> list[float]:
    """Seconds for each of the first steps of a sweep in which every row is due."""
    steps: list[float] = []

    async def write(step: RetentionStep) -> int:
        began = time.monotonic()
        rows = await store.write(step)
        steps.append(time.monotonic() - began)
        return rows if len(steps) < most else 0

    with Store(plan.store, Later()) as store:
        await sweep(plan, write)
    return steps[:most]


def write_old_export(file: Path, plan: Plan, count: int) -> None:
    encode, now = msgspec.json.Encoder().encode, time.time()
    with file.open("wb") as stream:
        for outcome, _ in scripted(plan, count):
            line = encode({"kind": "outcome", "outcome": outcome, "judged_at": now})
            stream.write(line.replace(b',"category":null', b"") + b"\n")
        stream.write(encode({"kind": "end", "lines": count}))


def beside_release(python: str, folder: Path, count: int, postgres: str | None) -> None:
    file, costs = folder / "old.jsonl", []
    (folder / "venire.yaml").write_text(json.dumps(CONFIG))
    write_old_export(file, load_config(folder / "venire.yaml").plan, count)
    print_header("command", "seconds", "CPU seconds", "MB")
    for name, program in (("now", VENIRE), ("0.1.0", (Path(python).absolute(), "-m", "venire"))):
        with ExitStack() as stack:
            (project := folder / name).mkdir()
            configure(project, postgres, stack)
            costs.append(measure([*program, "store", "import", file], project))
            print_cost(f"store import, {name}", costs[-1])
            if name == "0.1.0":
                print_cost("migrating its store", measure([*VENIRE, "runs"], project))
    now, then = costs
    print_row(
        "import, as a ratio", f"{now.seconds / then.seconds:.2f}", f"{now.cpu / then.cpu:.2f}", ""
    )


def configure(folder: Path, postgres: str | None, stack: ExitStack) -> None:
    config = CONFIG
    if postgres:
        _, name = stack.enter_context(database(postgres))
        os.environ["STORE_URL"] = psycopg.conninfo.make_conninfo(postgres, dbname=name)
        config = {**CONFIG, "store": STORE}
    (folder / "venire.yaml").write_text(json.dumps(config))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--outcomes", type=int, default=1_000_000)
    parser.add_argument("--postgres", metavar="URL")
    parser.add_argument("--release", metavar="PYTHON")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        if options.release:
            beside_release(options.release, Path(scratch), options.outcomes, options.postgres)
            return
        source, target, file = Path(scratch, "source"), Path(scratch), Path(scratch, "all.jsonl")
        with ProcessPoolExecutor(1) as apart:  # a command's peak memory starts from its parent's
            apart.submit(build_only, source, options.outcomes).result()
        configure(target, options.postgres, stack)
        plan = load_config(target / "venire.yaml").plan
        print_header("command", "seconds", "CPU seconds", "MB")
        timed(source, "store", "export", file)
        timed(target, "store", "import", file)
        with Store(plan.store) as store, store.reading() as db:
            ((req_id,),) = db.query("SELECT MIN(req_id) FROM outcomes")
        timed(target, "purge", "--id", req_id)
        timed(target, "report")
        print_header("a sweep's step", "median ms", "longest ms")
        for name, retention in (("erasing reasons", None), ("deleting outcomes", DAY)):
            steps = anyio.run(sweep_steps, replace(plan, retention=retention))
            print_row(name, f"{1000 * median(steps):.0f}", f"{1000 * max(steps):.0f}")


if __name__ == "__main__":
    main()
