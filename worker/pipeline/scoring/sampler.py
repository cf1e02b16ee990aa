"""The first pass over an input: count, sample, and set aside what has no verdict yet."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from venire.judges import Record, Verdict
from venire.outcome import Outcome
from venire.pipeline.outcomes import OutcomeMaker
from venire.pipeline.previous import PreviousOutcomes
from venire.pipeline.sampling import draw
from venire.pipeline.scoring.spool import Place, RunSpool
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
    kept: int = 0
    waiting: int = 0
    bodiless: int = 0
    unsorted: list[tuple[Work, StoredRequest | None]] = field(default_factory=list)


class Sampler:
    def __init__(
        self,
        evaluators: Sequence[Evaluator],
        store: Store | None,
        spool: RunSpool,
        *,
        dry: bool = False,
    ) -> None:
        """Unless `dry`, stored verdicts are restated where the input says more of them."""
        self.records = 0
        self.unreadable = 0
        self.cut_off = 0
        self.unreadable_shown: list[Unreadable] = []
        self.skipped: Counter[str] = Counter()
        self.shares = [EvaluatorCounts(evaluator) for evaluator in evaluators]
        self._unsorted_bytes = 0
        self._store = store
        self._dry = dry
        self._spool = spool

    def read(self, items: Iterable[Input]) -> None:
        for item in items:
            if isinstance(item, Record):
                self._sample(item)
            elif isinstance(item, StoredRequest):
                self._sample(item.record, item)
            elif isinstance(item, Skipped):
                self.skipped[item.why] += 1
            else:
                self.unreadable += 1
                self.cut_off += isinstance(item, CutOff)
                if self.unreadable <= UNREADABLE_SHOWN or isinstance(item, CutOff):
                    self.unreadable_shown.append(item)
        self._sort_all()

    def _sample(self, record: Record, stored: StoredRequest | None = None) -> None:
        self.records += 1
        drawn = draw(record)
        content_hash = None
        for share in self.shares:
            rate = share.evaluator.sample_rate
            if reason := share.evaluator.where.skips(record):
                share.skipped[reason] += 1
            elif drawn < rate:
                if content_hash is None:
                    content_hash = stored.content_hash if stored else record.content_hash()
                    self._unsorted_bytes += size_of(record)
                # The same hash drew both samples, so the smaller lies within the larger.
                chance = min(rate, stored.inclusion_p) if stored else rate
                work = Work(record, content_hash, chance, Place(drawn, self.records))
                share.unsorted.append((work, stored))
                if len(share.unsorted) == _CHUNK:
                    self._sort(share)
        if self._unsorted_bytes > CHUNK_BYTES:
            self._sort_all()

    def _sort_all(self) -> None:
        self._unsorted_bytes = 0
        for share in self.shares:
            self._sort(share)

    def _sort(self, share: EvaluatorCounts) -> None:
        unsorted, share.unsorted = share.unsorted, []
        evaluator = share.evaluator
        # A request from the store has no news for it: its time is only that of some outcome.
        works = [_undated(work) if stored else work for work, stored in unsorted]
        results, waiting = [], []
        for (work, stored), outcome in zip(unsorted, self._verdicts(evaluator, works), strict=True):
            if outcome:
                results.append((work, outcome))
                share.kept += 1
            elif not stored or stored.has_bodies:
                waiting.append(work)
            else:
                results.append((work, OutcomeMaker(evaluator).make(work, _NO_BODIES, 0, 0)))
                share.bodiless += 1
        self._spool.add_results(results, kept=True)
        self._spool.add_waiting(evaluator.id, waiting)
        share.waiting += len(waiting)

    def _verdicts(self, evaluator: Evaluator, works: Sequence[Work]) -> Sequence[Outcome | None]:
        if not self._store:
            return [None] * len(works)
        with self._store.reading() as db:
            earlier = PreviousOutcomes(db, evaluator, works)
        if earlier.restated and not self._dry:
            with self._store.writing() as db:
                earlier = PreviousOutcomes(db, evaluator, works)
                earlier.save()
        return earlier.outcomes


def _undated(work: Work) -> Work:
    return replace(work, record=replace(work.record, ts=None))
