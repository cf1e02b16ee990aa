"""Drops the spans of traces that no evaluator samples, by their ids, before any text is read."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from venire.judges import Record, Unit
from venire.service.ingest.unit_rules import UnitRules, is_from_a_span
from venire.sources import Item
from venire.sources.fragments import MessageEvent, Span
from venire.sources.tracing.conventions import CALL_KINDS, SESSION_ATTRIBUTES, states_a_call
from venire.sources.tracing.pieces import Piece
from venire.sources.tracing.protobuf import plain_value
from venire.sources.units import unit_id_of
from venire.sources.values import as_group_id, first

_REMEMBERED = 20_000
_COUNTED = 50_000
_TELLING = frozenset((*CALL_KINDS, *SESSION_ATTRIBUTES))


Sighting = tuple[Unit, str, object]  # a trace or a session, its id, and the time of a part of it


class Glance(msgspec.Struct, gc=False):
    """What a span or a log event shows without its text."""

    trace_id: str
    session: str | None
    is_call: bool
    is_root: bool
    nanoseconds: Any


@dataclass(slots=True)
class Dropped:
    """What was dropped of one export."""

    traces: set[str] = field(default_factory=set)
    calls: list[Any] = field(default_factory=list)  # the time of each
    sightings: list[Sighting] = field(default_factory=list)
    ended: list[str] = field(default_factory=list)  # traces whose earlier spans may be stored


class Sieve:
    def __init__(self) -> None:
        self._sessions: OrderedDict[str, str] = OrderedDict()  # of lately dropped traces

    def drop(self, rules: UnitRules, glances: list[Glance]) -> Dropped:
        dropped = Dropped()
        sessions = {it.trace_id: it.session for it in glances if it.session}
        for trace_id in {it.trace_id for it in glances} - {""}:
            session = sessions.get(trace_id) or self._sessions.get(trace_id)
            if not rules.wants(trace_id, session):
                dropped.traces.add(trace_id)
                if session and "session" in rules.units:
                    self._sessions[trace_id] = session
        while len(self._sessions) > _REMEMBERED:
            self._sessions.popitem(last=False)
        gone = [it for it in glances if it.trace_id in dropped.traces]
        dropped.calls = [it.nanoseconds for it in gone if it.is_call]
        if "trace" in rules.units:
            dropped.sightings += [
                ("trace", it.trace_id, it.nanoseconds) for it in gone if it.is_call
            ]
        if "session" in rules.units:
            dropped.sightings += [
                ("session", it.session, it.nanoseconds) for it in gone if it.session
            ]
            # Only the root may have named the session.
            dropped.ended = [it.trace_id for it in gone if it.is_root and not it.is_call]
        return dropped


class UnsampledUnits:
    """Counts each trace and session that no evaluator samples once, for as long as it is known."""

    def __init__(self) -> None:
        self._recent: dict[Unit, set[int]] = {"trace": set(), "session": set()}
        self._earlier: dict[Unit, set[int]] = {"trace": set(), "session": set()}

    def first_seen(self, sightings: Iterable[Sighting]) -> dict[Unit, list[object]]:
        """The times of those that are new."""
        new: defaultdict[Unit, list[object]] = defaultdict(list)
        for unit, name, time in sightings:
            if (key := hash(name)) not in (recent := self._recent[unit]):
                if key not in self._earlier[unit]:
                    new[unit].append(time)
                recent.add(key)
                if len(recent) >= _COUNTED:
                    self._earlier[unit], self._recent[unit] = recent, set()
        return new


def unsampled_in(
    rules: UnitRules, items: Sequence[Item], pieces: Sequence[Piece]
) -> Iterator[Sighting]:
    """The unsampled traces and sessions of rows and spans that were read."""
    for unit in rules.units:
        for row in (it for it in items if type(it) is Record and not is_from_a_span(it)):
            if (name := unit_id_of(unit, row)) and not rules.samples(unit, row.case or name):
                yield unit, name, row.ts
        for piece in pieces:
            trace_id = piece.span.trace_id if piece.is_call else None
            name = trace_id if unit == "trace" else piece.span.session
            if name and not rules.samples(unit, name):
                yield unit, name, piece.start


def glances_at_protobuf(resources: Iterable[Any]) -> Iterator[Glance]:
    for resource in resources:
        for scope in resource.scope_spans:
            for span in scope.spans:
                told = {
                    key: (value := pair.value).string_value or plain_value(value)
                    for pair in span.attributes[:]
                    if (key := pair.key) in _TELLING
                }
                is_call = bool(told and states_a_call(told))
                named = first(told, *SESSION_ATTRIBUTES) if len(told) > is_call else None
                session = None if named is None else as_group_id(named)
                trace_id = raw.hex() if any(raw := span.trace_id) else ""
                is_root = not any(span.parent_span_id)
                yield Glance(trace_id, session, is_call, is_root, span.start_time_unix_nano)


def glance_at(fragment: object) -> Glance:
    if isinstance(fragment, Span):
        is_root = not (fragment.parent_id or fragment.is_event)
        time = fragment.fields.get("ts")
        return Glance(fragment.trace_id, fragment.session, fragment.is_call, is_root, time)
    if isinstance(fragment, MessageEvent):
        return Glance(fragment.trace_id, None, fragment.is_answer, False, fragment.time)
    return Glance("", None, False, False, None)
