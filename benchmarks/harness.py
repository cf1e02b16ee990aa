"""What the benchmarks share: inputs, the mock as its own process, and measuring a command."""

import argparse
import json
import os
import random
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

VENIRE = (sys.executable, "-m", "venire")
WORDS = "the order ships from a local depot after payment clears and we send tracking by mail"


def text(chance: random.Random, characters: int, words: str = WORDS) -> str:
    return " ".join(chance.choices(words.split(), k=characters // 2))[:characters]


def records(count: int, prompt: int = 400, response: int = 1200, words: str = WORDS) -> Iterator:
    chance = random.Random(count)
    texts = [(text(chance, prompt, words), text(chance, response, words)) for _ in range(50)]
    for n in range(count):
        question, answer = chance.choice(texts)
        key = f"{chance.getrandbits(64):016x}"
        yield {"id": key, "prompt": f"{n} {question}", "response": answer}


def write_jsonl(path: Path, rows: Iterable[object]) -> Path:
    with path.open("w", encoding="utf-8") as stream:
        stream.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    return path


def seat(model: str = "gpt-6-luna") -> dict[str, Any]:
    return {"model": model, "api_key_env": "JUDGE_KEY", "endpoint_env": "JUDGE_URL"}


def evaluator(sample_rate: float = 1, **judge: Any) -> dict[str, Any]:
    return {
        "id": "judge-task-completion",
        "sample_rate": sample_rate,
        "max_usd_per_day": 1000,
        "judge": {"external": "allow", **(judge or seat())},
    }


@contextmanager
def project(*evaluators: dict[str, Any], **settings: Any) -> Iterator[Path]:
    """A folder with a configuration and no store yet."""
    config = {"evals": {"evaluators": list(evaluators or [evaluator()])}, **settings}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "venire.yaml").write_text(json.dumps(config))
        yield Path(folder)


@dataclass(frozen=True)
class Mock:
    url: str

    @property
    def environment(self) -> dict[str, str]:
        return {"JUDGE_KEY": "benchmark-key", "JUDGE_URL": self.url}

    def stats(self, authority: Path | None = None) -> dict[str, Any]:
        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority))
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)
        with direct.open(f"{self.url}/mock/stats") as reply:
            return json.load(reply)


@contextmanager
def mock(*options: object) -> Iterator[Mock]:
    command = [sys.executable, "-m", "venire.mock", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Mock(process.stdout.readline().strip())
        finally:
            process.terminate()


@dataclass(frozen=True)
class Cost:
    launched_at: float
    seconds: float
    cpu: float
    megabytes: float


def measure(command: Sequence[object], folder: Path, **environment: str) -> Cost:
    """The whole process's CPU, all threads and the kernel's share included."""
    # Installed code is compiled, so a checkout must be allowed to be too.
    env = {**os.environ, **environment, "PYTHONDONTWRITEBYTECODE": "", "NO_PROXY": "*"}
    with tempfile.TemporaryFile("w+") as output:
        launched_at = time.time()
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=env, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.time() - launched_at
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read()}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Cost(launched_at, seconds, usage.ru_utime + usage.ru_stime, megabytes)


def cpu_seconds(pid: int) -> float:
    """Of a process that is still running, on Linux."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def time_command(folder: Path, name: str, *arguments: object) -> None:
    cost = measure([*VENIRE, *arguments], folder)
    print_row(name, f"{cost.seconds:.2f}", f"{cost.cpu:.2f}")


def chosen_parts(description: str, *parts: Callable[[], None]) -> Sequence[Callable[[], None]]:
    """All of them, or the one that `--only` names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=[part.__name__ for part in parts])
    only = parser.parse_args().only
    return [part for part in parts if only in (None, part.__name__)]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
