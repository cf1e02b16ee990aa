"""CPU for a judgment through each form of the Python API, beside the command line.

Each form reads the same file and starts with an empty store. Its start-up, measured on one row,
is taken off. It runs at the same time as the command, so that both meet the same noise.
"""

import argparse
import json
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from harness import VENIRE, measure, mock, print_header, print_row, project, records, write_jsonl

IN_FLIGHT = 64
FRAME = """
import asyncio, json, msgspec, sys
from venire import Venire

venire = Venire(concurrency={in_flight})
rows = map(msgspec.json.decode, open(sys.argv[1], "rb", 2**20))

async def source():
    for row in rows:
        yield row

async def caller():
    for row in rows:
        assert (await venire.judge(row)).passed

async def main():
{body}

asyncio.run(main())
"""
FORMS = {
    "`summary_sync()`": "assert venire.score(rows).summary_sync().exit_status() == 0",
    "`for`, over an iterator": "assert all(outcome.passed for outcome in venire.score(rows))",
    "`async for`, over an async source": "async for o in venire.score(source()): assert o.passed",
    "`judge`, from 256 tasks": "await asyncio.gather(*(caller() for _ in range(256)))",
}


def script(body: str) -> list[object]:
    code = FRAME.format(in_flight=IN_FLIGHT, body=textwrap.indent(body, "    "))
    return [sys.executable, "-c", code]


def cpu(command: list[object], rows: int, environment: dict[str, str]) -> float:
    with project() as folder:
        log = write_jsonl(folder / "log.jsonl", records(rows))
        return measure([*command, log], folder, **environment).cpu


def throughput(rows: int, rounds: int) -> None:
    command = [*VENIRE, "score", "--concurrency", IN_FLIGHT]
    print_header("form", "CPU ms a judgment", "the command's", "ratio", "range")
    with mock("--latency", 0.05) as provider, ThreadPoolExecutor(2) as pair:

        def each(command: list[object]) -> float:
            whole, start = (cpu(command, size, provider.environment) for size in (rows, 1))
            return (whole - start) / rows * 1000

        for name, body in FORMS.items():
            costs = [tuple(pair.map(each, (script(body), command))) for _ in range(rounds)]
            ratios = [api / cli for api, cli in costs]
            medians = (f"{median(side):.3f}" for side in zip(*costs, strict=True))
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print_row(name, *medians, f"{median(ratios):.2f}", spread)


def latency(calls: int = 300) -> None:
    body = """
import time
took = []
for row in rows:
    began = time.perf_counter()
    await venire.judge(row)
    took.append(time.perf_counter() - began)
open("took.json", "w").write(json.dumps(took))
"""
    with mock() as provider, project() as folder:
        log = write_jsonl(folder / "log.jsonl", records(calls))
        measure([*script(body), log], folder, **provider.environment)
        first, *rest = json.loads((folder / "took.json").read_text())
    print_header("one `judge` at a time, the mock answering at once", "ms")
    print_row("the first", f"{first * 1000:.0f}")
    print_row("the median of the rest", f"{median(rest) * 1000:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    throughput(arguments.rows, arguments.rounds)
    latency()
