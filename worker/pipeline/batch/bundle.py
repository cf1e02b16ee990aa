"""Whole judgments on their way into batches: one for each seat and question."""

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
class Pack:
    desk: BatchEndpoint
    wire: Provider
    instructions: str
    id: str = field(default_factory=lambda: f"venire-{token_hex(8)}")
    lines: list[bytes] = field(default_factory=list)
    calls: list[HeldCall] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)  # the judgment of each call
    size: int = 0


class Recorded(NamedTuple):
    batch: Batch
    pack: Pack
    lines: list[bytes]


class Bundle:
    def __init__(self, desks: Mapping[Seat, BatchEndpoint]) -> None:
        self.claims: list[bytes] = []
        self.packs: dict[tuple[Seat, bytes], Pack] = {}
        self._desks = desks
        self._worsts: list[Nanos] = []

    def add(self, asks: Mapping[bytes, Ask], worst: Nanos, content_hash: str, now: float) -> bool:
        """Add one judgment's calls, unless that would take a batch past its limits."""
        placed = []
        for key, ask in asks.items():
            call, desk = ask.call, self._desks[ask.call.seat]
            kind = call.seat, call.instructions.digest
            if kind not in self.packs:
                self.packs[kind] = Pack(desk, desk.api.provider(), call.instructions.digest.hex())
            pack = self.packs[kind]
            line = desk.api.line(call_id(pack.id, key).encode(), pack.wire.encode(call))
            too_many = len(pack.lines) + len(asks) > desk.api.most_calls
            if pack.lines and (too_many or pack.size + len(line) * len(asks) > desk.api.most_bytes):
                return False
            placed.append((pack, line, HeldCall(key, desk.worst(call, now), content_hash)))
        for pack, line, held in placed:
            pack.lines.append(line)
            pack.calls.append(held)
            pack.rows.append(len(self._worsts))
            pack.size += len(line)
            pack.desk.queued += 1
        self._worsts.append(worst)
        return True

    def record(self, db: Database, owner: str, room: Room | None) -> list[Recorded]:
        """Reserve for as many judgments as still fit, and hand their claims to the batches."""
        fitting, total = set(), 0
        for row, worst in enumerate(self._worsts):
            total += worst
            if room is None or total <= max(0, room.amount):
                fitting.add(row)
        recorded = []
        for pack in self.packs.values():
            # A process that has stalled past its lease may have lost some.
            ours = still_claimed(db, owner, [call.key for call in pack.calls])
            places = [
                place
                for place, call in enumerate(pack.calls)
                if pack.rows[place] in fitting and call.key in ours
            ]
            if calls := [pack.calls[place] for place in places]:
                desk, seat = pack.desk, pack.desk.seat
                batch = Batch(
                    *(pack.id, desk.evaluator.id, seat.provider, seat.model, seat.endpoint_env),
                    *(desk.account(pack.id), pack.instructions, seat.max_output_tokens),
                    calls=len(calls),
                    held=sum(call.worst for call in calls),
                    sender=owner,
                )
                add_batch(db, batch, calls)
                recorded.append(Recorded(batch, pack, [pack.lines[place] for place in places]))
        return recorded
