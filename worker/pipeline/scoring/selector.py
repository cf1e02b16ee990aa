"""The first pass over an input: counts its rows, and selects those that need judging."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from venire.judges import Record, Verdict
from venire.outcome import Outcome
from venire.pipeline.outcomes import OutcomeMaker
from venire.pipeline.redacting import RedactionStep
from venire.pipeline.scoring.spool import Place
from venire.pipeline.selection import (
    NOT_SAMPLED,
    PreviousOutcomes,
    code_checks,
    contradicts,
    draw,
    previous_outcomes,
    why_left_out,
)
from venire.pipeline.work import CHUNK_BYTES, Work, size_of
from venire.plan import Evaluator
from venire.sources import CutOff, Item, Skipped, Unreadable
from venire.store import Store
from venire.store.judging.requests import StoredRequest

Input = Item | StoredRequest

UNREADABLE_SHOWN = 20
_CHUNK = 256
_NO_BODIES = Verdict(
    "refused",
    cause="no_bodies",
    reason="The text was not kept, or has expired. Set `dashboard.capture.request` and "
    "`dashboard.capture.response` to keep it, and `dashboard.capture.ttl` for how long.",
)


@dataclass(slots=True)
class EvaluatorCounts:
    """One evaluator's part of the input."""

    evaluator: Evaluator
    skipped: Counter[str] = field(default_factory=Counter)
    judged_earlier: int = 0
    waiting: int = 0
    without_text: int = 0
    sampled: list[tuple[Work, StoredRequest | None]] = field(default_factory=list)  # to look up


class Selected(NamedTuple):
    """A chunk of one evaluator's sample."""

    evaluator: str
    decided: list[tuple[Work, Outcome]]
    waiting: list[Work]


class Selector:
    def __init__(
        self, evaluators: Sequence[Evaluator], store: Store | None, *, read_only: bool = False
    ) -> None:
        """Unless `read_only`, stored verdicts get any metadata that the input adds."""
        self.records = 0
        self.unreadable = 0
        self.cut_off = 0
        self.unreadable_shown: list[Unreadable] = []
        self.skipped: Counter[str] = Counter()
        self.counts = [EvaluatorCounts(evaluator) for evaluator in evaluators]
        self._sampled_bytes = 0
        self._store = store
        self._read_only = read_only
        self._redact = RedactionStep(evaluators, store, read_only=read_only)

    def select(self, items: Iterable[Input]) -> Iterator[Selected]:
        for item in items:
            is_full = False
            if isinstance(item, Record):
                is_full = self._sample(item)
            elif isinstance(item, StoredRequest):
                is_full = self._sample(item.record, item)
            elif isinstance(item, Skipped):
                self.skipped[item.why] += 1
            else:
                self.unreadable += 1
                self.cut_off += isinstance(item, CutOff)
                if self.unreadable <= UNREADABLE_SHOWN or isinstance(item, CutOff):
                    self.unreadable_shown.append(item)
            if is_full:
                yield from self._flush()
        yield from self._flush()

    def _sample(self, record: Record, stored: StoredRequest | None = None) -> bool:
        """True once a chunk is full."""
        self.records += 1
        drawn, content_hash, is_full = draw(record), None, False
        redacted = self._redact.if_selected(record, drawn)
        for counts in self.counts:
            reason = why_left_out(counts.evaluator, record, drawn)
            if reason is None:
                if content_hash is None:
                    content_hash = stored.content_hash if stored else record.content_hash()
                    self._sampled_bytes += size_of(record)
                rate = counts.evaluator.sample_rate
                # The same hash drew both samples, so the smaller lies within the larger.
                chance = min(rate, stored.inclusion_p) if stored else rate
                work = Work(redacted, content_hash, chance, Place(drawn, self.records))
                counts.sampled.append((work, stored))
                is_full |= len(counts.sampled) == _CHUNK
            elif reason != NOT_SAMPLED:
                counts.skipped[reason] += 1
        return is_full or self._sampled_bytes > CHUNK_BYTES

    def _flush(self) -> list[Selected]:
        self._sampled_bytes = 0
        return [self._split(counts) for counts in self.counts if counts.sampled]

    def _split(self, counts: EvaluatorCounts) -> Selected:
        sampled, counts.sampled = counts.sampled, []
        evaluator, judge = counts.evaluator, counts.evaluator.judge
        has_checks = bool(code_checks(judge))
        # A stored request's time is borrowed from one of its outcomes, so it corrects none.
        works = [_undated(work) if stored else work for work, stored in sampled]
        chunk = Selected(evaluator.id, [], [])
        for (work, stored), outcome in zip(sampled, self._look_up(evaluator, works), strict=True):
            has_text = not stored or stored.has_bodies
            if outcome and not (
                has_checks and has_text and contradicts(judge.step(work.record, {}), outcome)
            ):
                chunk.decided.append((work, outcome))
                counts.judged_earlier += 1
            elif has_text:
                chunk.waiting.append(work)
                counts.waiting += 1
            else:
                chunk.decided.append((work, OutcomeMaker(evaluator).make(work, _NO_BODIES, 0, 0)))
                counts.without_text += 1
        return chunk

    def _look_up(self, evaluator: Evaluator, works: Sequence[Work]) -> Sequence[Outcome | None]:
        if not self._store:
            return [None] * len(works)
        with self._store.reading() as db:
            previous = PreviousOutcomes(db, evaluator, works)
        if self._read_only or not previous.restated:
            return previous.outcomes
        with self._store.writing() as db:
            return previous_outcomes(db, evaluator, works)


def _undated(work: Work) -> Work:
    return replace(work, record=replace(work.record, ts=None))
