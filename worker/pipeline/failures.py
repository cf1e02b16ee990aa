"""A seat's failures in a row. They may be the rows' doing, or the seat's."""

import asyncio

from msgspec.structs import replace

from venire.pipeline.committer import Committer
from venire.store.judging.votes import StoredVote
from venire.transports import CallErrorKind

REJECTIONS = (CallErrorKind.REJECTED, CallErrorKind.REFUSED, CallErrorKind.TOO_LONG)


class Failures:
    """A stored failure is not sent again, so it must stand only if the row is to blame."""

    def __init__(self, committer: Committer) -> None:
        self.in_doubt = 0  # since the seat last showed that it works
        self.has_worked = False
        self.since_verdict = 0  # failures, not counting those that the row plainly caused
        self.checking = asyncio.Lock()  # held while a test call finds out whose doing they are
        self._committer = committer
        self._stored: list[StoredVote] = []

    @property
    def holds_rows(self) -> bool:
        """No more rows go to a seat that has never worked while its test call is out."""
        return not self.has_worked and self.checking.locked()

    def store(self, stored: StoredVote, kind: CallErrorKind | None) -> None:
        """Store a failure that is in doubt. A seat that never worked may reject every request."""
        self._stored.append(stored)
        is_suspect = kind is CallErrorKind.REJECTED and not self.has_worked
        self._committer.add_vote(_to_retry(stored) if is_suspect else stored)

    def blame_rows(self) -> None:
        """The seat works, so the failures stand."""
        if self._stored:
            for stored in () if self.has_worked else self._stored:
                self._committer.add_vote(stored)
            self._stored = []
        self.in_doubt, self.has_worked = 0, True

    def blame_seat(self) -> None:
        """The next run sends these rows again."""
        for stored in self._stored:
            self._committer.add_vote(_to_retry(stored))
        self._stored = []


def _to_retry(stored: StoredVote) -> StoredVote:
    return replace(stored, failed_at_limit=0)  # a failure is reused only under the same limit
