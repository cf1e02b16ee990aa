"""Writes what came through a door, and answers item by item."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from venire.outcome import Basis, Outcome
from venire.service.context import Service
from venire.store import Database
from venire.store.labels import AMBIGUOUS, Label, save_labels
from venire.store.outside import outside_hash, outside_version, save_outside

MOST_NAME = 200  # bytes; several share one entry of an index
MOST_REASON = 1000
_MOST_AT_ONCE = 1000  # the judging waits while a transaction is open


class Refusal(msgspec.Struct, frozen=True):
    code: str
    field: str | None
    detail: str  # names the cause and the cure, and quotes nothing that was sent


class Entry(NamedTuple):
    content: Outcome | Label
    coerced: bool = False  # it is not stored quite as it was sent

    @property
    def basis(self) -> Basis:
        is_gold = isinstance(self.content, Label) and self.content.source == "outcomes"
        return "measured" if is_gold else "reported"


class Result(msgspec.Struct, omit_defaults=True):
    index: int
    accepted: bool
    basis: Basis | None
    refusal: Refusal | None = None
    effect: str | None = None  # added, unchanged, or for a label replaced or removed


class Receipt(msgspec.Struct):
    accepted: int
    refused: int
    coerced: int
    results: list[Result]


_NOT_SAVED = {
    "ambiguous": Refusal("ambiguous_request", "req_id", AMBIGUOUS),
    "conflict": Refusal(
        "conflict",
        "value",
        "This evaluator has already given this request another result for this metric, and that "
        "one stands. Send a new result under a new version of the evaluator.",
    ),
}


def is_name(text: str) -> bool:
    return text.isprintable() and len(text.encode()) <= MOST_NAME


def outside_outcome(
    req_id: str, evaluator: str, version: str, metric: str, source: str, ts: datetime, **said: Any
) -> Outcome:
    """`said` holds fields of an `Outcome`. What it leaves out is unknown."""
    said = dict.fromkeys(("cause", "passed", "value", "winner", "cost_usd", "model")) | said
    return Outcome(
        req_id=req_id,
        evaluator=evaluator,
        metric=metric,
        eval_ver=outside_version(version),
        status="failed" if said["cause"] else "scored",
        reason=(said.pop("reason", None) or "")[:MOST_REASON] or None,
        votes=(),
        basis="reported",
        inclusion_p=1.0,
        ts=ts,
        content_hash=outside_hash(metric),
        source=source,
        **said,
    )


async def write_entries(service: Service, entries: Sequence[Entry | Refusal]) -> Receipt:
    """Returns once all that was accepted is durable."""
    contents = {n: entry.content for n, entry in enumerate(entries) if isinstance(entry, Entry)}
    reasons = service.config.plan.capture.reasons
    effects: dict[int, str] = {}
    places = list(contents)
    for start in range(0, len(places), _MOST_AT_ONCE):
        part = {n: contents[n] for n in places[start : start + _MOST_AT_ONCE]}
        effects |= await service.store.write(_save, part, reasons)
    results, coerced = [], 0
    for index, entry in enumerate(entries):
        if isinstance(entry, Refusal):
            results.append(Result(index, False, None, entry))
        elif refusal := _NOT_SAVED.get(effects[index]):
            results.append(Result(index, False, None, refusal))
        else:
            results.append(Result(index, True, entry.basis, effect=effects[index]))
            coerced += entry.coerced
    accepted = sum(result.accepted for result in results)
    return Receipt(accepted, len(results) - accepted, coerced, results)


def _save(db: Database, contents: dict[int, Outcome | Label], reasons: bool) -> dict[int, str]:
    labels = {n: it for n, it in contents.items() if isinstance(it, Label)}
    outcomes = {n: it for n, it in contents.items() if isinstance(it, Outcome)}
    effects = (
        *save_labels(db, list(labels.values())),
        *save_outside(db, list(outcomes.values()), reasons=reasons),
    )
    return dict(zip((*labels, *outcomes), effects, strict=True))
