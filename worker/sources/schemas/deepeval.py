"""deepeval's test runs, and those of its test cases that need more than column names."""

from typing import Any

from venire.sources.columns import Columns, from_cells, side_fields
from venire.sources.decoding import Unknown, role_of
from venire.sources.fragments import Fields, Fragment, Schema
from venire.sources.items import Cells
from venire.sources.literals import structure_in
from venire.sources.values import first, object_in, objects_in

_LISTS = ("testCases", "conversationalTestCases", "test_cases", "test_results")
_CALLS = ("tools_called", "toolsCalled")
_RETRIEVED = ("retrieval_context", "retrievalContext")
_ANSWERS = ("actual_output", "actualOutput")
_UNKNOWN_CALLS = Unknown("tools_called is no list of calls. Save the test cases as JSON.")


def _read(document: dict[str, Any]) -> list[Fragment] | None:
    run = object_in(document.get("testRunData")) or document
    cases = [case for key in _LISTS for case in objects_in(run.get(key))]
    if any(_turns(case) or "input" in case for case in cases):
        return [*map(_case, cases)]
    has_calls = first(document, *_ANSWERS) is not None and structure_in(first(document, *_CALLS))
    is_chat = _turns(document) and first(document, *_ANSWERS, "response") is None
    return [_case(document)] if has_calls or is_chat else None


def _turns(case: dict[str, Any]) -> list[dict[str, Any]]:
    turns = objects_in(structure_in(case.get("turns")))
    return turns if all(map(role_of, turns)) else []


def _case(case: dict[str, Any]) -> Fields:
    if turns := _turns(case):
        passages = [each for turn in turns for each in _listed(first(turn, *_RETRIEVED))]
        messages = [message for turn in turns for message in _messages(turn)]
        return side_fields(case) | {"messages": messages, "context": passages or None}
    calls = first(case, *_CALLS)
    columns = Columns(tuple(case), {})
    if type(calls) is str:  # a table's row
        fields = columns.read(Cells({key: cell or "" for key, cell in case.items()}))
        from_cells(fields)
    else:
        fields = columns.read(case)
    if type(calls := structure_in(calls)) is str:
        return fields | {"response": _UNKNOWN_CALLS}
    if results := _results(calls):
        fields["messages"] = [{"role": "user", "content": fields.pop("prompt", None)}, *results]
    elif calls:
        fields["tool_calls"] = [*map(_call, _listed(calls))]
    return fields


def _messages(turn: dict[str, Any]) -> list[dict[str, Any]]:
    calls = first(turn, *_CALLS)
    said = {"role": turn.get("role"), "content": turn.get("content")}
    if results := _results(calls):
        return [*results, said]
    return [said | {"tool_calls": [*map(_call, _listed(calls))]}]


def _results(calls: Any) -> list[dict[str, Any]]:
    """The calls and what they returned, which the model saw before it answered."""
    answered = [call for call in objects_in(calls) if call.get("output") is not None]
    results = [{"role": "tool", "name": it.get("name"), "content": it["output"]} for it in answered]
    asked = {"role": "assistant", "content": "", "tool_calls": [*map(_call, _listed(calls))]}
    return [asked, *results] if results else []


def _call(call: Any) -> Any:
    if type(call) is not dict:
        return call
    arguments = first(call, "input_parameters", "inputParameters", "arguments")
    return {"name": call.get("name"), "arguments": arguments}


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else []


SCHEMA = Schema((*_LISTS, *_CALLS, "testRunData", "turns"), _read)
