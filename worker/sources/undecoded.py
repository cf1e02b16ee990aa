"""What a row's id and hash are if its values are taken as plain text, as 0.1.0 often took them.

By these, an outcome of that version is known to be of a row that is now read differently.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from venire.judges import Record, Turn
from venire.sources.fragments import Fields
from venire.sources.parsing import as_text
from venire.sources.scratch import Occurrences
from venire.sources.values import as_id, as_name


class Undecoded:
    """Carries those names from the reader to whoever takes its records, in the same order."""

    def __init__(self) -> None:
        self._names: defaultdict[str, deque[list[tuple[str, str]]]] = defaultdict(deque)

    def note(self, record: Record, fields: Fields, ids: Occurrences) -> None:
        if ways := _other_readings(record, fields):
            named = [it for it in map(ids.identify, ways) if isinstance(it, Record)]
            self._names[record.content_hash()].append([(it.id, it.content_hash()) for it in named])

    def take(self, record: Record) -> Sequence[tuple[str, str]]:
        if not (self._names and (waiting := self._names.get(key := record.content_hash()))):
            return ()
        names = waiting.popleft()
        if not waiting:
            del self._names[key]
        return names


def _other_readings(record: Record, fields: Fields) -> list[Record]:
    """None of them is refused. An id is empty if the log gives none."""
    parts = (_question, _answer, _context, _reference)
    changes = [it for part in parts if (it := part(record, fields))]
    if not (changes or record.refused):
        return []
    ways = [replace(record, refused=None)]
    for change in changes:
        ways += [replace(way, **change) for way in ways]
    return ways if record.refused else ways[1:]


def _question(record: Record, fields: Fields) -> dict[str, Any] | None:
    prompt, system = fields.get("prompt"), fields.get("system")
    if prompt is None or fields.get("messages"):
        return None
    turns: tuple[Turn, ...] = (Turn("user", as_text(prompt)),)
    if system:
        turns = Turn("system", as_text(system)), *turns
    return None if turns == record.turns else {"messages": turns}


def _answer(record: Record, fields: Fields) -> dict[str, Any] | None:
    """An envelope that is taken as text gives no id, model or time either."""
    response = fields.get("response")
    if response is None or (text := as_text(response)) == record.response:
        return None
    return {
        "response": text,
        "tool_calls": record.tool_calls if fields.get("tool_calls") else (),
        "id": as_id(fields.get("id")) or "",
        "model": as_name(fields.get("model")),
        "ts": record.ts if fields.get("ts") else None,
    }


def _context(record: Record, fields: Fields) -> dict[str, Any] | None:
    if (context := fields.get("context")) is None:
        return None
    text = "\n\n".join(map(as_text, context if type(context) is list else [context]))
    return None if text == record.context else {"context": text}


def _reference(record: Record, fields: Fields) -> dict[str, Any] | None:
    reference = fields.get("reference")
    is_other = type(reference) is str and reference != record.reference
    return {"reference": reference} if is_other else None
