"""Admission: looks jobs up in the store, and claims the votes that they still have to buy."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from venire.judges import Verdict
from venire.outcome import Outcome
from venire.pipeline.committer import Committer
from venire.pipeline.selection import PreviousOutcomes, find_verdicts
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


async def admit(
    evaluator: Evaluator, jobs: Sequence[Job], committer: Committer, options: Options
) -> Admission:
    transaction = partial(_claim_votes, evaluator, jobs, committer.owner, options)
    admission, undecided = await committer.persist(transaction)
    # A step can run a user's check, which must not hold the store's write lock.
    for job, blocked_by in undecided:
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
    evaluator: Evaluator, jobs: Sequence[Job], owner: str, options: Options, db: Database
) -> tuple[Admission, list[tuple[Job, set[str] | None]]]:
    """Each undecided job comes with None, or with the batches (if any) that hold its votes."""
    works = [job.work for job in jobs]
    promoted = promoted_segments_later(db, evaluator.id, evaluator.version)
    claims = claimed_later(db, [key for job in jobs for key in job.keys.values()])
    found = find_verdicts(db, evaluator, works)
    admission, taken = Admission(promoted()), claims()
    previous = PreviousOutcomes(db, evaluator, works, [job.first_step for job in jobs], found)
    previous.save()
    for index, old in previous.replaced.items():  # it stays in the sample that first drew it
        chance = max(old.inclusion_p, works[index].inclusion_p)
        jobs[index].work = replace(works[index], inclusion_p=chance)
    looked_up = list(zip(jobs, previous.outcomes, strict=True))
    admission.kept = [(job, outcome) for job, outcome in looked_up if outcome]
    unjudged = [job for job, outcome in looked_up if not outcome]
    load_votes(db, unjudged, retry_failed=options.retry_failed)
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
            undecided.append((job, {in_batches[key] for key in wanted if key in in_batches}))
    if ours:
        renew_owner(db, owner, options.lease)
        claim(db, owner, ours)
    return admission, undecided


def load_votes(db: Database, jobs: Sequence[Job], *, retry_failed: bool) -> None:
    """Give jobs the votes that are already paid for."""
    stored = find_votes(db, [key for job in jobs for key in job.keys.values()])
    for job in jobs if stored else ():
        for slot, key in job.keys.items():
            found = stored.get(key)
            limit = None if retry_failed else job.asks[slot].call.seat.max_output_tokens
            if found and found.failed_at_limit in (None, limit):
                job.votes[slot] = found.vote
