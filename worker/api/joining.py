"""Says, for each row of a scored frame, what each evaluator made of it.

An outcome knows its record's position in the input. The frame is read once more, to find the row
behind each position.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from venire.api.frames import Column, Frame
from venire.api.reading import read_all
from venire.core import SetupError
from venire.judges import Record
from venire.outcome import Outcome
from venire.pipeline.scoring.selector import REPEATED, Input
from venire.pipeline.selection import NOT_SAMPLED, draw
from venire.plan import Evaluator, Plan
from venire.sources import Reader, Skipped, Unreadable
from venire.sources.gaps import unit_parts
from venire.sources.units import unit_id_of
from venire.store import Database
from venire.store.judging.runs import StoredRun
from venire.store.reporting.verdict_rows import outcomes_by_position

# Each column's ending, with the outcome's field and its type.
_FIELDS = {
    "pass": ("passed", bool),
    "value": ("value", float),
    "choice": ("choice", str),
    "reason": ("reason", str),
    "status": ("status", str),
    "cause": ("cause", str),
    "req_id": ("req_id", str),
}
_CURE = "so they cannot be columns. Loop over the run, and join on `req_id` or `trace_id`."


class _NoOutcome(NamedTuple):
    status: str
    cause: str | None = None
    reason: str | None = None


_NO_CALL = _NoOutcome("skipped", "no_call")  # such as a tool's span


def outcome_columns(
    db: Database, run: StoredRun, frame: Frame, mapping: Mapping[str, str], plan: Plan
) -> dict[str, Column]:
    join = _Join(db, run, frame, mapping, plan.evaluators)
    read_all(join.rows(), mapping, plan.units, join.add, quiet=True)
    columns: dict[str, Column] = {}
    for name, found in join.found.items():
        results = [found.get(row) or join.unread.get(row, _NO_CALL) for row in range(len(frame))]
        for ending, (field, kind) in _FIELDS.items():
            columns[f"{name}.{ending}"] = kind, [getattr(it, field, None) for it in results]
    return columns


class _Join:
    def __init__(
        self,
        db: Database,
        run: StoredRun,
        frame: Frame,
        mapping: Mapping[str, str],
        evaluators: Sequence[Evaluator],
    ) -> None:
        self.found: dict[str, dict[int, Outcome | _NoOutcome]] = {it.id: {} for it in evaluators}
        self.unread: dict[int, _NoOutcome] = {}
        self._frame, self._evaluators, self._samples = frame, evaluators, run.samples
        self._outcomes = {it: outcomes_by_position(db, run.samples[it]) for it in self.found}
        self._groups = {it.unit for it in evaluators} - {"call"}
        self._reader = Reader(mapping)
        self._position = 0
        self._row: int | None = None  # the one being read; None once all have been
        self._held: defaultdict[object, deque[int]] = defaultdict(deque)
        self._members: defaultdict[tuple[str, str | None], set[int]] = defaultdict(set)

    def rows(self) -> Iterator[object]:
        for number, row in enumerate(self._frame):
            self._row, before = number, self._position
            yield row
            if self._position == before:  # a span or a step, which waits for the rest of its trace
                for item in self._reader.read(row, ""):
                    if isinstance(item, Record):
                        self._held[_key(item)].append(number)
        self._row = None

    def add(self, items: Sequence[Input]) -> None:
        for item in items:
            self._position += 1
            if not isinstance(item, Record | Skipped | Unreadable):
                continue
            rows = self._rows_of(item)
            for part in unit_parts(item):
                for unit in self._groups if part.unit == "call" else ():
                    self._members[unit, unit_id_of(unit, part)].update(rows)
            if isinstance(item, Record):
                for evaluator in self._evaluators:
                    if evaluator.unit == item.unit:
                        self._place(evaluator.id, rows, self._result(evaluator, item))
            elif isinstance(item, Skipped):
                self.unread |= dict.fromkeys(rows, _NoOutcome("skipped", item.why))
            else:
                self.unread |= dict.fromkeys(rows, _NoOutcome("unreadable", reason=item.why))

    def _rows_of(self, item: Input) -> list[int]:
        if self._row is not None:
            return [self._row]
        if not isinstance(item, Record):
            return []
        if item.unit != "call":
            return list(self._members[item.unit, item.id])
        waiting = self._held[_key(item)]
        return [waiting.popleft()] if waiting else []

    def _result(self, evaluator: Evaluator, record: Record) -> Outcome | _NoOutcome:
        if outcome := self._outcomes[evaluator.id].get(self._position):
            return outcome
        sample, drawn = self._samples[evaluator.id], draw(record)
        if cause := evaluator.where.skips(record):
            return _NoOutcome("skipped", cause)
        if drawn >= sample.rate:
            return _NoOutcome(NOT_SAMPLED)
        if sample.skipped.get(REPEATED) and drawn < sample.covers:
            return _NoOutcome("skipped", REPEATED)
        return _NoOutcome("not_reached")

    def _place(self, evaluator: str, rows: Sequence[int], result: Outcome | _NoOutcome) -> None:
        found, is_outcome = self.found[evaluator], isinstance(result, Outcome)
        if is_outcome and not rows:
            raise SetupError(f"Some outcomes of {evaluator} belong to no single row, {_CURE}")
        for row in rows:
            if not isinstance(found.get(row), Outcome):
                found[row] = result
            elif is_outcome:
                raise SetupError(f"Row {row} has several outcomes of {evaluator}, {_CURE}")


def _key(call: Record) -> object:
    """The same whether its row is read alone or with its trace."""
    if call.span_id:
        return call.trace_id, call.span_id
    text = call.content_hash()
    return call.trace_id, text, call.ts, None if call.id.startswith(text[:20]) else call.id
