"""The simulated model: a reply that fits the request, its token counts, and prompt caching."""

import json
import math
import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from venire.mock.exchange import Json
from venire.mock.script import Answer, Request
from venire.transports.types import Stop, Usage

HOUR = 3600.0
BYTES_A_TOKEN = 4
SCHEMA_FOLLOWS = "Reply with only JSON of this schema: "
DEFAULT_OUTPUT_LIMIT = 4096
LEVELS = re.compile(r'"enum":\s*\[[-\d,\s]+\]')
RANGE = re.compile(r"-?\d+ to -?\d+")


class Completion(msgspec.Struct, frozen=True):
    text: str
    stop: Stop
    model: str
    usage: Usage
    reasoning_tokens: int
    report_usage: bool
    probability: float | None = None


def count_tokens(text: str) -> int:
    return -(-len(text.encode()) // BYTES_A_TOKEN)


def input_tokens(request: Request) -> int:
    schema = len(msgspec.json.encode(request.schema)) // BYTES_A_TOKEN if request.schema else 0
    return count_tokens(request.instructions) + count_tokens(request.text) + schema


def complete(request: Request, answer: Answer, prompt: Usage) -> Completion:
    categories = _schema_of(request).get("properties", {}).get("category", {}).get("enum", ())
    if answer.text and answer.text in categories:
        answer = replace(answer, verdict=answer.text, text=None)
    text = _verdict_text(request, answer) if answer.text is None else answer.text
    limit = request.max_output_tokens or DEFAULT_OUTPUT_LIMIT
    reasoning = min(answer.reasoning_tokens, limit)
    stop = answer.stop
    if count_tokens(text) > limit - reasoning:
        kept = text.encode()[: (limit - reasoning) * BYTES_A_TOKEN]
        text, stop = kept.decode(errors="ignore"), "truncated"
    output = reasoning + count_tokens(text)
    if answer.overbill is not None:
        output = max(output, math.ceil(limit * answer.overbill))
    usage = answer.usage or msgspec.structs.replace(prompt, output_tokens=output)
    reasoning = min(reasoning, usage.output_tokens)
    model = answer.model or request.model
    return Completion(text, stop, model, usage, reasoning, answer.report_usage, answer.probability)


def _verdict_text(request: Request, answer: Answer) -> str:
    if answer.stop == "refused":
        return ""
    fields = _schema_of(request).get("properties") or _requested_fields(request.instructions)
    verdict = {name: _value(name, field, answer) for name, field in fields.items()}
    text = msgspec.json.encode(verdict).decode()
    return text[: len(text) // 2] if answer.stop == "truncated" else text


def _schema_of(request: Request) -> Json:
    return request.schema or _schema_in(request.instructions)


@lru_cache(maxsize=256)
def _schema_in(instructions: str) -> Json:
    _, found, rest = instructions.rpartition(SCHEMA_FOLLOWS)
    return json.JSONDecoder().raw_decode(rest)[0] if found else {}


def _value(name: str, field: Json, answer: Answer) -> Any:
    choices, verdict = field.get("enum"), answer.verdict
    if field.get("type") == "object":
        return {key: _value(key, inner, answer) for key, inner in field["properties"].items()}
    if field.get("type") == "array":
        return [_value(name, field["items"], answer)]
    if name == "answer":  # to a question whose yes is a fail
        return not verdict
    if field.get("type") == "string" and not choices:
        return answer.reason
    if name == "step":
        return int(verdict is False)
    if not choices or not isinstance(verdict, bool):
        return verdict
    if name == "winner":
        return "tie"
    if isinstance(choices[0], int):
        return max(choices) if verdict else min(choices)
    return choices[0] if verdict else choices[-1]


@lru_cache(maxsize=256)
def _requested_fields(instructions: str) -> Json:
    """The fields that the instructions ask for, when no schema came with them."""
    reason = {"reason": {"type": "string"}}
    place, name = max((instructions.rfind(f'"{n}"'), n) for n in ("pass", "score", "winner"))
    if place < 0 or name == "pass":
        return reason | {"pass": {"type": "boolean"}}
    if name == "winner":
        return reason | {"winner": {"enum": ["A", "B", "tie"]}}
    scale = LEVELS.search(instructions) or RANGE.search(instructions, place)
    levels = [int(level) for level in re.findall(r"-?\d+", scale[0])] if scale else []
    return reason | {"score": {"enum": levels or [1, 5]}}


class Caching(msgspec.Struct, frozen=True):
    """How a vendor would cache one request."""

    prefix: str
    minimum_tokens: int
    bills_writes: bool = False
    writes_whole_prompt: bool = False
    seconds: float = 300.0


class PromptCache:
    """Decides which input tokens are billed as cache reads, and which as writes."""

    def __init__(self) -> None:
        self._expiry: dict[tuple[str, int], float] = {}

    def split(self, request: Request, total: int, caching: Caching | None) -> Usage:
        if caching is None or total < caching.minimum_tokens:
            return Usage(total, 0)
        prefix = min(total, count_tokens(caching.prefix))
        if prefix < caching.minimum_tokens:
            prefix = 0
        key = request.model, hash(caching.prefix)
        read = prefix if self._expiry.get(key, 0) > request.time else 0
        if prefix:
            self._expiry[key] = request.time + caching.seconds
        stored = total if caching.writes_whole_prompt else prefix
        return Usage(total, 0, read, stored - read if caching.bills_writes else 0)
