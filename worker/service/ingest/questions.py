"""Keeps a question's log events in the store until the answer's event comes.

They are exported when a call starts, so the answer may reach another process, or a restarted one.
"""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from venire.pipeline.redacting import RedactionStep
from venire.sources.fragments import MessageEvent
from venire.store import Database
from venire.store.daemon.span_join import save_questions, span_key, stored_questions

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[MessageEvent]).decode


class Questions:
    """Sorts one export's log events into those to read now and those that wait."""

    def __init__(self, fragments: Sequence[object], redact: RedactionStep) -> None:
        self._redact = redact
        self._fragments = fragments
        self._answered: set[str] = set()
        self._unanswered: dict[str, list[MessageEvent]] = {}
        for event in fragments:
            if isinstance(event, MessageEvent) and event.span_id:
                span = span_key(event.trace_id, event.span_id)
                if event.is_answer:
                    self._answered.add(span)
                    self._unanswered.pop(span, None)
                else:
                    self._unanswered.setdefault(span, []).append(event)
        self._earlier: Mapping[str, bytes] = {}

    @property
    def need_saving(self) -> bool:
        return bool(self._earlier or self._unanswered)

    def ready(self, db: Database) -> list[object]:
        """The stored questions that this export answers, then all of it that need not wait."""
        self._earlier = stored_questions(db, list(self._answered))
        waiting = {id(event) for events in self._unanswered.values() for event in events}
        earlier = [event for events in self._earlier.values() for event in _decode(events)]
        return [*earlier, *(each for each in self._fragments if id(each) not in waiting)]

    def save(self, db: Database) -> None:
        """Call it once the answered calls are durable: it deletes their questions."""
        stored = stored_questions(db, list(self._unanswered.keys() - self._answered))
        questions = {}
        for span, events in self._unanswered.items():
            messages = self._redact.data([event.message for event in events])
            events = [replace(it, message=new) for it, new in zip(events, messages, strict=True)]
            earlier = _decode(stored.get(span, b"[]"))
            known = {_encode(event) for event in earlier if event.time}  # an export may be repeated
            questions[span] = _encode(
                [*earlier, *(it for it in events if _encode(it) not in known)]
            )
        save_questions(db, questions, replacing=[*self._earlier, *stored])
