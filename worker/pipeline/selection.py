"""Selection: which records an evaluator judges. Files, the Python API and the daemon all ask here.

A record is judged if it passes `where`, is in the sample, and has no verdict that still stands.
"""

from collections.abc import Sequence
from hashlib import blake2b

from msgspec.structs import replace

from venire.judges import Judge, Record, Verdict
from venire.judges.cascades import Cascade
from venire.judges.checks.base import REDACTED, Check
from venire.outcome import Outcome
from venire.pipeline.outcomes import OutcomeMaker
from venire.pipeline.work import Step, Work
from venire.plan import Evaluator
from venire.store import Database
from venire.store.evidence.promotions import promoted_segments
from venire.store.judging.outcomes import StoredVerdict, kept_outcomes, restate_outcomes
from venire.store.judging.rollups import delete_outcomes
from venire.store.judging.variants import MADE_UP_CASE, covers, same_request

Found = dict[tuple[str, str], list[StoredVerdict]]

NOT_SAMPLED = "not_sampled"

# Salted, so that it is independent of any sampling upstream that hashed the same ids.
_SALTED = blake2b(digest_size=8, person=b"venire.sample.1")


def draw(record: Record) -> float:
    """The record's sampling hash, in [0, 1). It is in the sample of every rate above that."""
    digest = _SALTED.copy()
    digest.update((record.case or record.id).encode())
    return (int.from_bytes(digest.digest()) >> 11) / 2**53


def why_left_out(evaluator: Evaluator, record: Record, drawn: float) -> str | None:
    """The rule of `where` that skips the record, `NOT_SAMPLED`, or None if it is selected."""
    return evaluator.where.skips(record) or (None if drawn < evaluator.sample_rate else NOT_SAMPLED)


def find_verdicts(db: Database, evaluator: Evaluator, works: Sequence[Work]) -> Found:
    return kept_outcomes(db, evaluator.id, evaluator.version, [work.record.id for work in works])


class PreviousOutcomes:
    """Looks up stored verdicts. `outcomes` has each work's, or None where it has to be judged."""

    def __init__(
        self,
        db: Database,
        evaluator: Evaluator,
        works: Sequence[Work],
        first_steps: Sequence[Step] = (),
        found: Found | None = None,
    ) -> None:
        """Only reads. A verdict that a code check now contradicts in `first_steps` is outdated."""
        self.restated: dict[int, Outcome] = {}  # with newer metadata, by `seq`
        self.replaced: dict[int, Outcome] = {}  # outdated verdicts, by index in `works`
        self._outdated: list[int] = []  # their `seq`
        self._db, self._evaluator = db, evaluator
        self._maker: OutcomeMaker | None = None
        checks = code_checks(evaluator.judge)
        self._sees_metadata = any(check.sees_metadata for check in checks)
        self._first_steps = first_steps if checks else ()
        self._found = find_verdicts(db, evaluator, works) if found is None else found
        self.outcomes = [self._verdict(index, work) for index, work in enumerate(works)]

    def save(self) -> None:
        """Call it in the write transaction that made the look-up."""
        restate_outcomes(self._db, self.restated)
        for among, part in self._db.among(self._outdated) if self._outdated else ():
            delete_outcomes(self._db, f"seq {among}", part)

    def _verdict(self, index: int, work: Work) -> Outcome | None:
        record = work.record
        variants = self._found.get((record.id, work.content_hash))
        if not variants or (stored := same_request(variants, record)) is None:
            return None
        if record.case and record.case.startswith(MADE_UP_CASE):
            record = replace(record, case=stored.outcome.case)
        if (self._sees_metadata and not _has_same_metadata(record, stored.outcome)) or (
            self._first_steps and contradicts(self._first_steps[index], stored.outcome)
        ):
            self.replaced[index] = stored.outcome
            self._outdated.append(stored.seq)
            variants.remove(stored)
            return None
        if _adds_metadata(record, stored.outcome):
            stored.outcome = self.restated[stored.seq] = self._restate(stored.outcome, record)
        return stored.outcome

    def _restate(self, outcome: Outcome, record: Record) -> Outcome:
        if self._maker is None:
            self._maker = OutcomeMaker(self._evaluator)
            self._maker.promoted = promoted_segments(self._db, outcome.evaluator, outcome.eval_ver)
        return self._maker.restate(outcome, record)


def previous_outcomes(
    db: Database, evaluator: Evaluator, works: Sequence[Work], first_steps: Sequence[Step] = ()
) -> list[Outcome | None]:
    """Each work's stored verdict, brought up to date. Needs a write transaction."""
    previous = PreviousOutcomes(db, evaluator, works, first_steps)
    previous.save()
    return previous.outcomes


def code_checks(judge: Judge) -> list[Check]:
    judges = [stage.judge for stage in judge.stages] if isinstance(judge, Cascade) else [judge]
    return [it for it in judges if isinstance(it, Check)]


def rerun_checks(judge: Judge, works: Sequence[Work]) -> list[Step]:
    """Each work's first step, if the judge has a code check. Call it outside any transaction."""
    return [judge.step(work.record, {}) for work in works] if code_checks(judge) else []


def contradicts(first_step: Step, stored: Outcome) -> bool:
    """Whether code checks, run afresh, say something other than the stored verdict.

    A check can change without a new version, as when a file that it reads is edited.
    """
    if not isinstance(first_step, Verdict):
        return not stored.votes  # a cascade's check settled it then, and passes it on now
    if first_step.cause == REDACTED:
        return False
    if first_step.status == "refused":  # this copy of the record lacks a field
        return not stored.votes and first_step.stage != stored.stage
    now, then = first_step, stored
    if (now.status, now.passed, now.stage) != (then.status, then.passed, then.stage):
        return True
    return then.reason not in (None, now.reason)  # None: it was not kept, or has expired


def _adds_metadata(record: Record, o: Outcome) -> bool:
    return (
        record.ts not in (None, o.ts)
        or record.case not in (None, o.case)
        or record.trace_id not in (None, o.trace_id)
        or record.span_id not in (None, o.span_id)
        or ((record.model != o.model or record.tags != o.tags) and not covers(o, record))
    )


def _has_same_metadata(record: Record, o: Outcome) -> bool:
    return (
        not _adds_metadata(record, o)
        and (bool(record.model), record.tags, record.case) == (bool(o.model), o.tags, o.case)
        and (record.trace_id, record.span_id) == (o.trace_id, o.span_id)
    )
