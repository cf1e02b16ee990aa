"""Makes the record of a trace or a session from its parts. No I/O."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any

import msgspec
from msgspec.structs import replace

from venire.judges import Record, TraceStep, Unit
from venire.sources.decoding.requests import LACKS_HISTORY
from venire.sources.steps import StepLog, turns_in

_FROM_THE_FIRST = ("ts", "case", "session", "agent", "name")
_FROM_THE_LAST = ("model", "reference", "state", "response_a", "response_b")


def unit_id_of(unit: Unit, call: Record) -> str | None:
    """Of the trace or the session that a call is part of. A trace alone is a session too."""
    return call.trace_id if unit == "trace" else call.session or call.trace_id


def join(unit: Unit, unit_id: str, records: Iterable[Record]) -> Record:
    """One trace from calls, or one session from calls and traces. They may come in any order."""
    parts = _in_order(records)
    log = StepLog()
    for part in parts:
        if part.unit == "call":
            log.add_call(part, is_turn=unit == "session")
            for error in part.steps:  # of a call that failed
                log.add(error)
            continue
        log.add_history(replace(step, earlier=False) for step in part.steps if step.earlier)
        for step in part.steps:
            if not step.earlier and (step.kind != "no_output" or not part.tool_step):
                log.add(replace(step, kind="assistant") if step.kind == "output" else step)
    steps = ended(log.steps) if unit == "trace" else log.steps
    record = unit_record(unit, unit_id, steps, parts)
    record = replace(record, parts_hash=hash_of(unit, [(p.content_hash(), p.later) for p in parts]))
    if all(part.response is None and not (part.tool_calls or part.steps) for part in parts):
        return replace(record, response=None)  # it may be in a column that was not found
    return record


def alone(unit: Unit, record: Record) -> Record:
    """The trace or the session of a record that belongs to no other, such as a `messages` row."""
    whole = join(unit, record.id, [record])
    if record.id.startswith(record.content_hash()[:20]):  # an id that is made up shows it so
        return replace(whole, id=whole.content_hash()[:20] + record.id[20:])
    return whole


def hash_of(*parts: object) -> str:
    """Stores rely on it never changing."""
    return sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:32]


def ended(steps: Sequence[TraceStep], output: str | None = None) -> list[TraceStep]:
    """Marks how a run ended. `output` is what it gave back, where the log says so."""
    acts = [n for n, s in enumerate(steps) if not s.depth and s.kind not in ("system", "user")]
    last = steps[acts[-1]] if acts and not steps[acts[-1]].earlier else None
    if last and last.kind == "assistant" and (not output or output.strip() == last.text.strip()):
        return [*steps[: acts[-1]], replace(last, kind="output"), *steps[acts[-1] + 1 :]]
    return [*steps, TraceStep("output", output) if output else TraceStep("no_output")]


def unit_record(
    unit: Unit, unit_id: str, steps: Sequence[TraceStep], parts: Sequence[Record]
) -> Record:
    """`parts` are in order, and give all that is not a step."""
    answers = ("output", "no_output") if unit == "trace" else ("assistant", "no_output")
    places = [n for n, step in enumerate(steps) if step.kind in answers and not step.depth]
    end = places[-1] if places else len(steps)
    asked = [step.text for step in steps[:end] if step.kind == "user"]
    retrieved = [step.text for step in steps if step.kind == "retrieval" and not step.failed]
    traces = {part.trace_id for part in parts}
    fields: dict[str, Any] = {name: _first(parts, name) for name in _FROM_THE_FIRST}
    fields |= {name: _first(parts[::-1], name) for name in _FROM_THE_LAST}
    return Record(
        id=unit_id,
        unit=unit,
        steps=tuple(steps),
        prompt=asked[-1] if asked else "",
        messages=turns_in(steps[:end]),
        response=steps[end].text if places else "",
        later=turns_in(steps[end + 1 :]),
        retrieved="\n\n".join(retrieved) if retrieved else None,
        tools=tuple({tool.name: tool for part in parts for tool in part.tools}.values()),
        tags=tuple(dict.fromkeys(tag for part in parts for tag in part.tags)),
        metadata={key: value for part in parts[::-1] for key, value in part.metadata.items()},
        has_media=any(part.has_media for part in parts),
        tool_step=len(parts) == 1 and parts[0].tool_step,
        unfinished=bool(parts) and parts[-1].unfinished,
        refused=_refusal(unit, parts),
        trace_id=traces.pop() if len(traces) == 1 else None,
        **fields,
    )


def _refusal(unit: Unit, parts: Sequence[Record]) -> tuple[str, str] | None:
    """The earlier parts hold the turns that a later one lacks."""
    spoken = [part for part in parts if part.turns or part.refused]
    if other := next((p.refused for p in spoken if p.refused not in (None, LACKS_HISTORY)), None):
        return other
    return spoken[0].refused if spoken and (unit == "trace" or len(spoken) == 1) else None


def _first(parts: Sequence[Record], name: str) -> Any:
    return next((value for part in parts if (value := getattr(part, name)) is not None), None)


def _in_order(records: Iterable[Record]) -> list[Record]:
    """By time. At one time, or with none, the longer history is the later if all begin alike."""
    parts: list[Record] = []
    seen = set()
    for part in records:
        # A line that was logged twice. Without a time, only its id could tell.
        if (key := (part.id, part.ts, part.content_hash())) not in seen:
            seen.add(key)
            parts.append(part)
    openings = {next((t.text for t in part.turns if t.role != "system"), "") for part in parts}
    if len(openings) == 1:
        parts.sort(key=lambda part: len(part.turns))
    if all(part.ts for part in parts):
        parts.sort(key=lambda part: part.ts.timestamp() if part.ts else 0)
    return parts
