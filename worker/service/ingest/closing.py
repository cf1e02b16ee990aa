"""Makes records of the traces and sessions that are complete, and hands them to the queue."""

import logging
from dataclasses import dataclass, field
from uuid import uuid4

import anyio
import msgspec
from msgspec.structs import replace

from venire.judges import Record, Unit
from venire.plan import Evaluator
from venire.service.context import ServiceContext
from venire.service.ingest import holding
from venire.service.ingest.holding import Held
from venire.service.ingest.intake import Intake
from venire.service.ingest.sampling import Offer
from venire.service.ingest.unit_rules import UnitRules
from venire.sources.gaps import is_gap
from venire.sources.last_calls import steps_among
from venire.sources.tracing.pieces import Piece
from venire.sources.tracing.traces import Trace, read_trace
from venire.sources.units import alone, join
from venire.store.daemon import open_units
from venire.store.daemon.open_units import Closed, Closing, DueUnit, Earlier, Part

log = logging.getLogger(__name__)

DOOR = "units"
_AT_A_TIME = 200
_QUEUED_WAIT = 2.0  # seconds, while a unit's last text still waits for its verdict
_LOST = {
    open_units.NO_ROOM: "Too many traces and sessions were open. Lower `idle` or `sample_rate`.",
    open_units.TOO_LONG: (
        f"Its calls came to more than {open_units.MAX_UNIT_BYTES >> 20} MiB. "
        "Check that unrelated calls do not share one id."
    ),
}
_NO_TEXT = "incomplete", "It began before this evaluator did, so its text was not kept."
_NO_HISTORY = "incomplete", "The session went on after its earlier turns had been erased."

_decode = msgspec.json.Decoder(Held).decode


@dataclass(slots=True)
class _Read:
    """An open unit's parts, put together."""

    due: DueUnit
    record: Record | None = None  # the unit as a whole
    calls: list[tuple[Record, bool]] = field(default_factory=list)  # each: was it a tool step?
    closed_calls: list[tuple[Record, bool]] = field(default_factory=list)  # when it last closed
    from_spans: bool = False
    is_run: bool = False  # a late span may change which call is its answer
    has_root: bool = False
    is_bare: bool = False

    def changed_calls(self) -> list[Record]:
        return [call for call, step in self.closed_calls if (call, step) not in self.calls]

    def calls_for(self, evaluator: Evaluator, rules: UnitRules) -> tuple[list[Record], ...]:
        """The calls that are new to it, and those that it was offered but that no longer hold."""
        now, before = (
            {
                (it.span_id, it.content_hash(), it.unfinished, it.retrieved, skipped): it
                for call, is_step in calls
                if rules.waits(evaluator, is_step)
                for it in [self._as_kept(call, is_step)]
                for skipped in [evaluator.where.skips(it)]
            }
            for calls in (self.calls, self.closed_calls)
        )
        new = [it for key, it in now.items() if key not in before]
        return new, [it for key, it in before.items() if key not in now]

    def _as_kept(self, call: Record, is_step: bool) -> Record:
        if lost := self.due.lost:
            return _refused(call, (lost, _LOST[lost]))
        return _refused(call, _NO_TEXT) if self.is_bare and not is_step else call


@dataclass(slots=True)
class _Batch:
    closed: list[Closed] = field(default_factory=list)
    for_sessions: list[Part] = field(default_factory=list)
    traces: list[_Read] = field(default_factory=list)
    new: list[Record] = field(default_factory=list)
    again: list[Record] = field(default_factory=list)  # counted when they were first closed
    late: int = 0


class UnitCloser:
    def __init__(self, service: ServiceContext, intake: Intake) -> None:
        self._service, self._intake = service, intake

    async def close_due(self) -> None:
        store = self._service.store
        while kinds := await store.read(open_units.due_units):
            counts = [await self._close_some(unit) for unit in kinds]
            if max(counts) < _AT_A_TIME // 10:  # the next few can share a commit
                return

    async def tidy(self) -> None:
        """Erases what is too old, lets judged units give way to new ones, and measures the rest."""
        service = self._service
        while old := await service.reader.read(open_units.too_old):
            if not await self._drop([key for key, _ in old]):
                break
            service.losses.pass_over(DOOR, "expired", sum(is_new for _, is_new in old))
        while True:
            count, size = await service.reader.read(open_units.totals)
            service.metrics.open_units.set(count)
            fullness = max(count / holding.MAX_UNITS, size / holding.MAX_BYTES)
            self._intake.holder.fullness = fullness
            spare = await service.reader.read(open_units.longest_closed) if fullness > 0.9 else []
            if not (spare and await self._drop(spare)):
                return

    async def _drop(self, keys: list[str]) -> int:
        return await self._service.store.write_concurrently(open_units.drop_units, keys)

    async def _close_some(self, unit: Unit) -> int:
        service, rules, claim = self._service, self._intake.rules, uuid4().hex
        due = await service.store.write_concurrently(
            open_units.claim_due, unit, claim, _AT_A_TIME, service.options.lease
        )
        if not due:
            return 0
        read = await anyio.to_thread.run_sync(lambda: [self._read(unit, it) for it in due])
        ids = [it.record.id for it in read if it.record]
        versions = rules.versions(unit)
        earlier = await service.store.read(open_units.earlier_of, ids, versions)
        changed = [call.id for it in read for call in it.changed_calls()]
        calls = await service.store.read(open_units.earlier_of, changed, rules.versions("call"))
        earlier.queued.update(calls.queued)
        batch = _Batch()
        for it in read:
            batch.closed.append(self._close(unit, it, rules, earlier, batch))
        closing = Closing(claim, batch.closed, batch.for_sessions)
        await self._intake.admit_closed(self._offers(batch, rules), closing)
        service.losses.pass_over(DOOR, "late", batch.late)
        return len(due)

    def _read(self, unit: Unit, due: DueUnit) -> _Read:
        try:
            read = _put_together(unit, due)
        except Exception:  # one unit must not hold up all the others
            log.exception("A %s could not be read.", unit, extra={"action": "unit_unreadable"})
            self._service.losses.pass_over(DOOR, "unreadable")
            return _Read(due)
        if read.record and (due.lost or read.is_bare):
            refused = (due.lost, _LOST[due.lost]) if due.lost else _NO_TEXT
            read.record = _refused(read.record, refused)
        return read

    def _close(
        self, unit: Unit, read: _Read, rules: UnitRules, earlier: Earlier, batch: _Batch
    ) -> Closed:
        due, record = read.due, read.record
        closed = Closed(due.key, due.parts, due.parts, due.judged_steps, None)
        if not due.contents:
            return closed
        last_call = due.opened_at + open_units.LAST_CALL
        until = (
            last_call if unit == "session" else min(last_call, due.touched_at + rules.idle[unit])
        )
        kept = closed._replace(keep_until=until)
        if record is None:  # no model has been called, or not in the spans that have come
            return kept if read.from_spans else closed
        texts, steps = earlier.texts.get(record.id, ()), _length(record)
        is_changed = bool(texts) and record.content_hash() not in texts
        if is_changed and not due.judged_steps:  # what was judged of it has been erased
            if unit == "trace":
                batch.late += 1
                return closed
            if not _has_history(due):
                record = _refused(record, _NO_HISTORY)
        elif unit == "session" and steps < 2 * due.judged_steps:
            return kept
        replaced = [*read.changed_calls(), *([record] if texts else [])]
        if any(it.id in earlier.queued for it in replaced):  # the later verdict must be stored last
            soon = self._service.clock.time() + _QUEUED_WAIT
            return closed._replace(closed_parts=due.closed_parts, keep_until=soon)
        offered = batch.again if texts or due.judged_steps else batch.new
        if rules.samples(unit, record.id) or rules.samples(unit, record.case or record.id):
            offered.append(record)  # the others were counted as they came
        is_wanted = unit == "session" or not read.from_spans
        if read.calls or read.closed_calls:
            batch.traces.append(read)
        if read.from_spans:
            self._pass_to_session(read, record, rules, batch, offered)
            name = record.case or record.id
            is_wanted = not read.is_bare and rules.wants_text(name, record.session or name)
            is_wanted = is_wanted or (read.is_run and rules.wants_last_call(name))
        return kept._replace(judged_steps=max(1, steps)) if is_wanted else closed

    def _pass_to_session(
        self, read: _Read, trace: Record, rules: UnitRules, batch: _Batch, offered: list[Record]
    ) -> None:
        if "session" not in rules.units:
            return
        if not trace.session:
            if read.has_root:  # without it, this may be a piece of a session that was not sampled
                offered.append(alone("session", trace))
        elif rules.samples("session", trace.case or trace.session):
            holder = self._intake.holder
            redacted = self._service.redact.data(trace)
            part = holder.of_records("session", trace.session, [redacted], rules.idle["session"])
            ids = [*part.ids, *read.due.ids]
            batch.for_sessions.append(part._replace(ids=ids, touched_at=read.due.touched_at))

    def _offers(self, batch: _Batch, rules: UnitRules) -> list[Offer]:
        offers = []
        for queue in self._service.queues.values():
            evaluator = queue.evaluator
            if evaluator.unit != "call":
                for records in (batch.new, batch.again):
                    own = [it for it in records if it.unit == evaluator.unit]
                    offers.append(Offer(own, [queue], is_counted=records is batch.new))
                continue
            calls: list[Record] = []
            withdrawn: list[Record] = []
            for trace in batch.traces:
                new, old = trace.calls_for(evaluator, rules)
                calls += new
                withdrawn += old
            offers.append(Offer(calls, [queue], withdrawn=withdrawn))
        return offers


def _put_together(unit: Unit, due: DueUnit) -> _Read:
    parts = list(map(_decode, due.contents))
    read = _Read(due, is_bare=any(part.is_bare for part in parts))
    if pieces := [piece for part in parts for piece in part.pieces]:
        trace = read_trace(pieces)
        read.calls = _calls(trace, pieces)
        if closed := [piece for part in parts[: due.closed_parts] for piece in part.pieces]:
            read.closed_calls = _calls(read_trace(closed), closed)
        has_agent = any(it.span.kind == "agent" for it in pieces)
        read.is_run = has_agent or any(is_step for _, is_step in read.calls)
        read.record, read.from_spans = trace.record(), True
        read.has_root = any(it.is_root or it.span.is_entry for it in pieces)
    if unit == "trace":
        read.calls += _steps_in(parts)
        read.closed_calls += _steps_in(parts[: due.closed_parts])
    if parts and not read.record:
        records = [record for part in parts for record in part.records]
        latest = {it.id: it for it in records if it.unit == "trace"}  # spans may have come late
        records = [it for it in records if it.unit != "trace" or latest[it.id] is it]
        if not all(map(is_gap, records)):
            read.record, read.from_spans = join(unit, parts[0].unit_id, records), False
    return read


def _calls(trace: Trace, pieces: list[Piece]) -> list[tuple[Record, bool]]:
    steps = {it.span.span_id for it in pieces if it.record and it.record.tool_step}
    return [(it, it.span_id in steps) for it in trace.calls if type(it) is Record]


def _steps_in(parts: list[Held]) -> list[tuple[Record, bool]]:
    return [(it, True) for it in steps_among(row for part in parts for row in part.records)]


def _has_history(due: DueUnit) -> bool:
    """Whether the first call that came repeats the turns before it."""
    first = _decode(due.contents[0]).records[0]
    if first.unit != "call":
        return any(step.earlier and step.kind != "system" for step in first.steps)
    return any(turn.role == "assistant" for turn in first.turns)


def _length(record: Record) -> int:
    return sum(step.kind != "system" for step in record.steps)


def _refused(record: Record, refused: tuple[str, str]) -> Record:
    """Its hash changes too, so that no verdict on the whole text is taken for it."""
    return replace(record, refused=refused, original=None, parts_hash=None)
