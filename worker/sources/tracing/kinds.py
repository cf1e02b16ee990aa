"""Agents, tools and retrievers in span attributes."""

from typing import Any, Literal

from venire.sources.fragments import Span
from venire.sources.parsing import as_text, embedded, unquoted
from venire.sources.tracing.indexed import whole_value
from venire.sources.values import as_name, first, objects_in

KINDS: dict[str, Literal["agent", "tool", "retriever"]] = {
    **dict.fromkeys(("agent", "invoke_agent"), "agent"),
    **dict.fromkeys(("tool", "execute_tool", "ai.toolcall"), "tool"),
    **dict.fromkeys(("retriever", "reranker", "retrieval"), "retriever"),
}

_KIND_KEYS = (
    *("openinference.span.kind", "langfuse.observation.type", "ai.operationId"),
    *("gen_ai.operation.name", "traceloop.span.kind"),
)
_NAMES = {
    "agent": ("gen_ai.agent.name", "agent.name", "agent_name", "traceloop.entity.name"),
    "tool": ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name"),
}
_INPUTS = (
    *("gen_ai.tool.call.arguments", "ai.toolCall.args", "tool_arguments"),
    *("gcp.vertex.agent.tool_call_args", "gen_ai.retrieval.query.text", "traceloop.entity.input"),
)
_OUTPUTS = (
    *("gen_ai.tool.call.result", "ai.toolCall.result", "tool_response"),
    *("gcp.vertex.agent.tool_response", "gen_ai.retrieval.documents", "traceloop.entity.output"),
)
_DOCUMENTS = ("retrieval.documents.", "reranker.output_documents.")
_ADK_SUMMARY = "(merged"  # a span that repeats the results of tools that ran side by side
_HANDOFF = "handoff to "  # in openai-agents, a span that repeats a call to `transfer_to_...`


def describe(span: Span, inputs: list[Any], outputs: list[Any]) -> None:
    """Sets the kind of a span that is no model call, and adds its input and its output."""
    attributes = span.source
    if stated := first(attributes, *_KIND_KEYS):
        span.kind = KINDS.get(as_text(stated).lower())
    elif "gen_ai.tool.name" in attributes:
        span.kind = "tool"
    if span.kind in _NAMES:
        span.actor = as_name(first(attributes, *_NAMES[span.kind]))
        if (span.actor or span.name or "").startswith((_ADK_SUMMARY, _HANDOFF)):
            span.kind = None
    if span.kind or span.is_entry or not span.parent_id:
        asked = first(attributes, *_INPUTS), whole_value(attributes, "input"), _question(span)
        gave = (
            _documents(attributes),
            first(attributes, *_OUTPUTS),
            whole_value(attributes, "output"),
        )
        inputs += [value for value in asked if value is not None]
        outputs += [unquoted(value) for value in gave if value is not None]
    elif "input.value" in attributes and "input.mime_type" not in attributes:
        inputs.append(attributes["input.value"])  # a chain's question, where the root has none


def _question(span: Span) -> list[Any] | None:
    """pydantic-ai logs no input on a call that fails, so only the agent's span may have it."""
    start = span.source.get("pydantic_ai.new_message_index", 0)
    if not (span.failed and type(start) is int):
        return None
    messages = objects_in(embedded(span.source.get("pydantic_ai.all_messages")))
    return [each for each in messages[start:] if each.get("role") == "user"][:1] or None


def _documents(attributes: dict[str, Any]) -> list[Any] | None:
    """OpenInference gives each document attributes of its own, by number."""
    numbered = {
        int(number): text
        for key, text in attributes.items()
        if key.startswith(_DOCUMENTS) and key.endswith(".document.content")
        if (number := key.split(".")[2]).isdecimal() and len(number) < 9
    }
    return [numbered[number] for number in sorted(numbered)] or None
