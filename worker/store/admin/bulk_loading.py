"""The quick way to import outcomes, into a SQLite store that has none yet.

Nothing is looked up, and the indexes are built once, at the end. Only then are the copies of a
request set against each other. The result is what `save_outcomes` would have left.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from typing import NamedTuple

from venire.outcome import Outcome
from venire.progress import counting
from venire.store.db.counters import next_numbers, read_counter, set_counter
from venire.store.db.database import Database, Row
from venire.store.db.sqlite import SQLite
from venire.store.judging.facets import as_columns
from venire.store.judging.identity import Identity
from venire.store.judging.matching import HAS_UNKNOWN_PROMPTS, cluster_of
from venire.store.judging.outcomes import IS_KEPT, values_of
from venire.store.judging.rollups import BEFORE_STRATA, delete_by_seq, last_seq, roll_up_if_due
from venire.store.judging.runs import samples_of
from venire.store.judging.saving import identity_values, insert_outcomes
from venire.store.judging.standing import STEP, choose_standing, first_state

# Outcomes arrive in the order of their age, so those indexes cost little to keep up.
_INDEXES = """
    SELECT name, sql FROM sqlite_master
    WHERE type = 'index' AND tbl_name = 'outcomes' AND sql NOT LIKE '%(judged_at)%'
"""
_WITH_COPIES = """
    SELECT DISTINCT request FROM outcomes
    WHERE request IN (SELECT request FROM outcomes GROUP BY request HAVING COUNT(*) > 1)
    GROUP BY request, evaluator HAVING COUNT(*) > 1
"""
# Of a line that the file has twice, the first verdict is kept.
_REPEATS = f"""
    SELECT seq FROM (
        SELECT seq, ROW_NUMBER() OVER (
            PARTITION BY request, req_id, content_hash, evaluator, eval_ver, run, position
            ORDER BY {IS_KEPT} DESC, seq
        ) AS place FROM outcomes WHERE request {{}}
    ) WHERE place > 1
"""


class Batch(NamedTuple):
    outcomes: Sequence[Outcome]
    identities: Sequence[Identity]
    judged_at: Sequence[float]


def can_load(db: Database) -> bool:
    return isinstance(db, SQLite) and not last_seq(db)


def load(db: Database, batches: Iterator[Batch], *, reasons: bool) -> int:
    """All in the caller's transaction, so a kill leaves the indexes in place. Returns how many."""
    # The first batch shows which of the partial indexes these outcomes use.
    added = sum(_append(db, batch, reasons) for batch in islice(batches, 1))
    indexes = [(name, sql) for name, sql in db.query(_INDEXES) if _is_used(db, sql)]
    for name, _ in indexes:
        db.execute(f"DROP INDEX {name}")
    added += sum(_append(db, batch, reasons) for batch in batches)
    for _, sql in counting("Indexing", indexes, len(indexes), "steps"):
        db.execute(sql)
    added -= _delete_repeats(db, "IS NULL", ())  # of external outcomes
    requests = [request for (request,) in db.query(_WITH_COPIES)]
    starts = range(0, len(requests), STEP)
    for start in counting("Matching requests", starts, len(starts), "steps"):
        some = requests[start : start + STEP]
        added -= sum(_delete_repeats(db, *among) for among in db.among(some))
        choose_standing(db, some)
    return added


def _is_used(db: Database, index: str) -> bool:
    """Whether it holds a row yet. An empty one is free to keep, but takes a scan to rebuild."""
    condition = index.partition("WHERE")[2] or "TRUE"
    return bool(db.query(f"SELECT 1 FROM outcomes WHERE {condition} LIMIT 1"))


def _append(db: Database, batch: Batch, reasons: bool) -> int:
    outcomes, identities, _ = batch
    samples = samples_of(db, {it.run for it in identities})
    facets = as_columns(db, [it.facets if reasons else None for it in identities])
    seqs = next_numbers(db, "outcomes", len(outcomes))
    spans: dict[Row, list[int]] = {}  # each sample's last and first `seq`
    rows = []
    for seq, o, it, judged_at, own_facets in zip(seqs, *batch, facets, strict=True):
        if sample := samples.get((it.run, o.evaluator)):
            spans.setdefault((it.run, o.evaluator), [seq, seq])[0] = seq
        standing, chance, open_run = first_state(sample, it.position, o.inclusion_p)
        announced = not it.reused and (not sample or sample.pooled)
        head = seq, judged_at, it.request or None, it.cluster or cluster_of(o), own_facets
        state = standing, chance, open_run, int(announced)
        rows.append(head + state + identity_values(it) + values_of(o, reasons))
    insert_outcomes(db, rows, spans)
    if any(it.request and not it.prompt_hash for it in identities):
        set_counter(db, HAS_UNKNOWN_PROMPTS, 1)
    if read_counter(db, BEFORE_STRATA) == seqs[0] - 1:  # as the migration marks those of 0.1.0
        old = list(takewhile(lambda it: not it.prompt_hash, identities))
        set_counter(db, BEFORE_STRATA, seqs[0] - 1 + len(old))
    roll_up_if_due(db, seqs)
    return len(rows)


def _delete_repeats(db: Database, requests: str, parameters: Sequence[object]) -> int:
    return delete_by_seq(db, [seq for (seq,) in db.query(_REPEATS.format(requests), parameters)])
