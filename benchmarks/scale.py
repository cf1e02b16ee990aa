"""How `venire score` keeps up: at the start, with latency and limits, and as the input grows."""

import os
import subprocess
import time
from statistics import median

from harness import (
    VENIRE,
    chosen_parts,
    measure,
    mock,
    print_header,
    print_row,
    project,
    records,
    write_jsonl,
)

SCORE = (*VENIRE, "score", "log.jsonl")


def score_against(rows: int, in_flight: int, *mock_options: object) -> dict:
    with mock(*mock_options) as provider, project() as folder:
        write_jsonl(folder / "log.jsonl", records(rows))
        measure([*SCORE, "--concurrency", in_flight], folder, **provider.environment)
        return provider.stats()


def start() -> None:
    print_header("from launch to", "seconds")
    with project() as folder:
        times = [measure([*VENIRE, "--help"], folder).seconds for _ in range(9)]
    print_row("the end of `--help`", f"{median(times):.2f}")
    for rows in (100, 10_000, 100_000):
        print_row(f"the first call, {rows:,} rows", f"{median(map(first_call, [rows] * 3)):.2f}")


def first_call(rows: int) -> float:
    with mock() as provider, project() as folder:
        write_jsonl(folder / "log.jsonl", records(rows))
        launched_at = time.time()
        environment = os.environ | provider.environment | {"PYTHONDONTWRITEBYTECODE": ""}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(SCORE, cwd=folder, env=environment, **quiet) as process:
            while not (called_at := provider.stats()["first_call_at"]) and process.poll() is None:
                time.sleep(0.2)
            process.terminate()
    return called_at - launched_at


def latency() -> None:
    print_header("in flight", "latency s", "calls a second", "of what latency allows")
    for in_flight, seconds, rows in ((64, 0.1, 6_400), (512, 1, 10_240)):
        stats = score_against(rows, in_flight, "--latency", seconds)
        rate = rows / (stats["last_reply_at"] - stats["first_call_at"])
        print_row(in_flight, seconds, f"{rate:.0f}", f"{rate * seconds / in_flight:.0%}")


def limits() -> None:
    print_header("limit a minute", "of the limit reached", "calls answered 429")
    rows, burst = 4_000, 2
    for option, limit in (("--rpm", 12_000), ("--tpm", 12_000_000)):
        stats = score_against(rows, 64, "--latency", 0.05, option, limit, "--burst-seconds", burst)
        allowed = limit / 60 * (stats["last_call_at"] - stats["first_call_at"] + burst)
        used = rows if option == "--rpm" else stats["limited_tokens"]
        refused = stats["rate_limited"] / stats["calls"]
        print_row(f"{limit:,} {option[2:]}", f"{used / allowed:.0%}", f"{refused:.1%}")


def growth() -> None:
    print_header("rows", "CPU s", "peak MB", "rerun, rows a second")
    with mock("--latency", 0.05) as provider:

        def score(folder, log):
            command = [*VENIRE, "score", log, "--concurrency", 256]
            return measure(command, folder, **provider.environment)

        for rows in (10_000, 100_000):
            with project() as folder:
                log = write_jsonl(folder / "log.jsonl", records(rows))
                tiny = write_jsonl(folder / "tiny.jsonl", records(1))
                first = score(folder, log)
                score(folder, tiny)
                start = min((score(folder, tiny) for _ in range(3)), key=lambda cost: cost.cpu)
                rerun = score(folder, log).seconds - start.seconds
            figures = (f"{first.cpu - start.cpu:.1f}", f"{first.megabytes:.0f}")
            print_row(f"{rows:,}", *figures, f"{rows / rerun:,.0f}")


if __name__ == "__main__":
    for part in chosen_parts(__doc__, start, latency, limits, growth):
        part()
