"""Messages spread over indexed attributes, as OpenInference and OpenLLMetry write them.

They take an attribute for each field, so a long chat soon meets the SDK's limits.
"""

from typing import Any

from venire.sources.decoding import Cut, decode_request, stored_as_json
from venire.sources.decoding.text import TRUNCATED
from venire.sources.fragments import Span
from venire.sources.parsing import as_text, embedded, unquoted
from venire.sources.values import first, mapping_of, objects_in

_LISTS = ("gen_ai.prompt.", "gen_ai.completion.", "llm.input_messages.", "llm.output_messages.")
_TOOL_LISTS = ("llm.tools.", "llm.request.functions.")
_FILLER = frozenset(("message", "tool_call", "message_content"))
_MAX_STEPS = 12
_NEAR_THE_LIMIT = 100  # which is 128 attributes of a span, unless it is set
_DROPPED = Cut(
    "The tracing SDK dropped some of the messages at its limit on a span's attributes. Raise "
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT."
)


def with_content(messages: list[dict[str, Any]]) -> list[dict[str, Any]] | None:
    """None for the bare roles and tool names that are logged when content capture is off."""
    for message in messages:
        if first(message, "content", "parts", "refusal") is not None:
            return messages
        for call in (*objects_in(message.get("tool_calls")), message):
            if "arguments" in (mapping_of(first(call, "function", "function_call")) or call):
                return messages
    return None


def unless_cut(answer: Any) -> Any:
    """The SDK cuts without a mark, so all that shows is a round length that ends in mid-sentence.

    This is no sign in a prompt: applications cut documents to such lengths themselves.
    """
    if type(answer) is not str or (length := len(answer)) < 256:
        return answer
    is_round = length % 500 == 0 or length.bit_count() == 1
    return TRUNCATED if is_round and (answer[-1].isalnum() or answer[-1] in " ,") else answer


def whole_value(attributes: dict[str, Any], side: str) -> Any:
    """OpenInference's `input.value` or `output.value`."""
    value = attributes.get(f"{side}.value")
    if type(value) is not str or attributes.get(f"{side}.mime_type") != "application/json":
        return value
    if not value.startswith(("[", "{")):
        return unquoted(value)
    return TRUNCATED if embedded(value) is value else stored_as_json(value)


def indexed_content(span: Span) -> tuple[Any, Any]:
    """The call's input and output. Each is a Cut if it may not be whole, or None if absent."""
    attributes = span.source
    if not (keys := [key for key in attributes if key.startswith(_LISTS)]):
        return None, None
    prompts, completions, inputs, outputs = (_listed(attributes, keys, each) for each in _LISTS)
    asked: Any = with_content(list((prompts or inputs).values()))
    answers = list(completions.values())[:1] or _first_choice(list(outputs.values()), attributes)
    answer: Any = with_content(
        [{"role": "assistant", "type": "message", **each} for each in answers]
    )
    if asked and _has_gaps(prompts or inputs, span, is_answered=bool(answer)):
        asked = _DROPPED
    if span.lost_attributes and not answer:
        answer = _DROPPED
    elif answer and unless_cut(answer[-1].get("content")) is TRUNCATED:
        answer = TRUNCATED
    # JSON that was cut shows the limit on length, and so which plain texts were cut too.
    cut_at = {
        len(attributes[f"{side}.value"])
        for side in ("input", "output")
        if whole_value(attributes, side) is TRUNCATED
    }
    for key in keys if cut_at else ():
        if type(text := attributes[key]) is str and len(text) in cut_at:
            asked, answer = (
                (asked, TRUNCATED) if key.startswith(_LISTS[1::2]) else (TRUNCATED, answer)
            )
    return asked, answer


def _has_gaps(messages: dict[int, Any], span: Span, *, is_answered: bool) -> bool:
    """At their limit, some SDKs drop the oldest attributes and others the newest."""
    attributes, last = span.source, messages[max(messages)]
    if last == {"role": "user"}:
        return True
    if not span.lost_attributes:  # but not every export says so
        is_long = len(attributes) >= _NEAR_THE_LIMIT
        whole = decode_request(whole_value(attributes, "input") if is_long else None)
        return len(whole.messages) > len(messages) or (is_long and min(messages) > 1)
    # Only OpenLLMetry is known to set its attributes in order: first message first, answer last.
    is_unbroken = (
        list(messages) == list(range(len(messages))) and "gen_ai.prompt.0.role" in attributes
    )
    return not (is_answered and is_unbroken)


def _first_choice(outputs: list[dict[str, Any]], attributes: dict[str, Any]) -> list[Any]:
    """OpenInference lists a call's choices in the same way as the items of one answer."""
    if len(outputs) < 2:
        return outputs
    body = as_text(attributes.get("output.value"))  # not parsed, as it may be cut
    if '"choices":' in body or '"generations":' in body:
        return outputs[:1]
    texts = sum(
        "content" in each
        or any(part.get("type") == "text" for part in objects_in(each.get("parts")))
        for each in outputs
    )
    return outputs[:1] if texts > 1 and '"output":' not in body else outputs


def indexed_tools(attributes: dict[str, Any]) -> Any:
    keys = [key for key in attributes if key.startswith(_TOOL_LISTS)]
    if not keys:
        return mapping_of(attributes.get("llm.invocation_parameters")).get("tools")
    listed = (tool for each in _TOOL_LISTS for tool in _listed(attributes, keys, each).values())
    return [mapping_of(tool.get("tool")).get("json_schema") or tool for tool in listed]


def _listed(attributes: dict[str, Any], keys: list[str], prefix: str) -> dict[int, dict[str, Any]]:
    """Rebuilds items, by index, from keys such as `gen_ai.prompt.0.tool_calls.1.name`."""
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
    items = {int(index): _with_lists(root[index]) for index in sorted(root, key=int)}
    messages = {index: item for index, item in items.items() if type(item) is dict}
    for message in messages.values():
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
