"""Shows how records were understood, and what each judge would be sent."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from textwrap import indent
from typing import Any

import msgspec

from venire.cli.output import print_json, say
from venire.judges import Record, TraceStep, Turn, Verdict
from venire.judges.sections import as_text, spelled
from venire.pipeline.redacting import RedactionStep
from venire.pipeline.scoring.selector import Input
from venire.pipeline.selection import draw
from venire.plan import Evaluator, Plan
from venire.sources import Skipped
from venire.store import Store
from venire.store.judging.requests import StoredRequest

_IN_THE_STEPS = ("prompt", "messages", "response", "later", "retrieved")


def print_preview(items: Iterable[Input], count: int, plan: Plan | None, *, as_json: bool) -> None:
    evaluators = plan.evaluators if plan else ()
    # A store that redacts has the key to its placeholders.
    file = plan.store if plan and evaluators[0].redaction else None
    with Store(file) if isinstance(file, Path) and file.exists() else nullcontext() as store:
        redact = RedactionStep(evaluators, store, read_only=True)
    if plan:
        items = (it for it in items if not isinstance(it, Record) or it.unit in plan.units)
    views = [_view(item, evaluators, redact) for item in islice(items, count)]
    if as_json:
        print_json(views)
        return
    if not views:
        say("The input holds no records.")
    for view in views:
        judges, fields = view.pop("evaluators", {}), view.get("record", view)
        if "steps" in fields:
            fields = {name: it for name, it in fields.items() if name not in _IN_THE_STEPS}
            fields["steps"] = "\n".join(map(_step, fields["steps"]))
        for name in fields.keys() & {"messages", "later"}:
            fields[name] = "\n".join(map(_turn, fields[name]))
        say("=" * 60)
        _say_fields(fields)
        for name, plan in judges.items():
            say(f"--- {name}")
            _say_fields(plan)


def _turn(fields: dict[str, Any]) -> str:
    turn = msgspec.convert(fields, Turn)
    said = "\n".join(filter(None, [turn.text, *map(spelled, turn.tool_calls)]))
    speaker = f"{turn.role} {turn.name}" if turn.name else turn.role
    return f"{speaker}: {said}".replace("\n", "\n    ")


def _step(fields: dict[str, Any]) -> str:
    step = msgspec.convert(fields, TraceStep)
    about = [step.kind.replace("_", " "), step.name, "(failed)" * step.failed]
    said = [as_text(step.arguments) if step.arguments is not None else "", step.text]
    line = ": ".join(filter(None, [" ".join(filter(None, about)), *said]))
    return indent(line.replace("\n", "\n    "), "  " * step.depth)


def _say_fields(fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        text = value if isinstance(value, str) and value else msgspec.json.encode(value).decode()
        say(f"{name}:\n{indent(text, '    ')}" if "\n" in text else f"{name}: {text}")


def _view(item: Input, evaluators: Sequence[Evaluator], redact: RedactionStep) -> dict[str, Any]:
    if isinstance(item, StoredRequest):
        item = item.record if item.has_bodies else Skipped("no_bodies")
    if isinstance(item, Skipped):
        return {"skipped": item.why}
    if not isinstance(item, Record):
        return {"unreadable": item.place, "why": item.why}
    evaluators = [evaluator for evaluator in evaluators if evaluator.unit == item.unit]
    record = redact(item, evaluators)
    fields = msgspec.to_builtins(record) | {"original": None, "parts_hash": None}
    if record.unit == "call":
        del fields["unit"]
    return {
        "record": {name: value for name, value in fields.items() if value or value == ""},
        "evaluators": {evaluator.id: _plan(evaluator, item, record) for evaluator in evaluators},
    }


def _plan(evaluator: Evaluator, as_read: Record, record: Record) -> dict[str, Any]:
    if reason := evaluator.where.skips(as_read):
        return {"skipped": reason}
    sampled = draw(record) < evaluator.sample_rate
    step = evaluator.judge.step(record, {})
    if isinstance(step, Verdict):
        verdict = {
            "status": step.status,
            "cause": step.cause,
            "pass": step.passed,
            "reason": step.reason,
        }
        return {"sampled": sampled} | {k: v for k, v in verdict.items() if v is not None}
    call = evaluator.judge.asks(record)[step[0]].call
    return {"sampled": sampled, "instructions": call.instructions.text, "text": call.text}
