"""Venire beside its peers: one boolean judgment a record, against the same loopback mock.

Each tool runs on a small file and a large one. The difference in CPU, over the difference in
rows, leaves start-up out. The tools take turns, and each figure is the median of the rounds.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import VENIRE, measure, mock, print_header, print_row, project, records, write_jsonl

HERE = Path(__file__).resolve().parent
IN_FLIGHT = 256
LATENCY = 0.05
SMALL = 300
# The slow ones get fewer rows, so that a round takes about a minute.
LARGE = {"venire": 10_300, "autoevals": 10_300, "phoenix": 2_300, "inspect": 1_000}


@dataclass(frozen=True)
class Round:
    cpu_ms: float
    megabytes: float
    first_call: float


def install_peers() -> Path:
    venv = HERE.parent / ".tools" / "peers"
    uv = (sys.executable, "-m", "uv")
    subprocess.run([*uv, "venv", "-q", "--allow-existing", "-p", sys.executable, venv], check=True)
    wanted = ("--compile-bytecode", "-r", HERE / "requirements.txt")
    subprocess.run([*uv, "pip", "install", "-q", "-p", venv, *wanted], check=True)
    return venv / "bin" / "python"


def run(tool: str, peers_python: Path, log: Path, rows: int) -> tuple[float, float, float]:
    with mock("--latency", LATENCY) as provider, project() as folder:
        if tool == "venire":
            command = [*VENIRE, "score", log, "--concurrency", IN_FLIGHT, "--out", "out.jsonl"]
        else:
            script = HERE / "peers" / f"{tool}_run.py"
            command = [peers_python, script, provider.url, log, IN_FLIGHT]
        cost = measure(command, folder, **provider.environment)
        stats = provider.stats()
    if stats["billed_calls"] != rows:
        sys.exit(f"{tool} made {stats['billed_calls']} calls for {rows} rows.")
    return cost.cpu, cost.megabytes, stats["first_call_at"] - cost.launched_at


def one_round(tool: str, peers_python: Path, logs: dict[int, Path]) -> Round:
    small_cpu, _, first_call = run(tool, peers_python, logs[SMALL], SMALL)
    large_cpu, megabytes, _ = run(tool, peers_python, logs[LARGE[tool]], LARGE[tool])
    return Round(1000 * (large_cpu - small_cpu) / (LARGE[tool] - SMALL), megabytes, first_call)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="+", default=list(LARGE)[1:], choices=list(LARGE)[1:])
    options = parser.parse_args()
    peers_python = install_peers()
    rounds: dict[str, list[Round]] = {tool: [] for tool in ["venire", *options.peers]}
    with tempfile.TemporaryDirectory() as folder:
        sizes = {SMALL, *LARGE.values()}
        logs = {n: write_jsonl(Path(folder, f"{n}.jsonl"), records(n)) for n in sizes}
        run("venire", peers_python, logs[SMALL], SMALL)  # compiles the checkout
        for _ in range(options.rounds):
            for tool, results in rounds.items():
                results.append(one_round(tool, peers_python, logs))
    print_header("tool", "CPU ms a judgment", "Venire's share", "peak MB", "s to first call")
    for tool, results in rounds.items():
        pairs = zip(rounds["venire"], results, strict=True)
        print_row(
            tool,
            f"{median(r.cpu_ms for r in results):.3f}",
            f"{median(ours.cpu_ms / theirs.cpu_ms for ours, theirs in pairs):.2f}",
            f"{median(r.megabytes for r in results):.0f}",
            f"{median(r.first_call for r in results):.2f}",
        )


if __name__ == "__main__":
    main()
