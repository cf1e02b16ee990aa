"""The CPU that `venire score` spends on inputs and set-ups unlike the usual benchmark's."""

import argparse
import random
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import trustme
from harness import (
    VENIRE,
    evaluator,
    measure,
    mock,
    print_header,
    print_row,
    project,
    records,
    seat,
    text,
    write_jsonl,
)

SMALL = 20
NON_LATIN = (
    "注文は 支払い後に 倉庫から 発送されます заказ отправляется после оплаты يتم الشحن بعد 🙂"
)
MODELS = [
    *("gpt-6-luna", "claude-haiku-4-5", "gemini-3.5-flash-lite", "mistral-small-latest"),
    *("gpt-4o-mini", "claude-sonnet-4-5", "gemini-2.5-flash"),
]


def conversations(count: int) -> Iterator[dict[str, Any]]:
    chance = random.Random(count)
    turns = [
        {"role": ("user", "assistant")[n % 2], "content": text(chance, 300)} for n in range(39)
    ]
    for row in records(count):
        yield {"id": row["id"], "messages": turns, "response": row["prompt"]}


def pairs(count: int) -> Iterator[dict[str, Any]]:
    for row in records(count):
        yield row | {"response_a": row["response"], "response_b": row.pop("response")[::-1]}


def panel(seats: int) -> dict[str, Any]:
    return evaluator(method="panel", panel={"members": [seat(m) for m in MODELS[:seats]]})


class Shape(NamedTuple):
    rows: int
    make: Callable[[int], Iterator[Any]] = records
    evaluators: tuple[dict[str, Any], ...] = (evaluator(),)
    tls: bool = False


SHAPES = {
    "usual": Shape(5000),
    "TLS": Shape(5000, tls=True),
    "Anthropic wire": Shape(5000, evaluators=(evaluator(**seat(MODELS[1])),)),
    "Gemini wire": Shape(5000, evaluators=(evaluator(**seat(MODELS[2])),)),
    "non-Latin text": Shape(5000, lambda count: records(count, words=NON_LATIN)),
    "40 turns": Shape(3000, conversations),
    "100 KB records": Shape(1000, lambda count: records(count, 20_000, 80_000)),
    "pairwise": Shape(2500, pairs, (evaluator(**seat(), method="pairwise"),)),
    "7-seat panel": Shape(1000, evaluators=(panel(7),)),
    "20 evaluators": Shape(
        500,
        evaluators=tuple(
            evaluator(**seat(), criteria=f"Does it keep rule {n}?") | {"id": f"rule-{n}"}
            for n in range(20)
        ),
    ),
    "code check": Shape(30_000, evaluators=({"id": "code-output-nonempty", "sample_rate": 1},)),
}


def run(shape: Shape, rows: int, certificates: Path) -> tuple[float, int, float]:
    tls = ("--certificate", certificates / "server.pem") if shape.tls else ()
    with mock("--latency", 0.05, *tls) as provider, project(*shape.evaluators) as folder:
        log = write_jsonl(folder / "log.jsonl", shape.make(rows))
        environment = provider.environment | {"SSL_CERT_FILE": str(certificates / "ca.pem")}
        cost = measure([*VENIRE, "score", log, "--concurrency", 256], folder, **environment)
        calls = provider.stats(certificates / "ca.pem")["billed_calls"]
    return cost.cpu, calls or rows, cost.megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=SHAPES)
    names = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        certificates, authority = Path(folder), trustme.CA()
        authority.cert_pem.write_to_path(certificates / "ca.pem")
        server = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        server.write_to_path(certificates / "server.pem")
        run(SHAPES["usual"], SMALL, certificates)  # compiles the checkout
        print_header("input", "CPU ms a call (or check)", "peak MB")
        for name in names:
            shape = SHAPES[name]
            small_cpu, small_calls, _ = run(shape, SMALL, certificates)
            cpu, calls, megabytes = run(shape, shape.rows, certificates)
            each = 1000 * (cpu - small_cpu) / (calls - small_calls)
            print_row(name, f"{each:.3f}", f"{megabytes:.0f}")


if __name__ == "__main__":
    main()
