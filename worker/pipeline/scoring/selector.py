"""The first pass over an input: counts its rows, and selects those that need judging."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from venire.judges import Record, Unit, Verdict
from venire.pipeline.outcomes import OutcomeMaker, verdict_of
from venire.pipeline.redacting import RedactionStep
from venire.pipeline.scoring.same_calls import SameCalls, call_log, lacks_answer
from venire.pipeline.scoring.spool import Decided, Earlier, Place
from venire.pipeline.selection import (
    NOT_SAMPLED,
    code_checks,
    contradicts,
    draw,
    earlier_verdicts,
    why_left_out,
)
from venire.pipeline.work import CHUNK_BYTES, Work, identity_of, size_of
from venire.plan import Evaluator, Where
from venire.sources import CutOff, Item, Skipped, Unreadable
from venire.sources.raw_rows import RawRows
from venire.sources.scratch import Occurrences
from venire.store import Store
from venire.store.db.counters import read_counter
from venire.store.db.text import as_key
from venire.store.evidence.promotions import promoted_segments
from venire.store.judging.identity import Identity, InputIds, hash_number, identify
from venire.store.judging.labelled import Text
from venire.store.judging.matching import HAS_UNKNOWN_PROMPTS, unclaimed_texts
from venire.store.judging.outcomes import StoredVerdict
from venire.store.judging.requests import StoredRequest

Input = Item | StoredRequest

UNREADABLE_SHOWN = 20
REPEATED = "repeated"
_CHUNK = 256
_FEW_TEXTS = 10  # any two logs may share so many, such as canned errors
_TEXTS_COMPARED = 256  # with the daemon's, which no index finds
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
    read_differently: int = 0  # rows: 0.1.0 judged another reading of them
    drawn_anew: bool = False  # some of those have a new id, and so another draw
    # Distinct texts of rows with no id or time: all, and those judged before there were runs.
    anonymous: int = 0
    anonymous_before_runs: int = 0
    first_anonymous: list[str] = field(default_factory=list)  # their content hashes
    chunk: list[tuple[Work, StoredRequest | None]] = field(default_factory=list)  # to look up

    @property
    def sampled(self) -> int:
        return self.judged_earlier + self.waiting + self.without_text

    def is_overlap(self, texts: int) -> bool:
        """Whether so many texts in common with an earlier input are more than chance."""
        return texts > 0 and (texts >= _FEW_TEXTS or 2 * texts > self.anonymous)


class Selected(NamedTuple):
    """A chunk of one evaluator's sample."""

    evaluator: str
    decided: list[tuple[Place, Decided]]
    waiting: list[Work]


def is_first_of_its_text(req_id: str, identity: Identity) -> bool:
    return identity.anonymous and req_id.endswith("-1")


def _has_old_outcomes(store: Store) -> bool:
    with store.reading() as db:
        return bool(read_counter(db, HAS_UNKNOWN_PROMPTS))


class Selector:
    def __init__(
        self,
        evaluators: Sequence[Evaluator],
        store: Store | None,
        raw: RawRows | None = None,
        *,
        read_only: bool = False,
    ) -> None:
        self.position = 0
        self.read: dict[Unit, int] = {"call": 0, "trace": 0, "session": 0}  # records
        self.unreadable = 0
        self.cut_off = 0
        self.unreadable_shown: list[Unreadable] = []
        self.skipped: Counter[str] = Counter()
        self.counts = [EvaluatorCounts(evaluator) for evaluator in evaluators]
        self._by_unit = {
            unit: [counts for counts in self.counts if counts.evaluator.unit == unit]
            for unit in self.read
        }
        # From this draw on, a plain record is neither taken nor skipped by any evaluator.
        self._uncounted_from = max(
            (
                it.sample_rate if it.where == Where(tool_steps=it.where.tool_steps) else 1
                for it in evaluators
            ),
            default=0,
        )
        self.ids = InputIds()
        self.same_calls = SameCalls(store)
        self.now = 0.0  # dates the rows that have no time
        self._sampled_bytes = 0
        self._store = store
        self._raw = raw or RawRows()
        self._redact = RedactionStep(evaluators, store, read_only=read_only)
        self._seen = Occurrences()
        if not (store and _has_old_outcomes(store)):
            self._raw.undecoded = None

    @property
    def rows_read(self) -> int:
        return self.read["call"] + self.skipped.total()

    def eligible(self, counts: EvaluatorCounts) -> int:
        return self.read[counts.evaluator.unit] - counts.skipped.total()

    def select(self, items: Iterable[Input]) -> Iterator[Selected]:
        for item in items:
            self.position += 1
            is_full = False
            if isinstance(item, Record):
                is_partial = item.refused or (item.response is None and lacks_answer(item))
                if not (is_partial and self.same_calls.hold(item, self.position)):
                    is_full = self._sample(item, self.position)
            elif isinstance(item, StoredRequest):
                is_full = self._sample(item.record, self.position, item)
            elif isinstance(item, Skipped):
                self.skipped[item.why] += 1
            else:
                self.unreadable += 1
                self.cut_off += isinstance(item, CutOff)
                if self.unreadable <= UNREADABLE_SHOWN or isinstance(item, CutOff):
                    self.unreadable_shown.append(replace(item, parts=()))
            if is_full:
                yield from self._flush()
        for record, position in self.same_calls.release():
            if self._sample(record, position):
                yield from self._flush()
        yield from self._flush()

    def close(self) -> None:
        self._seen.close()
        self.same_calls.close()

    def _sample(self, record: Record, position: int, stored: StoredRequest | None = None) -> bool:
        """True once a chunk is full."""
        self.read[record.unit] += 1
        drawn, takers = draw(record), []
        old_names = self._raw.undecoded.take(record) if self._raw.undecoded else ()
        if drawn >= self._uncounted_from and not (
            record.tool_step or record.response_id or record.span_id
        ):
            return False  # most rows, at a low rate
        log = None if stored else call_log(record, drawn)
        is_bare = lacks_answer(record)
        for counts in self._by_unit[record.unit]:
            reason = why_left_out(counts.evaluator, record, drawn)
            # Unsampled logs too, or a call that was logged under two ids would have two chances.
            if log and reason in (None, NOT_SAMPLED):
                if self.same_calls.is_repeat(counts.evaluator.id, log, any_answer=is_bare):
                    reason = REPEATED
                elif reason and counts.evaluator.sample_rate:
                    self.same_calls.note_unsampled(counts.evaluator.id, log)
            if reason is None:
                takers.append(counts)
            elif reason != NOT_SAMPLED:
                counts.skipped[reason] += 1
        if not takers:
            return False
        place = Place(drawn, position, self._raw.file_of(position))
        content_hash = stored.content_hash if stored else record.content_hash()
        record = self._redact(record, (counts.evaluator for counts in takers))
        identity = stored.identity if stored else self._identify(record, content_hash, place.file)
        if identity is None:
            for counts in takers:
                counts.skipped[REPEATED] += 1
            return False
        identity.position, identity.draw = position, drawn
        if old_names:
            identity.undecoded = [(as_key(req_id), text) for req_id, text in old_names]
        self._sampled_bytes += size_of(record)
        for counts in takers:
            rate = counts.evaluator.sample_rate
            # The same hash drew both samples, so the smaller lies within the larger.
            chance = min(rate, stored.inclusion_p) if stored else rate
            work = Work(record, content_hash, chance, place, identity=identity)
            counts.chunk.append((work, stored))
        return self._sampled_bytes > CHUNK_BYTES or any(len(c.chunk) == _CHUNK for c in takers)

    def _identify(self, record: Record, content_hash: str, file: int) -> Identity | None:
        """None for a line that was logged twice. Without a time, it is one more try."""
        identity = identify(record, content_hash)
        if identity.anonymous:
            return identity
        key = f"{identity.request} {file}"
        if record.ts and self._seen.count(f"{key} {content_hash} {record.ts.microsecond}") > 1:
            return None
        if (tries := self._seen.count(key)) > 1:
            identity.request = hash_number(identity.request, tries)
        self.ids.add(record.id, identity.prompt_hash, content_hash)
        return identity

    def _flush(self) -> list[Selected]:
        self._sampled_bytes = 0
        return [self._split(counts) for counts in self.counts if counts.chunk]

    def _split(self, counts: EvaluatorCounts) -> Selected:
        rows, counts.chunk = counts.chunk, []
        evaluator, judge = counts.evaluator, counts.evaluator.judge
        has_checks, maker = bool(code_checks(judge)), OutcomeMaker(evaluator)
        found: Sequence[StoredVerdict | None] = [None] * len(rows)
        misread: set[Text] = set()
        if self._store:
            with self._store.reading() as db:
                if self._raw.undecoded:
                    texts = [it for work, _ in rows for it in identity_of(work).undecoded]
                    misread = unclaimed_texts(db, evaluator.id, evaluator.version, texts)
                found = earlier_verdicts(db, evaluator, [work for work, _ in rows])
                if any(found):
                    maker.promoted = promoted_segments(db, evaluator.id, evaluator.version)
        chunk = Selected(evaluator.id, [], [])
        for (work, stored), earlier in zip(rows, found, strict=True):
            assert work.identity
            was = misread and not earlier and misread.intersection(work.identity.undecoded)
            if was:
                counts.read_differently += 1
                counts.drawn_anew |= not work.record.case and min(was)[0] != as_key(work.record.id)
            if is_first_of_its_text(work.record.id, work.identity):
                counts.anonymous += 1
                if counts.anonymous <= _TEXTS_COMPARED:
                    counts.first_anonymous.append(work.content_hash)
                counts.anonymous_before_runs += bool(was or (earlier and not earlier.prompt_hash))
            has_text = not stored or stored.has_bodies
            if earlier and not (
                has_checks
                and has_text
                and contradicts(judge.step(work.record, {}), earlier.outcome)
            ):
                chunk.decided.append((work.ticket, self._reuse(maker, work, earlier, has_text)))
                counts.judged_earlier += 1
            elif has_text:
                chunk.waiting.append(work)
                counts.waiting += 1
            else:
                refusal = maker.make(work, _NO_BODIES, 0, self.now)
                chunk.decided.append((work.ticket, Decided(refusal, work.identity)))
                counts.without_text += 1
        self.ids.was_scored_before_runs |= counts.is_overlap(counts.anonymous_before_runs)
        return chunk

    def _reuse(
        self, maker: OutcomeMaker, work: Work, earlier: StoredVerdict, has_text: bool
    ) -> Decided:
        assert work.identity
        old, record = earlier.outcome, work.record
        new = maker.make(work, verdict_of(old), 0, self.now)
        return Decided(
            new if has_text else replace(new, length=old.length, flags=old.flags),
            replace(work.identity, reused=True),
            Earlier(
                earlier.run if earlier.prompt_hash else None,
                earlier.request,
                None if record.ts else old.ts,
                old.basis if old.model == record.model else None,
                old.cost_usd,
            ),
        )
