"""Selection: which records an evaluator judges. Files, the Python API and the daemon all ask here.

A record is judged if it passes `where`, is in the sample, and its text has no verdict as yet.
"""

from collections.abc import Sequence
from hashlib import blake2b
from operator import attrgetter

from venire.judges import Judge, Record, Verdict
from venire.judges.cascades import parts_of
from venire.judges.checks.base import REDACTED, Check
from venire.judges.model_judge import ModelJudge
from venire.outcome import Outcome
from venire.pipeline.work import Step, Work, identity_of
from venire.plan import Evaluator
from venire.store import Database
from venire.store.judging.outcomes import StoredVerdict, stored_verdicts

NOT_SAMPLED = "not_sampled"

# Salted, so that it is independent of any sampling upstream that hashed the same ids.
_SALTED = blake2b(digest_size=8, person=b"venire.sample.1")


def draw(record: Record) -> float:
    """The record's sampling hash, in [0, 1). It is in the sample of every rate above that."""
    trace_id = record.trace_id if record.unit == "call" else None
    return draw_of(record.case or trace_id or record.id)


def draw_of(name: str) -> float:
    digest = _SALTED.copy()
    digest.update(name.encode())
    return (int.from_bytes(digest.digest()) >> 11) / 2**53


def why_left_out(evaluator: Evaluator, record: Record, drawn: float) -> str | None:
    """The rule of `where` that skips the record, `NOT_SAMPLED`, or None if it is selected."""
    return evaluator.where.skips(record) or (None if drawn < evaluator.sample_rate else NOT_SAMPLED)


def earlier_verdicts(
    db: Database, evaluator: Evaluator, works: Sequence[Work]
) -> list[StoredVerdict | None]:
    texts = [(w.record.id, identity_of(w).prompt_hash, w.content_hash) for w in works]
    found = stored_verdicts(db, evaluator.id, evaluator.version, texts)
    # A content hash leaves metadata out. Votes are keyed by all that was sent, so they decide.
    for judge in parts_of(evaluator.judge):
        if isinstance(judge, ModelJudge):
            shows_more = judge.shows_more_than_hashed
            found = [
                None if stored and shows_more(work.record) else stored
                for stored, work in zip(found, works, strict=True)
            ]
    return found


def code_checks(judge: Judge) -> list[Check]:
    return [it for it in parts_of(judge) if isinstance(it, Check)]


_said = attrgetter("status", "passed", "value", "stage")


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
    if _said(now) != _said(then):
        return True
    return then.reason not in (None, now.reason)  # None: it was not kept, or has expired
