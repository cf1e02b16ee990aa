"""From `reported` to `measured`. The traffic, the judges and the labels are all scripted."""

import csv
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from venire.mock import MockProvider, Request

ERROR_RATES = {"gpt-6-luna": 0.12, "gemini-3.5-flash-lite": 0.15, "claude-haiku-4-5": 0.06}


def write_log(path: str, numbers: range) -> None:
    """Three answers in ten are wrong."""
    with Path(path).open("w") as log:
        for n in numbers:
            answer = f"{n} + 17 = {n + (27 if n % 10 < 3 else 17)}"
            print(json.dumps({"id": n, "prompt": f"Add 17 to {n}.", "response": answer}), file=log)


def is_right(text: str) -> bool:
    a, b, total = map(int, re.findall(r"(\d+) \+ (\d+) = (\d+)", text)[0])
    return a + b == total


def scripted_judge(request: Request) -> bool:
    slips = random.Random(request.model + request.text).random() < ERROR_RATES[request.model]
    return is_right(request.text) != slips


def fill_in(sheet: str) -> None:
    """In real use a person does this, in a spreadsheet."""
    with Path(sheet).open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    with Path(sheet).open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        for row in rows:
            label = "pass" if is_right(row["response"]) else "fail"
            writer.writerow(row | {"label": label, "annotator": "script"})


def venire(command: str) -> None:
    print(f"\n$ venire {command}", flush=True)
    subprocess.run([sys.executable, "-m", "venire", *command.split()], check=True)


def walk_through() -> None:
    write_log("monday.jsonl", range(500))
    venire("score monday.jsonl")
    for sheet, count in {"first.csv": 30, "second.csv": 370}.items():
        venire(f"label --export {count} monday.jsonl --out {sheet}")
        fill_in(sheet)
        venire(f"label {sheet}")
        venire("validate")
    write_log("tuesday.jsonl", range(500, 520))
    venire("score tuesday.jsonl --out outcomes.jsonl")
    lines = Path("outcomes.jsonl").read_text().splitlines()
    for basis, count in Counter(json.loads(line)["basis"] for line in lines).items():
        print(f"\nOutcomes since the promotion: {count} {basis}")


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    with tempfile.TemporaryDirectory() as folder, MockProvider(scripted_judge).serve() as url:
        os.environ |= {"MOCK_URL": url, "MOCK_KEY": "not-a-real-key"}
        shutil.copy(here / "venire.yaml", folder)
        os.chdir(folder)
        walk_through()
        os.chdir(here)
