"""The outcome: one evaluator's result for one request."""

from datetime import datetime
from typing import Literal

import msgspec

from venire.judges import Ballot
from venire.judges.protocol import Status
from venire.judges.scales import Winner

Basis = Literal["reported", "measured"]

# The statuses that are final: a rerun does not judge these again.
KEPT: tuple[Status, ...] = ("scored", "abstained")


class Outcome(msgspec.Struct, frozen=True, rename={"passed": "pass"}, gc=False):
    req_id: str
    evaluator: str
    metric: str
    eval_ver: str
    status: Status
    cause: str | None
    passed: bool | None
    value: float | None
    winner: Winner | None
    reason: str | None
    votes: tuple[Ballot, ...]
    basis: Basis
    cost_usd: float | None  # paid for this row; a reused vote adds nothing; None is unknown
    inclusion_p: float
    model: str | None  # the one that wrote the response
    ts: datetime  # of the request, or of the judging where the log has none
    content_hash: str = ""
    case: str | None = None
    tags: tuple[str, ...] = ()
    score: int | None = None
    margin: float | None = None
    stage: str | None = None
    flags: tuple[str, ...] = ()  # a verdict's own, and "same_family", "media"
    judge_model: str | None = None  # the models named in the replies
    length: int | None = None  # of the response in characters; for a pair, a's less b's
    trace_id: str | None = None
    span_id: str | None = None
    source: str = "venire"  # or the source that an external producer gave
    category: str | None = None

    @property
    def choice(self) -> str | None:
        return self.winner or self.category
