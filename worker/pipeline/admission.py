"""Admission: looks jobs up in the store, and claims the votes that they still have to buy."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from venire.judges import Verdict
from venire.pipeline.committer import Committer
from venire.pipeline.outcomes import verdict_of
from venire.pipeline.selection import code_checks, contradicts, earlier_verdicts
from venire.pipeline.work import Job, Options, Step, identity_of
from venire.plan import Evaluator
from venire.store import Database
from venire.store.evidence.promotions import Promoted, promoted_segments_later
from venire.store.judging.batches import batches_buying
from venire.store.judging.votes import claim_free, claimed_later, find_votes, renew_owner

IN_BATCH = Verdict(
    "refused",
    cause="in_batch",
    reason="An open batch is paying for this. `venire batches --collect` takes it in once it ends.",
)


@dataclass(slots=True)
class Admission:
    promoted: Promoted
    ready: list[tuple[Job, Step]] = field(default_factory=list)
    contested: list[Job] = field(default_factory=list)  # another job is buying one of its votes
    batches: dict[Job, set[str]] = field(default_factory=dict)  # behind each `IN_BATCH`


async def admit(
    evaluator: Evaluator, jobs: Sequence[Job], committer: Committer, options: Options
) -> Admission:
    transaction = partial(_claim_votes, evaluator, jobs, committer, options)
    admission, undecided = await committer.persist(transaction, concurrently=True)
    # A step can run a user's check, which must not hold the store's write lock.
    for job, blocked_by in undecided:
        if evaluator.sharers > 1:
            committer.shared_votes.give(job, evaluator.id)
        step = job.next_step()
        if blocked_by is None or isinstance(step, Verdict):
            admission.ready.append((job, step))
        elif blocked_by:
            admission.batches[job] = blocked_by
            admission.ready.append((job, IN_BATCH))  # waiting could take a day
        else:
            admission.contested.append(job)
    return admission


def _claim_votes(
    evaluator: Evaluator, jobs: Sequence[Job], committer: Committer, options: Options, db: Database
) -> tuple[Admission, list[tuple[Job, set[str] | None]]]:
    """Each undecided job comes with None, or with the batches (if any) that hold its votes."""
    promoted = promoted_segments_later(db, evaluator.id, evaluator.version)
    claims = claimed_later(db, [key for job in jobs for key in job.keys.values()])
    reused = reusable(db, evaluator, jobs)
    admission, taken = Admission(promoted(), list(reused.items())), claims()
    unjudged = [job for job in jobs if job not in reused]
    load_votes(db, unjudged, retry_failed=options.retry_failed, tried=committer.failed_again)
    in_batches = batches_buying(db, list(taken))
    undecided: list[tuple[Job, set[str] | None]] = []
    ours: list[bytes] = []
    for job in unjudged:
        wanted = list(job.unvoted())
        if taken.isdisjoint(wanted):
            taken.update(wanted)
            ours += wanted
            job.claims = wanted
            undecided.append((job, None))
        else:
            job.claims = []  # it may have had some in a try that was rolled back
            undecided.append((job, {in_batches[key] for key in wanted if key in in_batches}))
    if ours:
        renew_owner(db, committer.owner, options.lease)
        claim_free(db, committer.owner, ours)
    return admission, undecided


def reusable(db: Database, evaluator: Evaluator, jobs: Sequence[Job]) -> dict[Job, Verdict]:
    """The verdicts that these texts have already. A run's rows were looked up when selected."""
    jobs = [job for job in jobs if not job.work.identity or job.work.identity.position is None]
    if not jobs:
        return {}
    for job in jobs:
        job.work = replace(job.work, identity=identity_of(job.work))
    has_checks, found = bool(code_checks(evaluator.judge)), {}
    earlier = earlier_verdicts(db, evaluator, [job.work for job in jobs])
    for job, stored in zip(jobs, earlier, strict=True):
        if stored and not (has_checks and contradicts(job.first_step, stored.outcome)):
            found[job] = verdict_of(stored.outcome)
            identity_of(job.work).reused = True
    return found


def load_votes(
    db: Database, jobs: Sequence[Job], *, retry_failed: bool, tried: Container[bytes] = ()
) -> None:
    """Give jobs the votes that are already paid for."""
    stored = find_votes(db, [key for job in jobs for key in job.keys.values()])
    for job in jobs if stored else ():
        for slot, key in job.keys.items():
            found = stored.get(key)
            is_retried = retry_failed and key not in tried
            limit = None if is_retried else job.asks[slot].call.seat.max_output_tokens
            if found and found.failed_at_limit in (None, limit):
                job.votes[slot] = found.vote
