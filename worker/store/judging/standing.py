"""Which copy of each request the pooled figures count, and with what weight.

The latest answer stands. Samples nest, so its chance is the greatest that any copy had. They do not
if a call was logged under two ids, and so has two draws. Then only its latest draw counts.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from venire.outcome import KEPT
from venire.store.db.database import Database, Row
from venire.store.judging.rollups import recounted, recounted_where
from venire.store.judging.runs import Sample, covered_rows, own_inclusion, rows_of, samples_of

HIDDEN, STANDING, STANDS_IF_COVERED = 0, 1, 2
STEP = 4096  # outcomes in one statement

State = tuple[int, float, int | None]  # the columns `standing`, `inclusion_p` and `open_run`


class _Copy(NamedTuple):
    seq: int
    request: int
    evaluator: str
    eval_ver: str
    content_hash: str
    status: str
    run: int
    position: int
    draw: float
    answer_hash: int | None
    sampled_p: float
    standing: int
    inclusion_p: float
    open_run: int | None


_COPIES = f"SELECT {', '.join(_Copy._fields)} FROM outcomes WHERE"
# Leaves out trials, and runs that were removed or replaced. An outcome from before there were runs
# goes with the run that matched it.
MAY_STAND = """(standing > 0 OR NOT EXISTS (
    SELECT 1 FROM samples WHERE samples.run = COALESCE(outcomes.claimed_by, outcomes.run)
        AND samples.evaluator = outcomes.evaluator AND pooled = 0
))"""
_IS_CONTESTED = f"""(EXISTS (
    SELECT 1 FROM (SELECT request, evaluator, seq FROM outcomes WHERE {MAY_STAND}) AS rival
    WHERE rival.request = outcomes.request AND rival.evaluator = outcomes.evaluator
        AND rival.seq != outcomes.seq
) OR EXISTS (SELECT 1 FROM unsampled WHERE unsampled.request = outcomes.request))"""
_UNSAMPLED = """
    SELECT request, evaluator, eval_ver, run, draw
    FROM unsampled JOIN samples USING (run, evaluator)
    WHERE pooled = 1 AND complete = 1 AND covers >= rate AND request
"""


def first_state(sample: Sample | None, position: int | None, chance: float) -> State:
    """Of a new outcome whose request has no other copy."""
    if sample and not sample.counts(position or 0):
        return HIDDEN, chance, None
    if sample and not sample.settled:
        return STANDS_IF_COVERED, chance, sample.run
    return STANDING, chance, None


def choose_standing(db: Database, requests: Iterable[int]) -> None:
    """Decide afresh among all the copies of these requests."""
    rows = db.find(f"{_COPIES} {MAY_STAND} AND request", list(set(requests)))
    _choose(db, map(_Copy._make, sorted(rows)), ())


def challenge(db: Database, seqs: Sequence[int]) -> None:
    """Set these outcomes, as the latest, against the copies that stand."""
    if not seqs:
        return
    by_seq = {row[0]: _Copy._make(row) for row in db.find(f"{_COPIES} seq", seqs)}
    requests = list({copy.request for copy in by_seq.values()})
    rows = db.find(f"{_COPIES} standing > 0 AND request", requests)
    holders = [_Copy._make(row) for row in rows if row[0] not in by_seq]
    weighed = {row[0] for row in rows if row[-3] == STANDING}
    _choose(db, [*holders, *(by_seq[seq] for seq in dict.fromkeys(seqs))], weighed)


def any_contested(db: Database, seqs: Sequence[int]) -> bool:
    """Whether `challenge` could change anything for these outcomes."""
    sql = f"SELECT 1 FROM outcomes WHERE (standing != {STANDING} OR {_IS_CONTESTED}) AND seq"
    return bool(db.find(sql, seqs))


def raise_chances(db: Database, chances: Mapping[int, float]) -> None:
    """These outcomes of the stream, by `seq`, were offered again, with these chances."""
    for chance in set(chances.values()):
        seqs = [seq for seq, its in chances.items() if its == chance]
        db.each(
            "UPDATE outcomes SET sampled_p = ? WHERE sampled_p < ? AND seq", seqs, *[chance] * 2
        )
    challenge(db, list(chances))


def settle_step(db: Database, sample: Sample, start: int) -> None:
    """Fix the weights of `STEP` outcomes that have no other copy. No figure changes by it."""
    covers = sample.covers
    where = covered_rows(part_of(sample, start))
    with recounted_where(db, where):
        db.defer(
            f"UPDATE outcomes SET standing = {STANDING}, open_run = NULL,"
            " inclusion_p = CASE WHEN sampled_p < ? THEN sampled_p ELSE ? END"
            f" WHERE {where} AND standing = {STANDS_IF_COVERED}",
            [covers, covers],
        )


def hide(db: Database, sample: Sample) -> None:
    """Take a sample that is no longer pooled out of the figures. Then `review` it."""
    _set_standing(db, sample, HIDDEN, "sampled_p")


def review(db: Database, sample: Sample, where: str = "TRUE") -> None:
    """`choose_standing` for the requests of a sample whose state has changed.

    `where` picks the outcomes that the change can bear on.
    """
    if not sample.pooled:
        where += f" AND {_IS_CONTESTED}"
    elif where == "TRUE" and sample.finished and not sample.counted_earlier:
        _set_standing(db, sample, STANDING, own_inclusion(sample))
        where = f"(draw >= {sample.covers!r} OR {_IS_CONTESTED})"
    for start in range(sample.first_seq, sample.last_seq + 1, STEP):
        sql = f"SELECT request FROM outcomes WHERE {rows_of(part_of(sample, start))} AND {where}"
        choose_standing(db, [request for (request,) in db.query(sql)])
    sql = "SELECT request FROM unsampled WHERE run = ? AND evaluator = ?"
    unsampled = [request for (request,) in db.query(sql, [sample.run, sample.evaluator])]
    for start in range(0, len(unsampled), STEP):
        choose_standing(db, unsampled[start : start + STEP])


def _set_standing(db: Database, sample: Sample, standing: int, chance: str) -> None:
    """Of all its outcomes, as if their requests had no other copy."""
    differs = f"(standing != {standing} OR open_run IS NOT NULL OR inclusion_p != {chance})"
    with recounted_where(db, rows_of(sample)):
        db.defer(
            f"UPDATE outcomes SET standing = {standing}, inclusion_p = {chance}, open_run = NULL"
            f" WHERE {rows_of(sample)} AND {differs}"
        )


def part_of(sample: Sample, start: int) -> Sample:
    return replace(sample, first_seq=start, last_seq=min(sample.last_seq, start + STEP - 1))


def _choose(db: Database, copies: Iterable[_Copy], weighed: Collection[int]) -> None:
    """`copies` come oldest first. Those in `weighed` already have the chance of all the others."""
    groups: defaultdict[Row, list[_Copy]] = defaultdict(list)
    for copy in copies:
        groups[copy[1:4]].append(copy)
    samples = samples_of(db, {copy.run for group in groups.values() for copy in group})
    named = {key[0] for key, group in groups.items() if any(copy.answer_hash for copy in group)}
    unsampled: defaultdict[Row, list[Row]] = defaultdict(list)
    for row in db.find(_UNSAMPLED, list(named)) if named else ():
        unsampled[row[:3]].append(row[3:])
    changes: defaultdict[State, list[int]] = defaultdict(list)
    for key, group in groups.items():
        drawn = _of_latest_draw(group, samples, unsampled[key]) if key[0] in named else group
        winner, state = _winner(drawn, samples, weighed)
        for copy in group:
            new = state if copy is winner else (HIDDEN, copy.sampled_p, None)
            if new != copy[-3:]:
                changes[new].append(copy.seq)
    sql = "UPDATE outcomes SET standing = ?, inclusion_p = ?, open_run = ? WHERE seq"
    with recounted(db, [seq for seqs in changes.values() for seq in seqs]):
        for state, seqs in changes.items():
            db.each(sql, seqs, *state)


def _of_latest_draw(
    group: list[_Copy], samples: Mapping[tuple[int, str], Sample], unsampled: Sequence[Row]
) -> list[_Copy]:
    """Leaves out the copies of a call that a later run drew afresh, whether it took it or not.

    `unsampled` has the run and draw of those that did not.
    """
    finished = [
        (copy, min(copy.sampled_p, it.covers))
        for copy in group
        if (it := samples.get((copy.run, copy.evaluator)))
        and it.finished
        and it.counts(copy.position)
    ]
    draws = [*unsampled, *((copy.run, copy.draw) for copy, _ in finished if copy.answer_hash)]
    if not draws or any(chance == 1 for _, chance in finished):  # then no draw matters
        return group
    run, draw = max(draws)
    return [it for it in group if it.draw in (None, draw) or it.run > run or not it.answer_hash]


def _winner(
    group: Sequence[_Copy], samples: Mapping[tuple[int, str], Sample], weighed: Collection[int]
) -> tuple[_Copy | None, State]:
    winner: _Copy | None = None
    unjudged: _Copy | None = None  # a refusal past a run's break; it shows what is missing
    chance = 0.0
    eligible = [
        (copy, sample)
        for copy in group
        if not (sample := samples.get((copy.run, copy.evaluator))) or sample.counts(copy.position)
    ]
    # Its answer waits for the run to settle: reused verdicts come first, and would tilt the rate.
    pending = next((c for c, it in reversed(eligible) if it and not it.settled), None)
    for copy, sample in eligible:
        own = copy.sampled_p
        if copy is pending:
            continue
        if sample and not sample.streamed:
            own = min(own, sample.covers) if copy.draw < sample.covers else 0
        if not own:
            unjudged = unjudged if copy.status in KEPT else copy
            continue
        chance = max(chance, own, copy.inclusion_p if copy.seq in weighed else 0)
        if not (winner and _would_lose_verdict(winner, copy)):
            winner = copy
    if winner:
        open_run = pending.run if pending and pending.sampled_p > chance else None
        return winner, (STANDING, chance, open_run)
    if pending:
        return pending, (STANDS_IF_COVERED, pending.sampled_p, pending.run)
    return unjudged, (STANDING, unjudged.sampled_p if unjudged else 1, None)


def _would_lose_verdict(old: _Copy, new: _Copy) -> bool:
    """Whether `new` has no verdict on an answer that `old` has one on. Its prompt may be cut."""
    is_same = old.content_hash == new.content_hash or (
        old.answer_hash is not None and old.answer_hash == new.answer_hash
    )
    return is_same and old.status in KEPT and new.status not in KEPT
