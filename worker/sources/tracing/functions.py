"""A traced function's arguments and result, as LangSmith, MLflow and Phoenix log them."""

from typing import Any

from venire.sources.columns import field_of
from venire.sources.decoding import Cut
from venire.sources.decoding.bodies import (
    UNKNOWN_INPUT,
    UNKNOWN_OUTPUT,
    request_body,
    response_body,
)
from venire.sources.decoding.text import TRUNCATED
from venire.sources.fragments import Fields, Span
from venire.sources.literals import structure_in
from venire.sources.tracing.kinds import KINDS
from venire.sources.values import folded

_HIDDEN = Cut("The tracer hid the call's input or output. Turn that off, and export it again.")
_UNFINISHED = Cut("The call was exported before it had ended. Export it again.")
_APPLICATIONS = ("agent", "chain", "workflow", "task", "unknown")
_RESULT_NAMES = frozenset(("result", "text", "content", "generation"))
_SETTINGS = frozenset(("self", "config", "model", "modelname", "userid", "sessionid", "threadid"))


def add_function(span: Span, kind: str, arguments: Any, result: Any) -> Span:
    """Gives a span its text. An application's root stands in where no model call was logged."""
    span.kind = span.kind or KINDS.get(kind)
    if not (span.parent_id or span.is_call) and kind in _APPLICATIONS:
        has_ended = result is not None or span.failed
        span.is_call = span.stands_in = arguments is not None and has_ended
    if span.is_call:
        span.fields |= _asked(arguments) | _answered(result)
    else:
        span.fields = {"prompt": arguments, "response": result} | span.fields
    return span


def _asked(logged: Any) -> Fields:
    value = structure_in(logged)
    if value == {}:
        return {"prompt": _HIDDEN}
    if type(value) is not dict:
        return {"prompt": TRUNCATED if _is_cut(value) else logged}
    if request_body(value) is not UNKNOWN_INPUT:
        return {"prompt": value}
    given = {
        key: each
        for key, each in value.items()
        if type(each) in (str, list, dict) and each and folded(key) not in _SETTINGS
    }
    if len(given) == 1:
        [(key, only)] = given.items()
        if key == "prompts" and type(only) is list and len(only) == 1:  # LangChain's plain LLM
            [only] = only
        return {"prompt": only} if type(only) is str else _asked_as_structure(only)
    fields = {field_of(key) or "": each for key, each in given.items()}
    is_clear = len(fields) == len(given) and "prompt" in fields
    known = {"prompt", "history", "system", "context", "tools"}
    return fields if is_clear and fields.keys() <= known else {"prompt": UNKNOWN_INPUT}


def _asked_as_structure(value: Any) -> Fields:
    return _asked(value) if type(value) is dict else {"prompt": request_body(value)}


def _answered(logged: Any) -> Fields:
    value = structure_in(logged)
    if value is None or value == {}:
        return {"response": _UNFINISHED if value is None else _HIDDEN}
    if type(value) is not dict:
        return {"response": TRUNCATED if _is_cut(value) else logged}
    if response_body(value) is not UNKNOWN_OUTPUT:
        return {"response": value}
    names = [key for key in value if field_of(key) == "response" or key in _RESULT_NAMES]
    if len(names) != 1:
        return {"response": UNKNOWN_OUTPUT}
    contexts = (value[key] for key in value if field_of(key) == "context")
    retrieved = {"context": context} if (context := next(contexts, None)) else {}
    return retrieved | {"response": value[names[0]]}


def _is_cut(value: Any) -> bool:
    """Whether this is an object's text that no longer parses, as in a spreadsheet's long cell."""
    return type(value) is str and value.startswith(('{"', "{'"))
