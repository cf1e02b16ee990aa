"""The annotation queue: draws rows to label at random, and records each pick's probability."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from random import Random
from typing import Literal

import msgspec

from venire.evidence.judge_version import JudgeVersion
from venire.judges import Record
from venire.judges.sections import Section, answer, conversation, missing, references
from venire.store import Database, Store
from venire.store.db.counters import read_counter
from venire.store.evidence.picks import (
    Candidate,
    Pick,
    Pool,
    captured,
    labels_by_segment,
    lease,
    open_rows,
)

Strategy = Literal["uniform", "hard_cases", "starved_segments"]

LEASE_SECONDS = 1800
# Steeper odds would make the weights so uneven that each label is worth much less.
HARD_ODDS = 4.0
RARE_ODDS = 2.0
UNIFORM_SHARE = 0.2
_PROBES, _ROUNDS = 1_000, 32
_FEW_PROBES = 500  # a cheaper first round, nearly always enough for a uniform draw
_PRIOR_LABELS = 25  # a segment with this many labels is drawn a quarter as often as one with none


class AnnotationItem(msgspec.Struct, frozen=True):
    """A row to label. It never reveals the judge's verdict."""

    req_id: str
    content_hash: str
    req_ts: datetime
    metric: str
    segment: str  # the judged model; empty if the log names none
    priority_reason: str
    instruction: str = ""
    output: str = ""
    output_b: str | None = None  # of a pair, whose response a is `output`
    context: str | None = None
    reference: str | None = None


class LeasedItems(msgspec.Struct, frozen=True):
    """The rows handed to one annotator, and when their lease ends."""

    items: list[AnnotationItem]
    lease_expires: datetime


def pool_of(judge: JudgeVersion, segment: str | None, with_text: bool) -> Pool:
    return Pool(*judge.key, judge.metric, segment, with_text, judge.scale.stamp)


def claim(
    store: Store,
    judge: JudgeVersion,
    k: int,
    strategy: Strategy = "uniform",
    segment: str | None = None,
    *,
    seconds: float = LEASE_SECONDS,
    with_text: bool = True,
    rng: Random | None = None,
    holder: str | None = None,
) -> LeasedItems:
    """Lease up to `k` unlabelled rows. Nobody else is given them until the lease ends."""
    pool = pool_of(judge, segment, with_text)
    items: list[AnnotationItem] = []
    until = None
    while True:
        with store.reading() as db:
            drawn = draw(db, pool, k - len(items), strategy, rng or Random())
        with store.writing() as db:
            until = until or db.now + seconds
            won = lease(db, judge.metric, list(drawn), until, holder)
        items += [drawn[pick] for pick in won]
        if len(won) == len(drawn) or not seconds:
            return LeasedItems(items, datetime.fromtimestamp(until, UTC))


def draw(
    db: Database, pool: Pool, k: int, strategy: Strategy, rng: Random
) -> dict[Pick, AnnotationItem]:
    rows, rows_per_candidate = _candidates(db, pool, k, rng, strategy)
    if strategy == "starved_segments":
        odds = _starved_odds(rows, labels_by_segment(db, pool))
    else:
        odds = _hard_odds(rows) if strategy == "hard_cases" else [1.0] * len(rows)
    # Weighted sampling without replacement (Efraimidis and Spirakis).
    order = sorted(range(len(rows)), key=lambda at: rng.expovariate(odds[at]))[:k]
    texts = captured(db, [rows[at].req_id for at in order])
    drawn, total = {}, sum(odds)
    for taken, at in enumerate(order):
        row, left = rows[at], len(rows) - taken
        size = len(rows) * rows_per_candidate - taken
        pick_p = odds[at] / total * left / size
        key = row.req_id, row.content_hash
        pick = Pick(*key, strategy, pick_p, size, int(pool.segment is not None))
        when = datetime.fromtimestamp(row.ts, UTC)
        # The reason names only the strategy: why a row is hard would give the verdict away.
        item = AnnotationItem(*key, when, pool.metric, row.model or "", strategy)
        record = texts.get(key)
        drawn[pick] = with_text_of(item, record) if record else item
        total -= odds[at]
    return drawn


def with_text_of(item: AnnotationItem, record: Record) -> AnnotationItem:
    """The item with the same text that a judge is shown."""
    pair = record.response_a is not None and record.response_b is not None
    reference = None if missing(record, ("reference",)) else "\n".join(references(record))
    return msgspec.structs.replace(
        item,
        instruction=_joined([it for it in conversation(record) if it[0] != "context"], "user"),
        output=(record.response_a or "") if pair else _joined(answer(record), "response"),
        output_b=record.response_b if pair else None,
        context=record.context,
        reference=reference,
    )


def _joined(sections: Sequence[Section], plain: str) -> str:
    if [name for name, _ in sections] == [plain]:
        return sections[0][1]
    return "\n\n".join(f"[{name}]\n{text}" for name, text in sections)


def _candidates(
    db: Database, pool: Pool, k: int, rng: Random, strategy: Strategy
) -> tuple[list[Candidate], float]:
    """A uniform sample of the pool, and how many of its rows each one stands for."""
    outcomes = read_counter(db, "outcomes")
    # A weighted strategy needs spare rows to choose from. Probing avoids reading every outcome.
    minimum, enough = (k, k) if strategy == "uniform" else (max(k, 40), max(3 * k, 40))
    rows: list[Candidate] = []
    probed: set[int] = set()
    for more in (_FEW_PROBES,) * (strategy == "uniform") + (_PROBES,) * _ROUNDS:
        if len(probed) + more >= outcomes:
            break
        seqs = set(rng.sample(range(1, outcomes + 1), more)) - probed
        rows += open_rows(db, pool, sorted(seqs))
        probed |= seqs
        if len(rows) >= enough:
            return rows, outcomes / len(probed)
        if len(probed) > 3 * _PROBES and len(rows) * _ROUNDS * _PROBES < k * len(probed) / 2:
            break
    else:
        if len(rows) >= minimum:
            return rows, outcomes / len(probed)
    return open_rows(db, pool), 1.0


def _hard_odds(rows: Sequence[Candidate]) -> list[float]:
    """Favour abstentions and narrow margins most, then the rarer verdict."""
    rarer = int(2 * sum(row.passed or 0 for row in rows) < len(rows))
    hard = [it.status == "abstained" or (it.margin is not None and it.margin < 0.5) for it in rows]
    odds = [RARE_ODDS if row.passed == rarer else 1.0 for row in rows]
    return [HARD_ODDS if is_hard else other for is_hard, other in zip(hard, odds, strict=True)]


def _starved_odds(rows: Sequence[Candidate], labels: dict[str | None, int]) -> list[float]:
    sizes = Counter(row.model for row in rows)
    need = {model: (_PRIOR_LABELS + labels.get(model, 0)) ** -2 for model in sizes}
    total = sum(need.values())
    return [
        UNIFORM_SHARE / len(rows) + (1 - UNIFORM_SHARE) * need[it.model] / total / sizes[it.model]
        for it in rows
    ]
