"""What a judgment costs a PostgreSQL store, and the fleet that this implies.

python3 run.py python benchmarks/fleet.py postgresql://USER@127.0.0.1/postgres

The server must be on this Linux machine, and its user must be able to create a database.
"""

import argparse
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import psycopg
from harness import VENIRE, measure, mock, print_header, print_row, project, records, write_jsonl

STORE = {"external": "allow", "url_env": "STORE_URL"}
WATCH = """
    SELECT pid, EXISTS (
        SELECT FROM pg_locks WHERE pid = a.pid AND locktype = 'advisory' AND objid = 0 AND granted
    ) FROM pg_stat_activity a WHERE datname = %s AND backend_type = 'client backend'
"""


@contextmanager
def database(url: str) -> Iterator[tuple[psycopg.Connection, str]]:
    name = f"venire_benchmark_{uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name}")
        try:
            yield server, name
        finally:
            server.execute(f"DROP DATABASE {name} WITH (FORCE)")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run(url: str, processes: int, in_flight: int, count: int, latency: float) -> None:
    with (
        database(url) as (server, name),
        project(store=STORE) as folder,
        mock("--latency", latency) as provider,
        ThreadPoolExecutor(processes) as threads,
    ):
        environment = {"STORE_URL": psycopg.conninfo.make_conninfo(url, dbname=name)}
        rows = list(records(count))
        runs = []
        for n in range(processes):
            log = write_jsonl(folder / f"{n}.jsonl", rows[n::processes])
            command = [*VENIRE, "score", log, "--concurrency", in_flight]
            runs.append(
                threads.submit(measure, command, folder, **environment, **provider.environment)
            )
        cpu, locked, last = {}, 0.0, time.monotonic()
        while not all(each.done() for each in runs):
            time.sleep(0.01)
            backends = server.execute(WATCH, [name]).fetchall()
            elapsed, last = time.monotonic() - last, time.monotonic()
            for pid, holds_the_lock in backends:
                locked += elapsed * holds_the_lock
                with suppress(OSError):
                    cpu[pid] = cpu_seconds(pid)
        client = sum(each.result().cpu for each in runs)
        stats = provider.stats()
    assert stats["billed_calls"] == count
    rate = count / (stats["last_reply_at"] - stats["first_call_at"])
    each = (f"{1000 * seconds / count:.2f}" for seconds in (client, sum(cpu.values()), locked))
    print_row(processes, in_flight, latency, f"{rate:,.0f}", *each, f"{count / locked:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--seconds", type=float, default=10, help="roughly, for each row")
    options = parser.parse_args()
    print_header(
        *("processes", "in flight each", "judge's latency s", "judgments/s"),
        *("Venire CPU ms", "server CPU ms", "lock held ms", "ceiling, judgments/s"),
    )
    for processes, in_flight, latency in ((1, 256, 0.05), (4, 256, 1), (4, 32, 1)):
        rate = min(2000, processes * in_flight / latency)
        run(options.url, processes, in_flight, int(rate * options.seconds), latency)


if __name__ == "__main__":
    main()
