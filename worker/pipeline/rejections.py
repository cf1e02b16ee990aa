"""A seat's rejections since its last reply. They may be the rows' doing, or the seat's."""

import asyncio

from msgspec.structs import replace

from venire.pipeline.committer import Committer
from venire.store.judging.votes import StoredVote
from venire.transports import CallError, CallErrorKind

REJECTIONS = (CallErrorKind.REJECTED, CallErrorKind.REFUSED, CallErrorKind.TOO_LONG)


class Rejections:
    """A stored rejection is not sent again, so it must stand only if the row is to blame."""

    def __init__(self, committer: Committer) -> None:
        self.count = 0
        self.checking = asyncio.Lock()  # held while a test call finds out whose doing they are
        self._committer = committer
        self._has_replied = False
        self._stored: list[StoredVote] = []

    def store(self, stored: StoredVote, error: CallError) -> None:
        self._stored.append(stored)
        in_doubt = error.kind is CallErrorKind.REJECTED and not self._has_replied
        self._committer.add_vote(_to_retry(stored) if in_doubt else stored)

    def note_reply(self) -> None:
        if self._stored:
            for stored in () if self._has_replied else self._stored:
                self._committer.add_vote(stored)
            self._stored = []
        self.count, self._has_replied = 0, True

    def withdraw(self) -> None:
        """The seat is to blame: the next run sends these rows again."""
        for stored in self._stored:
            self._committer.add_vote(_to_retry(stored))
        self._stored = []


def _to_retry(stored: StoredVote) -> StoredVote:
    return replace(stored, failed_at_limit=0)  # a failure is reused only under the same limit
