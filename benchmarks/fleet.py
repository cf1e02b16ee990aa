"""What a judgment costs a PostgreSQL store, and the fleet that this implies.

python3 run.py python benchmarks/fleet.py postgresql://USER@127.0.0.1/postgres

The server must be on this Linux machine, and its user must be able to create a database.
"""

import argparse
import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from subprocess import DEVNULL, Popen
from uuid import uuid4

import psycopg
from harness import (
    VENIRE,
    cpu_seconds,
    evaluator,
    mock,
    print_header,
    print_row,
    project,
    records,
    write_jsonl,
)

from venire.plan import Postgres
from venire.store import Store
from venire.transports import Egress

STORE = {"external": "allow", "url_env": "STORE_URL"}
FLEETS = (
    ("score", 1, 256, 0.05),
    ("serve", 1, 256, 0.05),
    ("serve", 4, 256, 1),
    ("serve", 4, 32, 1),
)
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


def watch(server: psycopg.Connection, name: str, done: Callable[[], bool]) -> tuple[float, float]:
    """The server's CPU seconds, and the seconds for which someone held the lock on the results."""
    cpu, locked, last = {}, 0.0, time.monotonic()
    for sample in itertools.count():
        if sample % 25 == 0 and done():
            break
        time.sleep(0.01)
        backends = server.execute(WATCH, [name]).fetchall()
        elapsed, last = time.monotonic() - last, time.monotonic()
        for pid, holds_the_lock in backends:
            locked += elapsed * holds_the_lock
            with suppress(OSError):
                cpu[pid] = cpu_seconds(pid)
    return sum(cpu.values()), locked


def run(url: str, command: str, processes: int, in_flight: int, latency: float, count: int) -> None:
    config = {"evaluators": [evaluator()], "pacing": {"enabled": False}}
    with (
        database(url) as (server, name),
        project(store=STORE, evals=config) as folder,
        mock("--latency", latency) as provider,
        ExitStack() as stack,
    ):
        store = {"STORE_URL": psycopg.conninfo.make_conninfo(url, dbname=name)}
        env = {**os.environ, **store, **provider.environment, "NO_PROXY": "*"}
        Store(Postgres(Egress("allow"), "STORE_URL", store)).close()  # its migrations take the lock
        rows, fleet = list(records(count)), []
        for n in range(processes):
            log = str(write_jsonl(folder / f"{n}.jsonl", rows[n::processes]))
            source = ["--port", "0", "--follow", log] if command == "serve" else [log]
            arguments = [*VENIRE, command, *source, "--concurrency", str(in_flight)]
            process = Popen(arguments, cwd=folder, env=env, stdout=DEVNULL, stderr=DEVNULL)
            fleet.append(stack.enter_context(process))
            stack.callback(process.terminate)

        def done() -> bool:
            assert not any(process.poll() for process in fleet), f"{command} failed"
            stats = provider.stats()
            return stats["billed_calls"] >= count and time.time() > stats["last_call_at"] + latency

        cpu, locked = watch(server, name, done)
        stats = provider.stats()
    seconds = stats["last_call_at"] + latency - stats["first_call_at"]
    print_row(
        *(f"{processes} × `{command}`", in_flight, f"{latency} s", f"{count / seconds:,.0f}"),
        *(f"{1000 * cpu / count:.2f}", f"{1000 * locked / count:.2f}", f"{locked / seconds:.0%}"),
        f"{round(count / locked, -2):,.0f}" if locked else "",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("--seconds", type=float, default=10, help="roughly, for each row")
    options = parser.parse_args()
    with psycopg.connect(options.url) as server:
        if server.execute("SHOW fsync").fetchone() != ("on",):
            print("This server has `fsync` off, so a real one holds the lock for longer.\n")
    print_header(
        *("processes", "in flight, each", "judge's latency", "judgments a second"),
        *("server CPU, ms each", "lock held, ms each", "lock busy", "lock is full at"),
    )
    for command, processes, in_flight, latency in FLEETS:
        count = int(min(2000, processes * in_flight / latency) * options.seconds)
        run(options.url, command, processes, in_flight, latency, count)


if __name__ == "__main__":
    main()
