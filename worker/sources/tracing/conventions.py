"""Model calls in span attributes: gen_ai, OpenLLMetry, OpenInference, Langfuse and Vercel."""

import re
from typing import Any

from venire.sources.fragments import Fields, MessageEvent, Span
from venire.sources.parsing import as_text, embedded
from venire.sources.values import as_name, first, mapping_of, objects_in

_DETAILS_EVENT = "gen_ai.client.inference.operation.details"

_ROLE_OF_EVENT = {
    f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")
}
_CONTENT_EVENTS = (_DETAILS_EVENT, "gen_ai.content.prompt", "gen_ai.content.completion")

# The first of these attributes that a span has says whether it is a model call.
_CALL_KINDS = {
    "openinference.span.kind": ("llm",),
    "langfuse.observation.type": ("generation",),
    "ai.operationId": (".dogenerate", ".dostream"),
    "gen_ai.operation.name": ("chat", "completion", "generate_content", "response", "responses"),
    "llm.request.type": ("chat", "completion"),
    "traceloop.span.kind": ("llm",),
}
_INPUTS = (
    *("gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages"),
    *("langfuse.observation.input", "gcp.vertex.agent.llm_request"),
)
_OUTPUTS = (
    *("gen_ai.output.messages", "gen_ai.completion"),
    *("langfuse.observation.output", "gcp.vertex.agent.llm_response"),
)
_MODELS = (
    *("gen_ai.response.model", "llm.model_name", "langfuse.observation.model.name"),
    *("gen_ai.request.model", "ai.model.id"),
)
_LISTS = ("gen_ai.prompt.", "gen_ai.completion.", "llm.input_messages.", "llm.output_messages.")
_OF_A_MODEL = re.compile(r" (?:gen_ai|llm|ai|langfuse|gcp)\.")  # how those three begin
_FILLER = frozenset(("message", "tool_call", "message_content"))
_MAX_STEPS = 12
_REDACTED = "__REDACTED__"

Events = list[tuple[Any, dict[str, Any]]]


def span_of(span: Span, time: Any, events: Events) -> Span:
    """Completes a span from its attributes, which are in `source`, and its events."""
    attributes = span.source
    for name, more in events:
        if name in _CONTENT_EVENTS:
            attributes.update(more)
    may_have_content = events or _OF_A_MODEL.search(" " + " ".join(attributes))
    asked, answer = _content(attributes, events) if may_have_content else (None, None)
    stated = _is_call(attributes)
    has_content = asked is not None or answer is not None
    span.is_call = stated or (stated is None and has_content and _names_gen_ai(attributes, events))
    if span.is_call:
        asked = attributes.get("input.value") if asked is None else asked
        answer = attributes.get("output.value") if answer is None else answer
    span.failed = span.failed or "error.type" in attributes
    span.request_id = as_name(attributes.get("tokentriage.request.id"))
    span.response_id = as_name(attributes.get("gen_ai.response.id"))
    span.fields = {
        "prompt": None if asked == _REDACTED else asked,
        "response": None if answer == _REDACTED else answer,
        "system": attributes.get("gen_ai.system_instructions"),
        "model": first(attributes, *_MODELS),
        "ts": time,
        "tags": first(attributes, "tag.tags", "langfuse.trace.tags"),
    }
    return span


def event_of(
    name: Any, trace_id: str, span_id: str, time: Any, body: Fields, attributes: Fields
) -> Span | MessageEvent | None:
    """What a log record says of a call, if anything."""
    name = name or attributes.get("event.name")
    if name == _DETAILS_EVENT:
        event = Span(trace_id=trace_id, span_id=span_id, is_event=True, source=body | attributes)
        return span_of(event, time, [])
    if message := _message_of(name, body or attributes):
        return MessageEvent(trace_id, span_id, time, *message)
    return None


def _message_of(name: Any, body: dict[str, Any]) -> tuple[dict[str, Any], bool] | None:
    """The message in a per-message event, and whether it is the answer."""
    body = mapping_of(body.get("gen_ai.event.content")) or body
    if name == "gen_ai.choice" and not body.get("index"):
        message = mapping_of(body.get("message")) or {"content": first(body, "message", "content")}
        return {"tool_calls": body.get("tool_calls"), **message, "role": "assistant"}, True
    if type(name) is str and name in _ROLE_OF_EVENT:
        return {"content": None, **body, "role": _ROLE_OF_EVENT[name]}, False
    return None


def with_content(messages: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """None for the bare roles and tool names that are logged when content capture is off."""
    for message in messages:
        if first(message, "content", "parts", "refusal") not in (None, _REDACTED):
            return messages
        for call in (*objects_in(message.get("tool_calls")), message):
            if "arguments" in (mapping_of(first(call, "function", "function_call")) or call):
                return messages
    return None


def _is_call(attributes: dict[str, Any]) -> bool | None:
    for key, kinds in _CALL_KINDS.items():
        if key in attributes:
            return as_text(attributes[key]).lower().endswith(kinds)
    return None


def _names_gen_ai(attributes: dict[str, Any], events: Events) -> bool:
    names = [*attributes, *(as_text(name) for name, _ in events)]
    return any(name.startswith(("gen_ai.", "llm.")) for name in names)


def _content(attributes: dict[str, Any], events: Events) -> tuple[Any, Any]:
    listed = [key for key in attributes if key.startswith(_LISTS)]
    if not listed and not events:
        return first(attributes, *_INPUTS), _vercel_answer(attributes) or first(
            attributes, *_OUTPUTS
        )
    prompts, completions, inputs, outputs = (_listed(attributes, listed, each) for each in _LISTS)
    logged = [found for name, body in events if (found := _message_of(name, body))]
    asked = with_content(prompts or inputs or [each for each, is_answer in logged if not is_answer])
    answers = completions[:1] or outputs or [each for each, is_answer in logged if is_answer]
    answer = with_content([{"role": "assistant", **each} for each in answers])
    return (
        asked or first(attributes, *_INPUTS),
        answer or _vercel_answer(attributes) or first(attributes, *_OUTPUTS),
    )


def _vercel_answer(attributes: dict[str, Any]) -> dict[str, Any] | None:
    text = first(attributes, "ai.response.text", "ai.response.object")
    calls = embedded(attributes.get("ai.response.toolCalls"))
    if text is None and not calls:
        return None
    return {"role": "assistant", "content": text, "tool_calls": calls}


def _listed(attributes: dict[str, Any], keys: list[str], prefix: str) -> list[dict[str, Any]]:
    """Rebuilds messages from keys such as `gen_ai.prompt.0.tool_calls.1.name`."""
    root: dict[str, Any] = {}
    for key in (key for key in keys if key.startswith(prefix)):
        steps = [step for step in key[len(prefix) :].split(".") if step not in _FILLER]
        if not 1 < len(steps) < _MAX_STEPS or not _is_index(steps[0]):
            continue
        node = root
        for step in steps[:-1]:
            if type(node.get(step)) is not dict:
                node[step] = {}
            node = node[step]
        node[steps[-1]] = attributes[key]
    messages = objects_in(_with_lists(root)) if root else []
    for message in messages:
        if "contents" in message:
            message["parts"] = message.pop("contents")
    return messages


def _is_index(step: str) -> bool:
    return step.isdecimal() and len(step) < 10


def _with_lists(node: dict[str, Any]) -> Any:
    children = {
        key: _with_lists(child) if type(child) is dict else child for key, child in node.items()
    }
    if children and all(map(_is_index, children)):
        return [children[key] for key in sorted(children, key=int)]
    return children
