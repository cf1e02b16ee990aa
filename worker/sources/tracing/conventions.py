"""Model calls in span attributes: gen_ai, OpenLLMetry, OpenInference, Langfuse and Vercel."""

import re
from typing import Any

from venire.sources.decoding import Copies, Cut, response_id_in, stored_as_json
from venire.sources.decoding.kinds import stated_role
from venire.sources.decoding.requests import continues
from venire.sources.decoding.text import TRUNCATED
from venire.sources.fragments import Fields, MessageEvent, Span
from venire.sources.metadata import Attributes
from venire.sources.parsing import as_text, embedded
from venire.sources.tracing.indexed import (
    indexed_content,
    indexed_tools,
    unless_cut,
    whole_value,
    with_content,
)
from venire.sources.tracing.kinds import describe
from venire.sources.values import as_group_id, as_name, first, mapping_of, objects_in, text_or_none

SESSION_ATTRIBUTES = (
    *("session.id", "langfuse.session.id", "gen_ai.conversation.id"),
    *("ai.telemetry.metadata.sessionId", "traceloop.association.properties.session_id"),
    "langsmith.metadata.session_id",
)

_DETAILS_EVENT = "gen_ai.client.inference.operation.details"

_ROLE_OF_EVENT = {
    f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")
}
_CONTENT_EVENTS = (_DETAILS_EVENT, "gen_ai.content.prompt", "gen_ai.content.completion")

_OPERATIONS = (
    *("chat", "completion", "generate_content", "generate_content_stream"),
    *("response", "responses", "messages"),
)
# The first of these attributes that a span has says whether it is a model call.
CALL_KINDS = {
    "openinference.span.kind": ("llm",),
    "langfuse.observation.type": ("generation",),
    "ai.operationId": (".dogenerate", ".dostream"),
    "gen_ai.operation.name": _OPERATIONS,
    "llm.request.type": _OPERATIONS,
    "traceloop.span.kind": ("llm",),
}
_INPUTS = (
    *("gen_ai.input.messages", "gen_ai.prompt", "ai.prompt.messages"),
    *("langfuse.observation.input", "gcp.vertex.agent.llm_request"),
)
_OUTPUTS = ("gen_ai.completion", "langfuse.observation.output", "gcp.vertex.agent.llm_response")
_MODELS = (
    *("gen_ai.response.model", "llm.model_name", "langfuse.observation.model.name"),
    *("gen_ai.request.model", "ai.model.id"),
)
_MAY_BE_TEXT = ("gen_ai.prompt", "gen_ai.completion")
_OF_A_MODEL = re.compile(r" (?:gen_ai|llm|ai|langfuse|gcp)\.")  # how all those keys begin

_BLANKED = Cut(
    "LiteLLM's otel callback logs the tool calls and results in a Responses request as blank "
    "messages. Use its generic_api callback."
)
_BROKEN_STREAM = Cut("The stream ended, or the application left it, before the answer was whole.")

Events = list[tuple[Any, dict[str, Any]]]


def span_of(span: Span, time: Any, events: Events, tracer_version: str = "") -> Span:
    """Completes a span from its attributes, which are in `source`, and its events."""
    attributes = span.source
    for name, more in events:
        if name in _CONTENT_EVENTS:
            attributes.update(more)
    stated = states_a_call(attributes)
    may_have_content = stated or events or _OF_A_MODEL.search(" " + " ".join(attributes))
    asked, answer = _content(span, events) if may_have_content else ([], [])
    has_content = bool(asked or answer)
    span.is_call = stated or (stated is None and has_content and _names_gen_ai(attributes, events))
    span.failed = span.failed or "error.type" in attributes
    span.request_id = as_name(attributes.get("tokentriage.request.id"))
    span.response_id = as_name(attributes.get("gen_ai.response.id"))
    span.fields = {
        "system": _json(attributes, "gen_ai.system_instructions"),
        "model": first(attributes, *_MODELS),
        "ts": time,
        "tags": first(attributes, "tag.tags", "langfuse.trace.tags"),
        "metadata": Attributes(attributes),
    }
    span.session = as_group_id(first(attributes, *SESSION_ATTRIBUTES))
    if span.failed:
        span.error = _error(span, events)
        # OpenInference takes the model's name from the response, which a failed call lacks.
        settings = mapping_of(attributes.get("llm.invocation_parameters"))
        span.fields["model"] = span.fields["model"] or settings.get("model")
    if span.is_call:
        output = whole_value(attributes, "output")
        span.fields |= {
            "response_id": span.response_id
            or attributes.get("ai.response.id")
            or response_id_in(output),
            "tools": first(attributes, "gen_ai.tool.definitions", "ai.prompt.tools")
            or indexed_tools(attributes),
            "output_tools": _output_tools(attributes),
            "agent": attributes.get("gen_ai.agent.name"),
        }
        asked.append(whole_value(attributes, "input"))
        answer.insert(0 if span.lost_attributes else len(answer), output)
        span.continues = _continues(attributes)
        if _blanks_items(attributes):
            asked = [_BLANKED]
        if _stream_broke(attributes) or _langfuse_stream_broke(span, tracer_version):
            answer = [_BROKEN_STREAM]
    else:
        if span.name == "raw_gen_ai_request":  # LiteLLM's child of a call, as llm.PROVIDER.KEY
            span.continues = continues({key.split(".")[-1]: attributes[key] for key in attributes})
        describe(span, asked, answer)
    if asked or answer:
        span.fields |= {"prompt": Copies(asked), "response": Copies(answer)}
    return span


def _continues(attributes: dict[str, Any]) -> bool:
    settings = attributes.get("llm.invocation_parameters")
    if type(settings) is str and ("resp_" in settings or "conv_" in settings):
        return continues(mapping_of(settings))
    return bool(embedded(attributes.get("langfuse.observation.metadata.previous_response_id")))


def _blanks_items(attributes: dict[str, Any]) -> bool:
    if attributes.get("llm.request.type") not in ("responses", "aresponses"):
        return False
    messages = objects_in(embedded(attributes.get("gen_ai.input.messages")))
    blank = [{"type": "text", "content": ""}]
    return any(each.get("role") == "user" and each.get("parts") == blank for each in messages)


def _stream_broke(attributes: dict[str, Any]) -> bool:
    """OpenLLMetry gives such a span the status OK, and the answer an empty finish reason."""
    if attributes.get("gen_ai.is_streaming") is not True:
        return False
    answers = objects_in(embedded(attributes.get("gen_ai.output.messages")))
    return bool(answers) and answers[0].get("finish_reason") == ""


def _langfuse_stream_broke(span: Span, version: str) -> bool:
    """From version 4, its OpenAI client logs a finish reason or usage for each whole stream."""
    keys, prefix = span.source.keys(), "langfuse.observation."
    if "langfuse.observation.completion_start_time" not in keys:
        return False
    settings = as_text(span.source.get(f"{prefix}model.parameters"))
    is_its_client = span.name == "OpenAI-generation" or '"max_tokens": "Infinity"' in settings
    ends = ("metadata.finish_reason", "usage_details", "metadata")  # the last, if it was masked
    major = version.partition(".")[0]
    is_recent = major.isdecimal() and major not in ("0", "1", "2", "3")
    return is_its_client and is_recent and keys.isdisjoint(prefix + it for it in ends)


def _error(span: Span, events: Events) -> str | None:
    raised = next((body for name, body in reversed(events) if name == "exception"), {})
    parts = [text_or_none(raised.get(f"exception.{part}")) for part in ("type", "message")]
    stated = first(span.source, "otel.status_description", "error.type")
    return span.error or ": ".join(filter(None, parts)) or text_or_none(stated)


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
        beside = {key: body.get(key) for key in ("tool_calls", "finish_reason")}
        return {**beside, **message, "role": "assistant"}, True
    if type(name) is str and name in _ROLE_OF_EVENT:
        return {"content": None, **body, "role": _ROLE_OF_EVENT[name]}, False
    return None


def states_a_call(attributes: dict[str, Any]) -> bool | None:
    for key, kinds in CALL_KINDS.items():
        if key in attributes:
            return as_text(attributes[key]).lower().endswith(kinds)
    return None


def _names_gen_ai(attributes: dict[str, Any], events: Events) -> bool:
    names = [*attributes, *(as_text(name) for name, _ in events)]
    return any(name.startswith(("gen_ai.", "llm.")) for name in names)


def _content(span: Span, events: Events) -> tuple[list[Any], list[Any]]:
    """The copies that a span has of its call's input, and of its output, best first."""
    attributes = span.source
    asked, answer = ([copy] for copy in indexed_content(span))
    if "events" in attributes:  # pydantic-ai's first format
        events = events + [
            (e.get("event.name"), e) for e in objects_in(embedded(attributes["events"]))
        ]
    if logged := [found for name, body in events if (found := _message_of(name, body))]:
        asked.append(with_content([each for each, is_answer in logged if not is_answer]))
        answer.append(with_content([each for each, is_answer in logged if is_answer]))
    asked += [_json(attributes, key) for key in _INPUTS if key in attributes]
    answer.append(_vercel_answer(attributes))
    if "gen_ai.output.messages" in attributes:
        answer.append(unless_cut(_as_answers(_json(attributes, "gen_ai.output.messages"))))
    answer += [unless_cut(_json(attributes, key)) for key in _OUTPUTS if key in attributes]
    asked, answer = ([copy for copy in copies if copy is not None] for copies in (asked, answer))
    return asked, answer


def _json(attributes: dict[str, Any], key: str) -> Any:
    value = attributes.get(key)
    if type(value) is not str:
        return value
    if key.startswith("langfuse."):
        return stored_as_json(value)
    if key not in _MAY_BE_TEXT and value.startswith(("[{", '{"')):
        return TRUNCATED if (inner := embedded(value)) is value else inner
    return value


def _as_answers(messages: Any) -> Any:
    """The model wrote these, even if their role is missing or is an agent's name."""
    if type(messages) is not list or any(map(stated_role, objects_in(messages))):
        return messages
    return [
        it | {"role": "assistant"} if type(it) is dict and "parts" in it else it for it in messages
    ]


def _output_tools(attributes: dict[str, Any]) -> list[Any]:
    """The tools by which pydantic-ai has a model give its answer."""
    parameters = mapping_of(attributes.get("model_request_parameters"))
    return [tool.get("name") for tool in objects_in(parameters.get("output_tools"))]


def _vercel_answer(attributes: dict[str, Any]) -> dict[str, Any] | None:
    text = unless_cut(first(attributes, "ai.response.text", "ai.response.object"))
    calls = embedded(attributes.get("ai.response.toolCalls"))
    if text is None and not calls:
        return None
    if type(calls) is str:
        return {"role": "assistant", "content": TRUNCATED}
    return {"role": "assistant", "content": text, "tool_calls": calls}
