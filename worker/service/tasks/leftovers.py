"""Clears what the queue no longer needs."""

import logging
from datetime import UTC, datetime

import msgspec

from venire.judges import Record
from venire.outcome import Outcome
from venire.service.context import Service
from venire.service.schedule import PeriodicTask
from venire.store import Database
from venire.store.daemon.queue import claim_waiting, dequeue
from venire.store.daemon.span_join import forget_old_labels
from venire.store.daemon.traffic import forget_old_traffic, unattended
from venire.store.judging.outcomes import save_outcomes

log = logging.getLogger(__name__)

# Long enough for a fleet's rolling reload, or to undo a slip.
GRACE_SECONDS = 3600
_LABEL_SECONDS = 300
_WHY = "This evaluator was removed, or its `sample_rate` set to 0, while the request waited."


async def clear_leftovers(service: Service) -> None:
    await service.store.write(forget_old_traffic)
    await service.store.write(forget_old_labels, _LABEL_SECONDS)
    # After a long stop, the fleet's other processes need time to come back too.
    if service.clock.time() < service.started + 60:
        return
    for evaluator, metric, version in await service.store.read(unattended, GRACE_SECONDS):
        while count := await service.store.write(_refuse_some, evaluator, metric, version):
            fields = {"action": "evaluator_removed", "evaluator": evaluator, "count": count}
            log.warning("Refused requests that waited for %s.", evaluator, extra=fields)


def _refuse_some(db: Database, evaluator: str, metric: str, version: str) -> int:
    rows = claim_waiting(db, evaluator, 500, 1)
    records = [msgspec.json.decode(row.record, type=Record) for row in rows]
    outcomes = [
        Outcome(
            *(record.id, evaluator, metric, version, "refused", "evaluator_removed"),
            passed=None,
            value=None,
            winner=None,
            reason=_WHY,
            votes=(),
            basis="reported",
            cost_usd=0,
            inclusion_p=row.inclusion_p,
            model=record.model,
            ts=record.ts or datetime.fromtimestamp(row.accepted_at, UTC),
            content_hash=row.content_hash,
            case=record.case,
            tags=record.tags,
        )
        for row, record in zip(rows, records, strict=True)
    ]
    save_outcomes(db, outcomes)
    dequeue(db, evaluator, [row.seq for row in rows])
    return len(rows)


chore = PeriodicTask(clear_leftovers, every=60, once_per_fleet=True)
