"""promptfoo's results: its JSON file, or one result to a line."""

import re
from hashlib import sha256
from typing import Any

from venire.sources.columns import side_fields
from venire.sources.decoding import Unknown
from venire.sources.decoding.text import REDACTED
from venire.sources.fragments import Fragment, Schema
from venire.sources.items import FAILED_CALL, UnknownSchema
from venire.sources.parsing import as_text
from venire.sources.values import object_in, objects_in

_ROUTE = re.compile(r"^[\w-]+:(?:(?:chat|completion|messages|responses|converse):)?")
_NOT_A_MODEL = re.compile(r"://|^(?:exec|python|golang|ruby|webhook):")
_OUTPUT_COLUMN = re.compile(r"\[[^\]]+\] ")  # the provider, then the prompt's label
_GRADES = ("[PASS]", "[FAIL]", "[ERROR]")
_STRIPPED = ("[prompt stripped]", "[output stripped]")
_ONLY_A_TABLE = "promptfoo's table lacks the prompts that were sent; write them with -o FILE.json"
_THINKING = Unknown(
    "promptfoo put the model's thinking before its answer, with no mark between them. Set "
    "showThinking: false in the provider's config."
)


def _read(document: dict[str, Any]) -> list[Fragment] | None:
    cells = (as_text(document[key]) for key in document if _OUTPUT_COLUMN.match(key))
    if "Grader Reason" in document or any(cell.startswith(_GRADES) for cell in cells):
        raise UnknownSchema(_ONLY_A_TABLE)
    summary = object_in(document.get("results")) or document
    results = objects_in(summary.get("results")) or [document]
    if not all(map(_is_result, results)):
        return None
    return [_result(result, summary.get("timestamp")) for result in results]


def _is_result(row: dict[str, Any]) -> bool:
    return "success" in row and "raw" in object_in(row.get("prompt"))


def _result(result: dict[str, Any], time: Any) -> Fragment:
    response = object_in(result.get("response"))
    output = response.get("output")
    # Beside an output, the result's `error` only says which assertion failed.
    if response.get("error") or (output is None and result.get("error")):
        return FAILED_CALL
    prompt = response.get("prompt") or object_in(result["prompt"])["raw"]
    if type(output) is str and output.startswith("Thinking: "):
        output = _THINKING
    variables = object_in(result.get("vars") or object_in(result.get("testCase")).get("vars"))
    named = side_fields(variables)
    test = as_text(sorted(variables.items())).encode()
    return {
        "id": result.get("id"),
        "prompt": REDACTED if prompt in _STRIPPED else prompt,
        "response": REDACTED if output in _STRIPPED else output,
        "reference": named.get("reference"),
        "context": named.get("context"),
        "model": _model(object_in(result.get("provider"))),
        "ts": time,
        # A test's variables are the same for each prompt, provider and run.
        "case": sha256(test).hexdigest()[:16] if variables else None,
    }


def _model(provider: dict[str, Any]) -> Any:
    name = as_text(provider.get("id") or "")
    return provider.get("label") if _NOT_A_MODEL.search(name) else _ROUTE.sub("", name)


SCHEMA = Schema(("results", "vars", "testCase", "Grader Reason"), _read, key_pattern=_OUTPUT_COLUMN)
