"""What the criteria of a checklist share that the store does not keep."""

from collections import OrderedDict

from venire.judges import Vote
from venire.pipeline.work import Job

_MOST = 4096  # votes; the criteria stay within a few chunks of each other


class SharedVotes:
    """Recent votes of checklists: transient failures, and those whose reasons are not stored."""

    def __init__(self) -> None:
        self._recent: OrderedDict[bytes, tuple[Vote, set[str]]] = OrderedDict()

    def add(self, key: bytes, vote: Vote, buyer: str) -> None:
        self._recent[key] = vote, {buyer}
        if len(self._recent) > _MOST:
            self._recent.popitem(last=False)

    def give(self, job: Job, criterion: str) -> None:
        """A failure serves each criterion once, so the same text is tried again when it returns."""
        for slot, key in job.keys.items():
            if key not in self._recent:
                continue
            vote, served = self._recent[key]
            if stored := job.votes.get(slot):
                if (stored.parts, stored.cause) == (vote.parts, vote.cause):
                    job.votes[slot] = vote
            elif vote.cause and criterion not in served:
                served.add(criterion)
                job.votes[slot] = vote
