"""Corrects the chance with which an outcome was sampled, once a run has shown it."""

from collections.abc import Sequence

from venire.store.database import Database
from venire.store.outcomes import holders
from venire.store.tallies import recounted
from venire.store.text import as_key
from venire.store.variants import Variant, same_request


def set_inclusion(
    evaluator: str, version: str, rows: Sequence[tuple[str, str, Variant, float]], db: Database
) -> None:
    """`rows` are request ids, each with its content hash, variant and new `inclusion_p`."""
    held = holders(db, [row[0] for row in rows])
    chances = {
        holder.seq: chance
        for req_id, content_hash, variant, chance in rows
        if (holder := same_request(held[as_key(req_id), evaluator, version, content_hash], variant))
    }
    seqs: dict[float, list[int]] = {}
    for seq, chance in chances.items():
        if seq and chance:
            seqs.setdefault(chance, []).append(seq)
    for chance, some in seqs.items():
        with recounted(db, some):
            db.each("UPDATE outcomes SET inclusion_p = ? WHERE seq", some, chance)
