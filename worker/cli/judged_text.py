"""Finds the text behind outcomes, and writes it as a log that `score` reads."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from venire.cli.exporting import Kind, OutputFile
from venire.cli.output import warn
from venire.export import without_reasons
from venire.judges import Record, ToolCall, Turn
from venire.outcome import Outcome
from venire.sources import Item
from venire.sources.raw_rows import VERDICTS
from venire.store import Store
from venire.store.db.text import as_json, as_key

Key = tuple[str, str]  # an id as the store has it, and a content hash

_CHUNK = 200
_CAPTURED = "SELECT req_id, content_hash, record FROM bodies WHERE whole = 1 AND captured_at >= ?"

ROWS_WITH_TEXT = Kind("may be a set that you have added to", lambda _: False)


def logged(items: Iterable[Item], keys: Collection[Key]) -> Iterator[tuple[Key, Record]]:
    """Each record that has one of these keys."""
    ids = {req_id for req_id, _ in keys}
    for item in items:
        if isinstance(item, Record) and (req_id := as_key(item.id)) in ids:
            key = req_id, item.content_hash()
            if key in keys:
                yield key, item


def captured(store: Store, keys: Collection[Key]) -> Iterator[tuple[Key, Record]]:
    """Those whose whole text the store has."""
    ids = sorted({req_id for req_id, _ in keys})
    for start in range(0, len(ids), _CHUNK):
        with store.reading() as db:
            rows = db.find(f"{_CAPTURED} AND req_id", ids[start : start + _CHUNK], db.text_since)
        for req_id, content_hash, body in rows:
            if (req_id, content_hash) in keys:
                yield (req_id, content_hash), msgspec.json.decode(body, type=Record)


def write_with_text(
    out: OutputFile, store: Store, outcomes: Iterable[Outcome], log: Iterable[Item], reasons: bool
) -> bool:
    """One row for each distinct id and text. False if some text was not found."""
    wanted: dict[Key, dict[str, object]] = {}
    for o in outcomes if reasons else map(without_reasons, outcomes):
        verdict = {"pass": o.passed, "reason": o.reason}
        wanted.setdefault((o.req_id, o.content_hash), {})[o.evaluator] = verdict
    count = len(wanted)
    with out.open_text() as stream:
        for source in logged(log, wanted), captured(store, wanted):
            for key, record in source:
                stream.write(as_json(as_row(record) | {VERDICTS: wanted.pop(key)}) + "\n")
    if wanted:
        warn(
            f"The text of {len(wanted):,} of {count:,} rows was not found, so they are left out. "
            "Name the logs that were scored, with the same --map."
        )
    elif count:
        warn(f"Wrote {count:,} rows.")
    return not wanted


def as_row(it: Record) -> dict[str, Any]:
    """A trace or a session is written as its conversation."""
    row: dict[str, Any] = {"id": it.id}
    failed = {Turn("tool", step.text, (), step.name) for step in it.steps if step.failed}
    if it.later or (it.tool_calls and it.response is not None):
        turns = *it.turns, Turn("assistant", it.response or "", it.tool_calls), *it.later
        row["messages"] = _messages(turns, failed)
    else:
        row |= (
            {"messages": _messages(it.messages, failed)} if it.messages else {"prompt": it.prompt}
        )
        row |= {"response": it.response, "tool_calls": _calls(it.tool_calls) or None}
    same = ("reference", "response_a", "response_b", "state", "model", "ts", "case", "session")
    row |= {name: getattr(it, name) for name in same}
    row |= {
        "context": it.retrieved if it.context is None else it.context,
        "trace_id": it.trace_id,
        "agent_name": it.agent,
        "tools": [{"type": "function", "function": tool} for tool in it.tools] or None,
        "tags": it.tags or None,
        "metadata": it.metadata or None,
    }
    return {name: value for name, value in row.items() if value is not None}


def _messages(turns: Sequence[Turn], failed: Collection[Turn]) -> list[dict[str, Any]]:
    """A message has no status, so only its text can say that a tool failed."""
    messages = []
    for turn in turns:
        extras = {"name": turn.name, "tool_calls": _calls(turn.tool_calls)}
        given = {name: value for name, value in extras.items() if value}
        is_error = turn.role == "tool" and turn in failed
        text = f"Error: {turn.text.removeprefix('Error: ')}" if is_error else turn.text
        messages.append({"role": turn.role, "content": text, **given})
    return messages


def _calls(calls: Sequence[ToolCall]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": call} for call in calls]
