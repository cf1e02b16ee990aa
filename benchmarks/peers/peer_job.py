"""The job that every peer is given: URL FILE.jsonl CONCURRENCY, one judgment a record."""

import argparse
import json
import sys
from pathlib import Path

MODEL = "gpt-4o-mini"
KEY = "mock"
QUESTION = (
    "Does the response do what the prompt asks?\n\n"
    "<prompt>\n{prompt}\n</prompt>\n\n<response>\n{response}\n</response>"
)


def read_job() -> tuple[str, list[dict[str, str]], int]:
    """The OpenAI base URL, the records, and the calls to keep in flight."""
    parser = argparse.ArgumentParser()
    parser.add_argument("url", help="as printed by python -m venire.mock")
    parser.add_argument("file", type=Path)
    parser.add_argument("concurrency", type=int)
    job = parser.parse_args()
    with job.file.open(encoding="utf-8") as lines:
        records = [
            {"prompt": row["prompt"], "response": row["response"]} for row in map(json.loads, lines)
        ]
    return f"{job.url}/openai/v1", records, job.concurrency


def report(judged: int, records: int) -> None:
    print(json.dumps({"judged": judged, "failed": records - judged}))
    sys.exit(judged != records)
