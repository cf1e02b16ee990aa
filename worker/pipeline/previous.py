"""Finds the verdicts that requests already have, and brings their metadata up to date."""

from collections.abc import Sequence

from msgspec.structs import replace

from venire.judges import Judge, Record
from venire.judges.cascades import Cascade
from venire.judges.checks.base import Check
from venire.outcome import Outcome
from venire.pipeline.outcomes import OutcomeMaker
from venire.pipeline.work import Work
from venire.plan import Evaluator
from venire.store import Database
from venire.store.evidence.promotions import promoted_segments
from venire.store.judging.outcomes import StoredVerdict, kept_outcomes, restate_outcomes
from venire.store.judging.rollups import delete_outcomes
from venire.store.judging.variants import MADE_UP_CASE, covers, same_request

Found = dict[tuple[str, str], list[StoredVerdict]]


def find_verdicts(db: Database, evaluator: Evaluator, works: Sequence[Work]) -> Found:
    return kept_outcomes(db, evaluator.id, evaluator.version, [work.record.id for work in works])


class PreviousOutcomes:
    """`outcomes` has each work's verdict, or None where it has to be judged."""

    def __init__(
        self, db: Database, evaluator: Evaluator, works: Sequence[Work], found: Found | None = None
    ) -> None:
        """Only reads. `found` is from `find_verdicts`, if the caller has it already."""
        self.restated: dict[int, Outcome] = {}  # by the stored outcome's number
        self.void: set[int] = set()  # a check gave these verdicts on other metadata
        self._db, self._evaluator = db, evaluator
        self._maker: OutcomeMaker | None = None
        self._sees_metadata = _sees_metadata(evaluator.judge)
        self._found = find_verdicts(db, evaluator, works) if found is None else found
        self.outcomes = [self._verdict(work) for work in works]

    def save(self) -> None:
        """In the writing transaction that this was read in."""
        restate_outcomes(self._db, self.restated)
        for among, part in self._db.among(list(self.void)) if self.void else ():
            delete_outcomes(self._db, f"seq {among}", part)

    def _verdict(self, work: Work) -> Outcome | None:
        record = work.record
        alike = self._found.get((record.id, work.content_hash))
        if not alike or (kept := same_request(alike, record)) is None:
            return None
        if record.case and record.case.startswith(MADE_UP_CASE):
            record = replace(record, case=kept.outcome.case)
        if self._sees_metadata:
            if _is_as_judged(record, kept.outcome):
                return kept.outcome
            self.void.add(kept.seq)
            alike.remove(kept)
            return None
        if _has_news(record, kept.outcome):
            kept.outcome = self.restated[kept.seq] = self._restate(kept.outcome, record)
        return kept.outcome

    def _restate(self, outcome: Outcome, record: Record) -> Outcome:
        if self._maker is None:
            self._maker = OutcomeMaker(self._evaluator)
            self._maker.promoted = promoted_segments(self._db, outcome.evaluator, outcome.eval_ver)
        return self._maker.restate(outcome, record)


def settled(
    db: Database, evaluator: Evaluator, works: Sequence[Work], found: Found | None = None
) -> list[Outcome | None]:
    """Each work's verdict, as the store now has it."""
    earlier = PreviousOutcomes(db, evaluator, works, found)
    earlier.save()
    return earlier.outcomes


def _sees_metadata(judge: Judge) -> bool:
    if isinstance(judge, Cascade):
        return any(_sees_metadata(stage.judge) for stage in judge.stages)
    return isinstance(judge, Check) and judge.sees_metadata


def _has_news(record: Record, o: Outcome) -> bool:
    return (
        record.ts not in (None, o.ts)
        or record.case not in (None, o.case)
        or record.trace_id not in (None, o.trace_id)
        or record.span_id not in (None, o.span_id)
        or ((record.model != o.model or record.tags != o.tags) and not covers(o, record))
    )


def _is_as_judged(record: Record, o: Outcome) -> bool:
    return (
        not _has_news(record, o)
        and (bool(record.model), record.tags, record.case) == (bool(o.model), o.tags, o.case)
        and (record.trace_id, record.span_id) == (o.trace_id, o.span_id)
    )
