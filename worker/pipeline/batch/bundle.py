"""Groups whole judgments into batches: one batch for each seat and question."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from secrets import token_hex
from typing import NamedTuple

from venire.budget import Nanos
from venire.budget.ledger import Room
from venire.judges import Ask
from venire.pipeline.batch.endpoint import BatchEndpoint
from venire.pipeline.batch.settlement import call_id
from venire.store import Database
from venire.store.judging.batches import Batch, HeldCall, add_batch, still_claimed
from venire.transports import Seat
from venire.transports.providers import Provider


@dataclass(slots=True)
class Draft:
    """A batch that is still being filled."""

    endpoint: BatchEndpoint
    provider: Provider
    instructions: str
    id: str = field(default_factory=lambda: f"venire-{token_hex(8)}")
    lines: list[bytes] = field(default_factory=list)
    calls: list[HeldCall] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)  # the judgment of each call
    size: int = 0


class Recorded(NamedTuple):
    """A batch that is in the store, and ready to submit."""

    batch: Batch
    draft: Draft
    lines: list[bytes]


class Bundle:
    """Drafts that are recorded together, so that no judgment is only partly reserved."""

    def __init__(self, endpoints: Mapping[Seat, BatchEndpoint]) -> None:
        self.claims: list[bytes] = []
        self.drafts: dict[tuple[Seat, bytes], Draft] = {}
        self._endpoints = endpoints
        self._worst_cases: list[Nanos] = []

    def add(self, asks: Mapping[bytes, Ask], worst: Nanos, content_hash: str, now: float) -> bool:
        """Add one judgment's calls, unless that would take a batch past its limits."""
        placed = []
        for key, ask in asks.items():
            endpoint = self._endpoints[ask.call.seat]
            call = endpoint.meter.limit.apply(ask.call)
            kind = call.seat, call.instructions.digest
            if kind not in self.drafts:
                self.drafts[kind] = Draft(
                    endpoint, endpoint.api.provider(), call.instructions.digest.hex()
                )
            draft = self.drafts[kind]
            line = endpoint.api.line(call_id(draft.id, key).encode(), draft.provider.encode(call))
            too_many = len(draft.lines) + len(asks) > endpoint.api.most_calls
            if draft.lines and (
                too_many or draft.size + len(line) * len(asks) > endpoint.api.most_bytes
            ):
                return False
            call_worst = endpoint.meter.worst_case(call, now, batch=True)
            placed.append((draft, line, HeldCall(key, call_worst, content_hash)))
        for draft, line, held in placed:
            draft.lines.append(line)
            draft.calls.append(held)
            draft.rows.append(len(self._worst_cases))
            draft.size += len(line)
            draft.endpoint.queued += 1
        self._worst_cases.append(worst)
        return True

    def record(self, db: Database, owner: str, room: Room | None) -> list[Recorded]:
        """Reserve for as many judgments as still fit, and hand their claims to the batches."""
        fitting, total = set(), 0
        for row, worst in enumerate(self._worst_cases):
            total += worst
            if room is None or total <= max(0, room.amount):
                fitting.add(row)
        recorded = []
        for draft in self.drafts.values():
            # A process that has stalled past its lease may have lost some claims.
            ours = still_claimed(db, owner, [call.key for call in draft.calls])
            indexes = [
                index
                for index, call in enumerate(draft.calls)
                if draft.rows[index] in fitting and call.key in ours
            ]
            if calls := [draft.calls[index] for index in indexes]:
                endpoint, seat = draft.endpoint, draft.endpoint.seat
                batch = Batch(
                    id=draft.id,
                    evaluator=endpoint.evaluator.account,
                    provider=seat.provider,
                    model=seat.model,
                    endpoint_env=seat.endpoint_env,
                    account=endpoint.fingerprint(draft.id),
                    instructions=draft.instructions,
                    output_limit=endpoint.meter.limit.tokens,
                    calls=len(calls),
                    held=sum(call.worst for call in calls),
                    sender=owner,
                )
                add_batch(db, batch, calls)
                recorded.append(Recorded(batch, draft, [draft.lines[index] for index in indexes]))
        return recorded
