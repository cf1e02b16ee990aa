"""Asks the baseline's questions again, and writes answers.jsonl."""

import json
from pathlib import Path

CAPITALS = {
    "France": "Paris",
    "Japan": "Tokyo",
    "Kenya": "Nairobi",
    "Peru": "Lima",
    "Canada": "Ottawa",
    "Australia": "Sydney",  # the regression
}


def answer(prompt: str) -> str:
    """Call your application here."""
    return CAPITALS[prompt.split()[-1].rstrip("?")] + "."


with Path("answers.jsonl").open("w", encoding="utf-8") as out:
    for line in Path("baseline.jsonl").read_text("utf-8").splitlines():
        row = json.loads(line)
        print(json.dumps(row | {"response": answer(row["prompt"])}), file=out)
