"""Drops the spans of traces that no evaluator samples, by their ids, before any text is read."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec

from venire.service.ingest.unit_rules import UnitRules
from venire.sources.fragments import MessageEvent, Span
from venire.sources.tracing.conventions import CALL_KINDS, SESSION_ATTRIBUTES, states_a_call
from venire.sources.tracing.protobuf import plain_value
from venire.sources.values import as_group_id, first

_REMEMBERED = 20_000
_TELLING = frozenset((*CALL_KINDS, *SESSION_ATTRIBUTES))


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
        if "session" in rules.units:  # only the root may have named the session
            dropped.ended = [it.trace_id for it in gone if it.is_root and not it.is_call]
        return dropped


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
