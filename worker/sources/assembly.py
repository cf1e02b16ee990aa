"""From the values that a schema has found to a Record."""

from collections.abc import Sequence
from typing import Any

from venire.judges import Record, ToolCall, Turn
from venire.judges.sections import spelled
from venire.sources.bodies import Answer, add_messages, add_request, add_system, answer_in
from venire.sources.dates import Dates
from venire.sources.fragments import LABELS, Fields
from venire.sources.items import FAILED_CALL, JUDGE_CALL, Skipped
from venire.sources.media import without_data_urls
from venire.sources.parsing import embedded
from venire.sources.transcript import Transcript, plain_turn
from venire.sources.values import as_id, as_name, as_tags, first
from venire.transports import JUDGE_MARK

_PLAIN_PAIR = LABELS | {"prompt", "response", "reference", "context"}
_PLAIN_CHAT = LABELS | {"messages"}
_JSON_OPENERS = '{["'


def assemble(fields: Fields, dates: Dates) -> Record | Skipped:
    """The record's id is empty if the log gives none.

    Most logs hold plain text, which takes a short way to the same result.
    """
    prompt, response = fields.get("prompt"), fields.get("response")
    reference, context = fields.get("reference"), fields.get("context")
    messages: tuple[Turn, ...] = ()
    if type(prompt) is str and type(response) is str and _PLAIN_PAIR.issuperset(fields):
        if (
            prompt[:1] in _JSON_OPENERS
            or (response[:1] in _JSON_OPENERS and _find_answer(response, is_chat=False))
            or not (reference is None or _is_plain(reference))
            or not (context is None or _is_plain(context))
            or without_data_urls(prompt) is not prompt
            or without_data_urls(response) is not response
        ):
            return _assemble_fully(fields, dates)
    elif _PLAIN_CHAT.issuperset(fields) and (turns := _plain_chat(fields.get("messages"))):
        if is_judge_call(turns):
            return JUDGE_CALL
        prompt, response = turns[-2].text, turns[-1].text
        messages = tuple(turns[:-1]) if len(turns) > 2 else ()
    else:
        return _assemble_fully(fields, dates)
    return Record(
        as_id(fields.get("id")) or "",
        prompt,
        response,
        messages,
        reference=reference,
        context=context,
        model=as_name(fields["model"]) if "model" in fields else None,
        ts=dates.read(ts) if (ts := fields.get("ts")) else None,
        case=as_id(fields["case"]) if "case" in fields else None,
        tags=as_tags(fields["tags"]) if "tags" in fields else (),
    )


def _is_plain(value: Any) -> bool:
    return type(value) is str and without_data_urls(value) is value


def _plain_chat(messages: Any) -> list[Turn] | None:
    """The turns of a chat in text alone that ends with a question and its answer."""
    if type(messages) is not list or len(messages) < 2:
        return None
    turns = []
    for message in messages:
        if (turn := plain_turn(message)) is None:
            return None
        turns.append(turn)
    return turns if turns[-1].role == "assistant" and turns[-2].role == "user" else None


def _assemble_fully(fields: Fields, dates: Dates) -> Record | Skipped:
    get = fields.get
    transcript = Transcript()
    request, prompt = _read_question(transcript, fields)
    answer = _find_answer(get("response"), is_chat=request is not None)
    if answer and answer.failed:
        return FAILED_CALL
    body = answer.body if answer else {}
    turns = transcript.turns
    if type(body.get("instructions")) is str and not (turns and turns[0].role == "system"):
        turns.insert(0, Turn("system", transcript.text(body["instructions"])))
    if is_judge_call(turns):
        return JUDGE_CALL
    response, calls = _read_answer(transcript, fields, answer)
    tool_step = bool(answer and calls and not (response or "").strip())
    if (listed := get("tool_calls")) and not calls:
        calls = tuple(transcript.calls(listed))
    if prompt and _is_new_question(prompt, turns):
        turns.append(Turn("user", prompt))
    if prompt is None:
        prompt = next((turn.text for turn in reversed(turns) if turn.role == "user"), None)
    model = get("model") or first(body, "model", "modelVersion", "model_version")
    ts = get("ts") or first(body, "created", "created_at", "createTime")
    return Record(
        id=as_id(get("id")) or as_name(first(body, "id", "responseId")) or "",
        prompt=prompt,
        response=response,
        messages=() if turns == [Turn("user", prompt or "")] else tuple(turns),
        tool_calls=calls,
        reference=_reference(transcript, get("reference")),
        context=_context(transcript, get("context")),
        response_a=_candidate(transcript, get("response_a")),
        response_b=_candidate(transcript, get("response_b")),
        state=None if get("state") is None else transcript.data(get("state")),
        model=as_name(model or (request or {}).get("model")),
        ts=dates.read(ts) if ts else None,
        case=as_id(get("case")),
        tags=() if get("tags") is None else as_tags(fields["tags"]),
        tool_step=tool_step,
        has_media=transcript.has_media,
    )


def _read_question(transcript: Transcript, fields: Fields) -> tuple[Fields | None, str | None]:
    """Returns the request's settings if it came as messages, and the prompt if it came as text."""
    messages, prompt = fields.get("messages"), fields.get("prompt")
    request: Fields | None = {}
    if type(messages) is list and messages:
        transcript.add(messages, "user")
    elif messages:
        if (request := add_request(transcript, messages)) is None:
            add_messages(transcript, messages)
    elif (request := add_request(transcript, prompt)) is None and prompt is not None:
        transcript.turns.append(Turn("user", transcript.text(prompt)))
    turns = transcript.turns
    if (system := fields.get("system")) and not (turns and turns[0].role == "system"):
        transcript.turns = []
        add_system(transcript, system)
        transcript.turns += turns
    return request, transcript.text(prompt) if messages and type(prompt) is str else None


def _is_new_question(prompt: str, turns: list[Turn]) -> bool:
    """Some logs keep only the history in `messages`, and what was just asked in `prompt`."""
    if turns and (turns[-1].role in ("user", "tool") or turns[-1].tool_calls):
        return False
    last_asked = next((turn.text for turn in reversed(turns) if turn.role == "user"), "")
    return prompt.strip() not in last_asked


def is_judge_call(turns: Sequence[Turn]) -> bool:
    """Only the system text counts: a user must not escape judgment by typing the mark."""
    for turn in turns:
        if turn.role != "system":
            break
        if turn.text.startswith(JUDGE_MARK):
            return True
    return False


def _find_answer(response: Any, *, is_chat: bool) -> Answer | None:
    if response is None:
        return None
    answer = answer_in(embedded(response), bare_messages=is_chat or type(response) is not str)
    if answer and answer.failed and type(response) is str and not is_chat:
        return None
    return answer


def _read_answer(
    transcript: Transcript, fields: Fields, answer: Answer | None
) -> tuple[str | None, tuple[ToolCall, ...]]:
    """Leaves in the transcript only what came before the answer."""
    turns = transcript.turns
    if answer is not None:
        if answer.messages is None:
            return None, ()
        asked = len(turns)
        transcript.add(answer.messages, "assistant")
        if turns[asked : 2 * asked] == turns[:asked]:  # the output repeats the conversation
            del turns[:asked]
        return _take_last_answer(turns, asked) or ("", ())
    if fields.get("response") is not None:
        response = transcript.text(fields["response"])
        if turns and turns[-1].role == "assistant" and turns[-1].text == response:
            return response, turns.pop().tool_calls
        return response, ()
    if "response" in fields or "response_a" in fields:
        return None, ()
    return _take_last_answer(turns, 0) or (None, ())


def _take_last_answer(turns: list[Turn], start: int) -> tuple[str, tuple[ToolCall, ...]] | None:
    end = len(turns)
    while end > start and turns[end - 1].role != "assistant":
        end -= 1
    if end == start:
        return None
    begin = end - 1
    while start and begin > start and turns[begin - 1].role == "assistant":
        begin -= 1  # one call's output may come as several items
    answer = turns[begin:end]
    del turns[begin:]
    if len(answer) == 1:
        return answer[0].text, answer[0].tool_calls
    text = "\n".join(turn.text for turn in answer if turn.text)
    return text, tuple(call for turn in answer for call in turn.tool_calls)


def _reference(transcript: Transcript, value: Any) -> Any:
    if value is None:
        return None
    return transcript.data(value) if type(value) in (list, dict) else transcript.text(value)


def _context(transcript: Transcript, value: Any) -> str | None:
    if type(value) is list:
        return "\n\n".join(map(transcript.text, value))
    return None if value is None else transcript.text(value)


def _candidate(transcript: Transcript, value: Any) -> str | None:
    """One side of a pair."""
    if value is None:
        return None
    side = Transcript()
    text, calls = _read_answer(side, {"response": value}, _find_answer(value, is_chat=False))
    transcript.has_media |= side.has_media
    if not calls:
        return text
    return "\n".join(filter(None, [text, *(f"[tool call] {spelled(call)}" for call in calls)]))
