"""Sets jobs against the store: what is already decided, and who buys the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from venire.judges import Judge, Verdict
from venire.outcome import Outcome
from venire.pipeline.previous import find_verdicts, settled
from venire.pipeline.work import Job, Options, Step
from venire.plan import Evaluator
from venire.store import Database
from venire.store.evidence.promotions import Promoted, promoted_segments_later
from venire.store.judging.batches import batches_buying
from venire.store.judging.votes import claim, claimed_later, find_votes, renew_owner

IN_BATCH = Verdict(
    "refused",
    cause="in_batch",
    reason="An open batch is paying for this. `venire batches --collect` takes it in once it ends.",
)


@dataclass(slots=True)
class Admission:
    promoted: Promoted
    kept: list[tuple[Job, Outcome]] = field(default_factory=list)
    ready: list[tuple[Job, Step]] = field(default_factory=list)
    contested: list[Job] = field(default_factory=list)  # another job is buying one of its votes
    batches: dict[Job, set[str]] = field(default_factory=dict)  # behind each `IN_BATCH`


def admit(
    evaluator: Evaluator, jobs: Sequence[Job], owner: str, options: Options, db: Database
) -> Admission:
    version = evaluator.id, evaluator.version
    works = [job.work for job in jobs]
    promoted = promoted_segments_later(db, *version)
    claims = claimed_later(db, [key for job in jobs for key in job.keys.values()])
    found = find_verdicts(db, evaluator, works)
    admission, taken = Admission(promoted()), claims()
    undecided = []
    for job, outcome in zip(jobs, settled(db, evaluator, works, found), strict=True):
        if outcome:
            admission.kept.append((job, outcome))
        else:
            undecided.append(job)
    steps = replay(db, evaluator.judge, undecided, retry_failed=options.retry_failed)
    held = batches_buying(db, list(taken))
    ours: list[bytes] = []
    for job, step in zip(undecided, steps, strict=True):
        wanted = [] if isinstance(step, Verdict) else list(job.unvoted())
        if taken.isdisjoint(wanted):
            taken.update(wanted)
            ours += wanted
            job.claims = wanted
            admission.ready.append((job, step))
        elif batches := {held[key] for key in wanted if key in held}:
            admission.batches[job] = batches
            admission.ready.append((job, IN_BATCH))  # waiting could take a day
        else:
            admission.contested.append(job)
    if ours:
        renew_owner(db, owner, options.lease)
        claim(db, owner, ours)
    return admission


def replay(db: Database, judge: Judge, jobs: Sequence[Job], *, retry_failed: bool) -> list[Step]:
    """Give jobs the votes that are already paid for, and find each one's next step."""
    stored = find_votes(db, [key for job in jobs for key in job.keys.values()])
    for job in jobs if stored else ():
        for slot, key in job.keys.items():
            found = stored.get(key)
            standing = None if retry_failed else job.asks[slot].call.seat.max_output_tokens
            if found and found.failed_at_limit in (None, standing):
                job.votes[slot] = found.vote
    return [judge.step(job.work.record, job.votes) if job.votes else job.first_step for job in jobs]
