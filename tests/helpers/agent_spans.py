"""An agent's runs as OTLP spans, in JSON."""

import json
from hashlib import sha256

from otlp_exports import pairs

START = 1_799_000_000


def run(name, session=None, *, tools=1, answers=True, at=0, history=(), question=None, found=None):
    """Its spans in the order that they end: model calls and tools in turn, then the root."""
    trace_id, spans = trace_of(name), []

    def add(number, attributes, **more):
        span = {
            "traceId": trace_id,
            "spanId": f"{trace_id[:12]}{number + 1:04x}",
            "parentSpanId": f"{trace_id[:12]}0001" if number else "",
            "name": attributes.get("gen_ai.operation.name", "search"),
            "startTimeUnixNano": str((START + at + number) * 10**9),
            "endTimeUnixNano": str((START + at + (number or 50) + 1) * 10**9),
        }
        spans.append({**span, "attributes": pairs(attributes), **more})

    def call(said):
        texts = {"input": json.dumps(messages), "output": json.dumps([said])}
        attributes = {f"gen_ai.{side}.messages": text for side, text in texts.items()}
        add(len(spans) + 1, {"gen_ai.operation.name": "chat", **attributes})
        messages.append(said)

    messages = [*history, message("user", question or f"Question of {name}?")]
    if found:
        document = {"retrieval.documents.0.document.content": found}
        add(1, {"openinference.span.kind": "RETRIEVER", "input.value": "query", **document})
    for number in range(tools):
        asked = {"type": "tool_call", "id": f"c{number}", "name": "order", "arguments": {"id": 7}}
        call({"role": "assistant", "parts": [asked]})
        result = f"Result {number} of {name}" if answers else "Error: timeout"
        tool = {"gen_ai.tool.name": "order", "gen_ai.tool.call.result": result}
        status = {} if answers else {"status": {"code": 2, "message": result}}
        add(len(spans) + 1, {"gen_ai.operation.name": "execute_tool", **tool}, **status)
        given = {"type": "tool_call_response", "id": f"c{number}", "response": result}
        messages.append({"role": "tool", "parts": [given]})
    if answers:
        call(message("assistant", f"Answer of {name}."))
    add(
        0, {"gen_ai.operation.name": "invoke_agent", **({"session.id": session} if session else {})}
    )
    return spans


def trace_of(name):
    return sha256(name.encode()).hexdigest()[:32]


def message(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def export(spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}
