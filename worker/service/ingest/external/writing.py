"""Stores external outcomes and labels, and reports on each item."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from venire.evidence.labels.notes import with_notes_as_kept
from venire.outcome import Basis, Outcome
from venire.plan import Plan
from venire.service.context import ServiceContext
from venire.store import Database
from venire.store.evidence.labels import AMBIGUOUS, Label, save_labels
from venire.store.evidence.promotions import promoted_external
from venire.store.judging.external import external_hash, external_version, save_external

MOST_NAME = 200  # bytes; several share one entry of an index
MOST_REASON = 1000
_MOST_AT_ONCE = 1000  # the pipeline waits while a transaction is open


class Refusal(msgspec.Struct, frozen=True):
    code: str
    field: str | None
    detail: str  # names the cause and the cure, and quotes nothing that was sent


class Entry(NamedTuple):
    content: Outcome | Label
    coerced: bool = False  # it is not stored quite as it was sent
    claimed: object = None  # the basis that the sender asked for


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
    "unknown": Refusal(
        "unknown_request", "req_id", "That row is no longer in the store, so no label was saved."
    ),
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
    req_id: str,
    evaluator: str,
    version: str,
    metric: str,
    source: str,
    ts: datetime,
    **result_fields: Any,
) -> Outcome:
    """`result_fields` holds fields of an `Outcome`. What it leaves out is unknown."""
    result_fields = (
        dict.fromkeys(("cause", "passed", "value", "winner", "cost_usd", "model")) | result_fields
    )
    return Outcome(
        req_id=req_id,
        evaluator=evaluator,
        metric=metric,
        eval_ver=external_version(version),
        status="failed" if result_fields["cause"] else "scored",
        reason=(result_fields.pop("reason", None) or "")[:MOST_REASON] or None,
        votes=(),
        basis="reported",
        inclusion_p=1.0,
        ts=ts,
        content_hash=external_hash(metric),
        source=source,
        **result_fields,
    )


async def write_entries(
    service: ServiceContext, entries: Sequence[Entry | Refusal], known_only: bool = False
) -> Receipt:
    """Returns once all that was accepted is durable. `known_only` is as in `save_labels`."""
    contents = [
        (n, _redacted(service, it.content)) for n, it in enumerate(entries) if isinstance(it, Entry)
    ]
    saved: dict[int, Result] = {}
    for start in range(0, len(contents), _MOST_AT_ONCE):
        part = dict(contents[start : start + _MOST_AT_ONCE])
        saved |= await service.store.write(_save, part, service.config.plan, known_only)
    results = [
        saved[n] if isinstance(it, Entry) else Result(n, False, None, it)
        for n, it in enumerate(entries)
    ]
    coerced = sum(
        entry.coerced or entry.claimed not in (None, result.basis)
        for entry, result in zip(entries, results, strict=True)
        if isinstance(entry, Entry) and result.accepted
    )
    accepted = sum(result.accepted for result in results)
    return Receipt(accepted, len(results) - accepted, coerced, results)


def _redacted(service: ServiceContext, it: Outcome | Label) -> Outcome | Label:
    if isinstance(it, Label) or not service.redact.redactor:
        return it
    reason, tags = service.redact.data((it.reason, it.tags))
    return replace(it, reason=reason, tags=tags)


def _save(
    db: Database, contents: dict[int, Outcome | Label], plan: Plan, known_only: bool
) -> dict[int, Result]:
    promoted = cache(partial(promoted_external, db))

    def with_basis(o: Outcome) -> Outcome:
        if o.source != "otel" and (None, o.model) in promoted(o.evaluator, o.eval_ver, o.metric):
            return replace(o, basis="measured")
        return o

    labels = {n: it for n, it in contents.items() if isinstance(it, Label)}
    outcomes = {n: with_basis(it) for n, it in contents.items() if isinstance(it, Outcome)}
    results = {}
    changes = save_labels(db, with_notes_as_kept(db, plan, [*labels.values()]), known_only)
    for (n, label), effect in zip(labels.items(), changes, strict=True):
        results[n] = _result(n, effect, "measured" if label.source == "outcomes" else "reported")
    effects = save_external(db, [*outcomes.values()], reasons=plan.capture.reasons)
    for (n, outcome), saved in zip(outcomes.items(), effects, strict=True):
        results[n] = _result(n, saved, outcome.basis)
    return results


def _result(index: int, effect: str, basis: Basis) -> Result:
    if refusal := _NOT_SAVED.get(effect):
        return Result(index, False, None, refusal)
    return Result(index, True, basis, effect=effect)
