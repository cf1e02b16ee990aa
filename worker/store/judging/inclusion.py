"""Corrects the chance with which an outcome was sampled, once a run has shown it."""

from collections.abc import Mapping, Sequence

from venire.outcome import Outcome
from venire.store.db.database import Database
from venire.store.db.text import as_key
from venire.store.judging.outcomes import identity_of, matching_variant, stored_variants
from venire.store.judging.rollups import recounted
from venire.store.judging.variants import Variant, same_request


def set_inclusion(
    evaluator: str, version: str, rows: Sequence[tuple[str, str, Variant, float]], db: Database
) -> None:
    """`rows` are request ids, each with its content hash, variant and new `inclusion_p`."""
    held = stored_variants(db, [row[0] for row in rows])
    chances = {
        holder.seq: chance
        for req_id, content_hash, variant, chance in rows
        if (holder := same_request(held[as_key(req_id), evaluator, version, content_hash], variant))
    }
    set_chances(db, chances)


def raise_inclusion(db: Database, rows: Sequence[tuple[Outcome, float]]) -> None:
    """Samples nest, so a request that was offered twice had the greater of its two chances."""
    held = stored_variants(db, [outcome.req_id for outcome, _ in rows])
    found = [
        (matching_variant(held[identity_of(outcome)], outcome), chance) for outcome, chance in rows
    ]
    set_chances(db, {it.seq: chance for it, chance in found if it and it.inclusion_p < chance})


def set_chances(db: Database, chances: Mapping[int | None, float]) -> None:
    """By the outcomes' numbers."""
    seqs: dict[float, list[int]] = {}
    for seq, chance in chances.items():
        if seq and chance:
            seqs.setdefault(chance, []).append(seq)
    for chance, some in seqs.items():
        with recounted(db, some):
            db.each("UPDATE outcomes SET inclusion_p = ? WHERE seq", some, chance)
