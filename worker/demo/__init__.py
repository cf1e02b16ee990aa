"""Sample traffic and scripted judges for `venire demo`."""

from pathlib import Path

import msgspec

from venire.mock import Answer, MockProvider

CONFIG = Path(__file__).with_name("venire.yaml")
TRAFFIC = Path(__file__).with_name("traffic.jsonl")
ENVIRONMENT = {"DEMO_KEY": "demo-key"}


def scripted_provider() -> MockProvider:
    provider = MockProvider(Answer(True, "The response does what was asked."))
    for row in msgspec.json.Decoder().decode_lines(TRAFFIC.read_bytes()):
        if reason := row.get("scripted_failure"):
            provider.script(Answer(False, reason), containing=row["prompt"])
    return provider
