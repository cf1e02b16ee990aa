"""What the walk-throughs practise on: sample files, and a scripted stand-in for a judge."""

import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from typing import Any

from venire.core import SetupError
from venire.demo import shop
from venire.demo.shop import Scripted
from venire.demo.verdicts import RowFinder, verdict_on
from venire.mock import Failure, MockProvider, Request
from venire.mock.exchange import HttpRequest, MockResponse, Rejection, json_object, json_response
from venire.mock.script import Scripted as Reply
from venire.mock.server import serve

_LABELLED = 400
_ERRS = 0.02  # how often a stand-in gives the wrong verdict on an answer


def _samples() -> dict[str, list[Scripted]]:
    now = datetime.now(UTC)
    return {
        "baseline.jsonl": list(shop.suite(now, is_broken=False)),
        "answers.jsonl": list(shop.suite(now, is_broken=True)),
        "traffic.jsonl": list(shop.answers(now, 30, 1000)),
        "agent.jsonl": [it for it in shop.agent_runs(now, 25) if it.record.unit == "trace"],
    }


def write_files(folder: Path) -> list[str]:
    """Returns their names. It writes nothing if one of them is there with other content."""
    samples = _samples()
    texts = {
        name: "".join(f"{json.dumps(_logged(it))}\n" for it in rows)
        for name, rows in samples.items()
    }
    labelled = Random(0).sample(samples["traffic.jsonl"], _LABELLED)
    texts["labels.csv"] = "id,label,annotator\n" + "".join(
        f"{it.record.id},{'fail' if it.fault else 'pass'},scripted\n" for it in labelled
    )
    for name, text in texts.items():
        if (path := folder / name).exists() and path.read_bytes() != text.encode():
            raise SetupError(f"{path} is not the sample, and was left as it is. Name a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
    return list(texts)


def _logged(row: Scripted) -> dict[str, Any]:
    record = row.record
    if not record.steps:
        return {"id": record.id, "prompt": record.prompt, "response": record.response}
    messages: list[dict[str, Any]] = []
    for step in (it for it in record.steps if not it.depth):
        if step.kind == "tool_call":
            function = {"name": step.name, "arguments": json.dumps(step.arguments)}
            call = {"id": step.name, "type": "function", "function": function}
            messages.append({"role": "assistant", "tool_calls": [call]})
        elif step.kind == "tool_result":
            messages.append({"role": "tool", "tool_call_id": step.name, "content": step.text})
        else:
            messages.append({"role": step.kind, "content": step.text})
    return {"id": record.id, "messages": messages}


class _Judge:
    """It has no verdict on any row but the samples."""

    def __init__(self) -> None:
        self._rows = RowFinder(row for rows in _samples().values() for row in rows)

    def __call__(self, request: Request) -> Reply:
        row = self._rows.find(request)
        if row is None:
            return Failure(400, message="The stand-in judges only the sample files.")
        if row.record.steps:
            last = sum(not it.depth and it.kind != "system" for it in row.record.steps)
            return {"reason": row.reason, "step": last if row.fault else 0, "pass": not row.fault}
        names_policy = "policy" in request.instructions.lower()
        errs = Random(row.order).random() <= _ERRS
        return verdict_on(row, is_lenient=not names_policy, errs=errs)


def serve_stand_in(port: int, on_alert: Callable[[str], None]) -> AbstractContextManager[str]:
    """Gives the URL. Every model there is the same judge, and /alerts is a webhook."""
    provider = MockProvider(_Judge(), record=False)

    def handle(request: HttpRequest) -> MockResponse:
        if (request.method, request.path) != ("POST", "/alerts"):
            return provider.handle(request)
        try:
            on_alert(str(json_object(request.content).get("text")))
        except Rejection as rejection:
            return json_response({"error": rejection.message}, rejection.status)
        return json_response({})

    return serve(handle, provider.clock, port, None)
