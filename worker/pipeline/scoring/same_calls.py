"""Finds the calls that are logged twice: within a run's input, or there and in an earlier one."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from venire.judges import Record
from venire.sources.scratch import Occurrences, scratch_database
from venire.sources.sealing import seal, unseal
from venire.store import Database, Store
from venire.store.judging.identity import answer_hash
from venire.store.judging.rollups import last_seq
from venire.store.judging.second_logs import (
    CallLog,
    drawn_otherwise,
    save_other_names,
    save_unsampled,
)

_SCHEMA = f"""
    CREATE TABLE repeats ({", ".join(CallLog._fields)});
    CREATE TABLE unsampled (request, draw, evaluator);
    CREATE TABLE held (position, record);
"""
_AT_ONCE = 1024

_decode = msgspec.json.Decoder(Record).decode


def call_log(record: Record, drawn: float) -> CallLog | None:
    """None unless the record has a name that another log of its call could share."""
    if record.unit != "call" or not (record.response_id or record.span_id):
        return None
    names = record.id, record.response_id, record.span_id, record.trace_id
    return CallLog(*names, answer_hash(record), drawn)


def lacks_answer(record: Record) -> bool:
    return record.response is None and not record.tool_calls and record.response_a is None


class SameCalls:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._seen = Occurrences()
        self._scratch = scratch_database(_SCHEMA)
        self._to_look_up: defaultdict[str, list[CallLog]] = defaultdict(list)

    def hold(self, record: Record, position: int) -> bool:
        """Keep back a record that is not whole, if a whole log of its call could still come."""
        if not call_log(record, 0):
            return False
        row = position, seal(msgspec.json.encode(record))  # it is not redacted yet
        self._scratch.execute("INSERT INTO held VALUES (?, ?)", row)
        return True

    def release(self) -> Iterator[tuple[Record, int]]:
        for position, record in self._scratch.execute("SELECT * FROM held"):
            yield _decode(unseal(record)), position
        self._scratch.execute("DELETE FROM held")

    def is_repeat(self, evaluator: str, log: CallLog, *, any_answer: bool) -> bool:
        """Whether the evaluator has met its response id or span id before, with the same answer.

        `any_answer` is for a log without text, which only its response id can tell.
        """
        names = log.response_id, log.span_id and f"{log.trace_id}/{log.span_id}"
        key = f"{evaluator}:{log.answer_hash}"
        times = max([self._seen.count(f"{key}:{name!a}") for name in names if name])
        has_met_id = log.response_id and self._seen.count(f"{evaluator} {log.response_id!a}") > 1
        if times == 1 and not (any_answer and has_met_id):
            return False
        self._scratch.execute("INSERT INTO repeats VALUES (?, ?, ?, ?, ?, ?)", log)
        return True

    def note_unsampled(self, evaluator: str, log: CallLog) -> None:
        self._to_look_up[evaluator].append(log)
        if len(self._to_look_up[evaluator]) == _AT_ONCE:
            self._look_up(evaluator)

    def writes(self, run: int) -> Iterator[Callable[[Database], None]]:
        """Transactions that save what was found. The run's outcomes must be in the store."""
        for evaluator in list(self._to_look_up):
            self._look_up(evaluator)
        rows = self._scratch.execute("SELECT * FROM repeats")
        while some := rows.fetchmany(_AT_ONCE):
            yield partial(save_other_names, repeats=list(map(CallLog._make, some)))
        rows = self._scratch.execute("SELECT request, evaluator, ?, draw FROM unsampled", [run])
        while some := rows.fetchmany(_AT_ONCE):
            yield partial(save_unsampled, rows=some)

    def close(self) -> None:
        self._seen.close()
        self._scratch.close()

    def _look_up(self, evaluator: str) -> None:
        logs = self._to_look_up.pop(evaluator)
        if self._store:
            with self._store.reading() as db:
                found = drawn_otherwise(db, evaluator, logs) if last_seq(db) else []
            rows = [(*row, evaluator) for row in found]
            self._scratch.executemany("INSERT INTO unsampled VALUES (?, ?, ?)", rows)
