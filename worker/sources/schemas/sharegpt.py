"""ShareGPT conversations: turns of `from` and `value`."""

from typing import Any

from venire.sources.columns import side_fields
from venire.sources.fragments import Fragment, Schema
from venire.sources.literals import structure_in
from venire.sources.values import objects_in


def _read(row: dict[str, Any]) -> list[Fragment] | None:
    turns = structure_in(row["conversations"])
    if type(turns) is not list:
        return None
    messages = [_message(turn) for turn in objects_in(turns)]
    return [side_fields(row) | {"messages": messages, "system": row.get("system")}]


def _message(turn: dict[str, Any]) -> dict[str, Any]:
    if "from" not in turn:
        return turn
    if turn["from"] == "function_call":
        return {"role": "assistant", "tool_calls": turn.get("value")}
    return {"role": turn["from"], "content": turn.get("value")}


SCHEMA = Schema(("conversations",), _read, columns=("conversations", "system"))
