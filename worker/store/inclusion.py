"""Corrects the chance with which an outcome was sampled, once a run has shown it."""

from collections.abc import Sequence

from venire.store.database import Database
from venire.store.tallies import recounted
from venire.store.text import as_key


def set_inclusion(
    evaluator: str, version: str, rows: Sequence[tuple[str, str, float]], db: Database
) -> None:
    """`rows` are request ids, each with its content hash and its new `inclusion_p`."""
    wanted = {(as_key(req_id), content_hash): chance for req_id, content_hash, chance in rows}
    sql = "SELECT seq, req_id, content_hash FROM outcomes WHERE evaluator = ? AND eval_ver = ?"
    seqs: dict[float, list[int]] = {}
    for among, part in db.among(list({req_id for req_id, _ in wanted})):
        for seq, *key in db.query(f"{sql} AND req_id {among}", [evaluator, version, *part]):
            if chance := wanted.get((key[0], key[1])):
                seqs.setdefault(chance, []).append(seq)
    for chance, some in seqs.items():
        with recounted(db, some):
            db.each("UPDATE outcomes SET inclusion_p = ? WHERE seq", some, chance)
