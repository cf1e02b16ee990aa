"""From the values that a schema has found to a Record."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from venire.judges import Record, ToolCall, TraceStep, Turn
from venire.judges.sections import spelled
from venire.sources.dates import Dates
from venire.sources.decoding import Cut, Decoded, decode_request, decode_response
from venire.sources.decoding.history import add_history
from venire.sources.decoding.kinds import plain_message
from venire.sources.decoding.media import is_blob
from venire.sources.decoding.messages import MessageDecoder
from venire.sources.decoding.requests import LACKS_HISTORY, continues
from venire.sources.decoding.responses import is_own_json
from venire.sources.decoding.text import is_prose
from venire.sources.fragments import ANSWERS, LABELS, Fields
from venire.sources.gaps import group_of
from venire.sources.items import CALL_FAILED, FAILED_CALL, JUDGE_CALL, BadInput, Skipped
from venire.sources.literals import structure_in
from venire.sources.metadata import as_metadata, session_in
from venire.sources.parsing import as_text, unquoted
from venire.sources.turns import take_answer, take_last_answer, turns_after_the_answer, turns_of
from venire.sources.values import as_group_id, as_id, as_name, as_tags, first
from venire.transports import JUDGE_MARK

_GROUPING = frozenset(("session", "trace_id", "agent", "metadata"))
_BARE = frozenset(("id", "prompt", "response", "messages"))
_PLAIN_PAIR = LABELS | {"prompt", "response", "reference", "context"}
_PLAIN_CHAT = LABELS | {"messages"}
_ASKED = LABELS | {"prompt", "messages", "system", "history", "tools"}
_SIDE_FIELDS = ("reference", "context", "response_a", "response_b", "tool_calls", "state", "tools")
_OUTPUT_TOOL = "final_result"  # by which pydantic-ai has a model give a structured answer
_ESCAPES = re.compile(r"\\(?:u[0-9a-f]{4}|n)")
_ERROR_STATUS = re.compile(r"error|errored|exception|timeout|timed.out|[45]\d\d(\.0)?")
_NO_ERROR = frozenset(
    ("", "-", "0", "0.0", "no", "false", "null", "none", "nan", "n/a", "{}", "[]")
)


def assemble(fields: Fields, dates: Dates) -> Record | Skipped:
    """The record's id is empty if the log gives none.

    Most logs hold plain text, which takes a short way to the same result.
    """
    prompt, response = fields.get("prompt"), fields.get("response")
    reference, context = fields.get("reference"), fields.get("context")
    messages: tuple[Turn, ...] = ()
    if type(prompt) is str and type(response) is str and _PLAIN_PAIR.issuperset(fields):
        if not (
            is_prose(prompt)
            and (is_prose(response) or is_own_json(response))
            and (reference is None or _is_plain(reference))
            and (context is None or _is_plain(context))
        ):
            return _assemble_fully(fields, dates)
        if type(context) is list:
            context = "\n\n".join(context)
    elif "status" in fields or "error" in fields:
        rest = {field: fields[field] for field in fields if field not in ("status", "error")}
        return FAILED_CALL if _logs_a_failure(fields) else assemble(rest, dates)
    elif _PLAIN_CHAT.issuperset(fields) and (turns := _plain_chat(fields.get("messages"))):
        if is_judge_call(turns):
            return JUDGE_CALL
        prompt, response = turns[-2].text, turns[-1].text
        messages = tuple(turns[:-1]) if len(turns) > 2 else ()
    else:
        return _assemble_fully(fields, dates)
    row_id = as_id(fields.get("id")) or ""
    if _BARE.issuperset(fields):
        return Record(row_id, prompt, response, messages)
    record = Record(
        row_id,
        prompt,
        response,
        messages,
        reference=reference,
        context=context,
        model=as_name(fields["model"]) if "model" in fields else None,
        ts=dates.read(ts) if (ts := fields.get("ts")) else None,
        case=as_id(fields["case"]) if "case" in fields else None,
        tags=as_tags(fields["tags"]) if "tags" in fields else (),
        response_id=as_name(fields["response_id"]) if "response_id" in fields else None,
    )
    return record if _GROUPING.isdisjoint(fields) else _with_grouping(record, fields)


def failed_row(fields: Fields, dates: Dates) -> Skipped:
    """A failed call is not judged, but its question and its error are steps of its session."""
    trace_id, session = group_of(fields)
    if not (trace_id or session):
        return FAILED_CALL
    part = Record("", trace_id=trace_id, session=session)
    asked = {field: fields[field] for field in fields.keys() & _ASKED}
    with suppress(BadInput):
        if type(found := assemble(asked | {"response": None}, dates)) is Record:
            part = found
    error = TraceStep("error", _error_in(fields) or CALL_FAILED, failed=True)
    return replace(FAILED_CALL, parts=(replace(part, steps=(error,)),))


def _with_grouping(record: Record, fields: Fields) -> Record:
    """Adds what the record belongs to, and is chosen by."""
    metadata = as_metadata(fields["metadata"]) if "metadata" in fields else {}
    return replace(
        record,
        session=as_group_id(fields.get("session")) or session_in(metadata),
        trace_id=as_group_id(fields.get("trace_id")),
        agent=as_name(fields.get("agent")),
        metadata=metadata,
    )


def _is_plain(value: Any) -> bool:
    if type(value) is list:
        return all(type(each) is str and is_prose(each) and not is_blob(each) for each in value)
    return type(value) is str and is_prose(value)


def is_judge_call(turns: Sequence[Turn]) -> bool:
    """Only the system text counts: a user must not escape judgment by typing the mark."""
    for turn in turns:
        if turn.role != "system":
            break
        if turn.text.startswith(JUDGE_MARK):
            return True
    return False


def _plain_chat(messages: Any) -> list[Turn] | None:
    """The turns of a chat in prose alone that ends with a question and its answer."""
    if type(messages) is not list or len(messages) < 2:
        return None
    turns = []
    for message in messages:
        if (plain := plain_message(message)) is None:
            return None
        turns.append(Turn(*plain))
    return turns if turns[-1].role == "assistant" and turns[-2].role == "user" else None


def _logs_a_failure(fields: Fields) -> bool:
    """Beside an answer, `failed` or an error's text may be a test's result, not the call's."""
    status = as_text(fields.get("status")).strip().lower()
    if _ERROR_STATUS.fullmatch(status):
        return True
    error = _error_in(fields)
    if (response := fields.get("response")) is None:
        answered = "response" not in fields and any(map(fields.get, ANSWERS))
        return not answered and (bool(error) or status in ("failed", "failure"))
    return bool(error) and as_text(response).strip() in ("", "{}", error)


def _error_in(fields: Fields) -> str:
    error = as_text(fields.get("error")).strip()
    return "" if error.lower() in _NO_ERROR else error


def _assemble_fully(fields: Fields, dates: Dates) -> Record | Skipped:
    fields = _without_quoting(fields)
    get = fields.get
    request = _request(fields)
    answer = decode_response(get("response"), request)
    if answer.failed or request.failed:
        return FAILED_CALL
    body = answer.body
    if type(body.get("instructions")) is str and not request.has_system:
        request.messages[:0] = decode_request(None, system=body["instructions"]).messages
    turns = turns_of(request.messages)
    if is_judge_call(turns):
        return JUDGE_CALL
    later: tuple[Turn, ...] = ()
    if "response" in fields or "response_a" in fields:
        response, calls = take_answer(request, answer, turns)
    else:
        later = turns_after_the_answer(turns)
        response, calls = take_last_answer(turns, 0, several=False) or (None, ())
    is_step = answer.is_chat and calls and not (response or "").strip()
    prompt = _last_question(fields, request, turns)
    model = get("model") or first(body, "model", "modelVersion", "model_version")
    ts = get("ts") or first(body, "created", "created_at", "createTime")
    is_sequel = get("continues") or continues(request.body) or continues(body)
    lacks_history = is_sequel and not get("history")
    record = Record(
        id=as_id(get("id")) or as_name(first(body, "id", "responseId")) or "",
        prompt=prompt,
        response=response,
        messages=() if turns == [Turn("user", prompt or "")] else tuple(turns),
        tool_calls=calls,
        model=as_name(model or request.body.get("model")),
        ts=dates.read(ts) if ts else None,
        case=as_id(fields["case"]) if "case" in fields else None,
        tags=() if get("tags") is None else as_tags(fields["tags"]),
        tool_step=bool(is_step) and not _gives_the_output(calls, get("output_tools") or ()),
        has_media=request.has_media or answer.has_media,
        tools=tuple(request.tools or answer.tools),
        response_id=as_name(get("response_id")) or answer.response_id,
        refused=_refusal(request) or _refusal(answer) or (LACKS_HISTORY if lacks_history else None),
        later=later,
    )
    if not _GROUPING.isdisjoint(fields):
        record = _with_grouping(record, fields)
    has_more = [*map(get, _SIDE_FIELDS)].count(None) < len(_SIDE_FIELDS)
    return _with_side_fields(record, fields, request) if has_more else record


def _with_side_fields(record: Record, fields: Fields, request: Decoded) -> Record | Skipped:
    """Adds all that is not the conversation itself."""
    pair = [decode_response(fields.get(key), request) for key in ("response_a", "response_b")]
    if pair[0].failed or pair[1].failed:
        return FAILED_CALL
    decoder = MessageDecoder()
    decoder.begin("assistant")
    if fields.get("tool_calls") and not record.tool_calls:
        decoder.add_calls(fields["tool_calls"])
    decoder.add_tools(fields.get("tools"))
    reference, context, state = map(fields.get, ("reference", "context", "state"))
    if reference is not None:
        is_data = type(reference) in (list, dict)
        reference = decoder.data(reference) if is_data else decoder.text(reference)
    everything = (*pair, decoder.decoded)
    return replace(
        record,
        tool_calls=record.tool_calls or turns_of(decoder.decoded.messages)[0].tool_calls,
        reference=reference,
        context=None if context is None else context_text(decoder, context),
        response_a=_candidate(pair[0]),
        response_b=_candidate(pair[1]),
        state=None if state is None else decoder.data(state),
        tools=tuple(decoder.decoded.tools) or record.tools,
        has_media=record.has_media or any(each.has_media for each in everything),
        refused=record.refused or next(filter(None, map(_refusal, everything)), None),
    )


def _refusal(decoded: Decoded) -> tuple[str, str] | None:
    if (defect := decoded.defect) is None:
        return None
    return "incomplete" if type(defect) is Cut else "not_understood", defect.why


def _without_quoting(fields: Fields) -> Fields:
    """A logger may store text as JSON. Quotes around an answer alone may be the model's own."""
    prompt, response = fields.get("prompt"), fields.get("response")
    quoted = [
        text for text in (prompt, response) if type(text) is str and unquoted(text) is not text
    ]
    if not quoted:
        return fields
    has_escapes = _ESCAPES.search(quoted[0]) and "json" not in as_text(prompt).lower()
    if len(quoted) < 2 and not has_escapes:
        return fields
    texts = fields.keys() & {"prompt", "response", "reference"}
    return fields | {field: unquoted(fields[field]) for field in texts}


def _request(fields: Fields) -> Decoded:
    system, messages = fields.get("system"), fields.get("messages")
    request = decode_request(
        messages or fields.get("prompt"), system=system, as_messages=bool(messages)
    )
    if fields.get("history"):
        add_history(request, fields["history"], fields.get("response"))
    return request


def _last_question(fields: Fields, request: Decoded, turns: list[Turn]) -> str | None:
    """Some logs keep only the history in `messages`. Then `prompt` is added to the turns."""
    last = next((turn.text for turn in reversed(turns) if turn.role == "user"), None)
    if not fields.get("messages") or type(fields.get("prompt")) is not str:
        return last
    decoder = MessageDecoder(request)
    decoder.begin("user")
    prompt = decoder.text(fields["prompt"])
    is_asked = turns and (turns[-1].role in ("user", "tool") or turns[-1].tool_calls)
    if not is_asked and prompt.strip() not in (last or ""):
        turns.append(Turn("user", prompt))
    return prompt


def _gives_the_output(calls: Iterable[ToolCall], output_tools: Sequence[str]) -> bool:
    return any(call.name.startswith(_OUTPUT_TOOL) or call.name in output_tools for call in calls)


def context_text(decoder: MessageDecoder, value: Any) -> str:
    listed = structure_in(value)
    passages = [*map(_passage, listed)] if type(listed) is list else [value]
    if type(value) is str and not all(type(each) is str for each in passages):
        passages = [value]  # it is data, such as the rows of a query
    return "\n\n".join(map(decoder.text, passages))


def _passage(value: Any) -> Any:
    """A retrieved document's text, under what an answer might cite it by."""
    if type(value) is not dict:
        return value
    text = first(value, "page_content", "pageContent", "text", "content")
    if type(text) is not str:
        return value
    names = (value.get(key) for key in ("title", "source", "url"))
    return "\n".join([*(name for name in names if type(name) is str and name), text])


def _candidate(side: Decoded) -> str | None:
    """One side of a pair."""
    text, calls = take_answer(Decoded(), side, [])
    if not calls:
        return text
    return "\n".join(filter(None, [text, *(f"[tool call] {spelled(call)}" for call in calls)]))
