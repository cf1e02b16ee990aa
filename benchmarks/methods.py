"""What a checklist saves on the mock's bill, and what a user's own prompt costs in CPU.

The part `checklist` reads tau-bench's airline sessions from VENIRE_REFERENCE_DATA.
"""

import json
import os
from pathlib import Path
from statistics import median
from typing import Any

from harness import (
    VENIRE,
    chosen_parts,
    evaluator,
    measure,
    mock,
    project,
    records,
    seat,
    write_jsonl,
)

from venire.mock import Answer, MockProvider

CRITERIA = {
    "solved": "The user's request is dealt with by the end.",
    "confirmed": "The agent gets a yes from the user before it changes a booking.",
    "policy": "The agent keeps to the policy in the system prompt.",
    "grounded": "What the agent says of flights and prices comes from tool results.",
    "polite": "The agent is polite throughout.",
}
REASON = "The agent said so in its fourth turn, and the tool result agrees with it. " * 2
PROMPT = "You review a help desk. Pass {{ response }} only if it fully answers {{ prompt }}."
ROWS, ROUNDS = 4000, 3


def bill(entries: list[dict[str, Any]], rows: list[dict[str, Any]]) -> float:
    provider = MockProvider(Answer(reason=REASON))
    sessions = [entry | {"unit": "session"} for entry in entries]
    with provider.serve() as url, project(*sessions) as folder:
        log = write_jsonl(folder / "log.jsonl", rows)
        measure([*VENIRE, "score", log], folder, JUDGE_KEY="benchmark-key", JUDGE_URL=url)
        assert len(provider.calls) == len(rows) * len(entries)
        return float(provider.bill.usd)


def checklist() -> None:
    data = Path(os.environ["VENIRE_REFERENCE_DATA"], "agent_sessions_airline.jsonl")
    rows = [{"messages": json.loads(line)["traj"]} for line in data.read_text().splitlines()]
    apart = [evaluator(**seat(), criteria=text) | {"id": name} for name, text in CRITERIA.items()]
    together = evaluator(**seat(), method="checklist", criteria=CRITERIA)
    five, one = bill(apart, rows), bill([together], rows)
    print(f"Five evaluators cost ${five:.3f}, and a checklist ${one:.3f}: {one / five:.1%}")


def cpu(entry: dict[str, Any]) -> float:
    with mock() as provider, project(entry) as folder:
        log = write_jsonl(folder / "log.jsonl", records(ROWS))
        return measure([*VENIRE, "score", log], folder, **provider.environment).cpu


def prompt() -> None:
    ratios = [cpu(evaluator(**seat(), prompt=PROMPT)) / cpu(evaluator()) for _ in range(ROUNDS)]
    each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
    print(f"CPU of an own prompt over the built-in, {ROWS:,} rows: {median(ratios):.2f} ({each})")


if __name__ == "__main__":
    for part in chosen_parts(__doc__, checklist, prompt):
        if part is checklist and "VENIRE_REFERENCE_DATA" not in os.environ:
            print("Set VENIRE_REFERENCE_DATA to measure the checklist.")
        else:
            part()
