"""A sheet of rows drawn at random, for people to fill in."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from uuid import uuid4

from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.annotation_queue import AnnotationItem, claim, with_text_of
from venire.evidence.labels.gold import is_demo
from venire.evidence.labels.importing import levels_cell
from venire.export import Sheet
from venire.judges import Record
from venire.store import Store
from venire.store.evidence.labels import stored_labels
from venire.store.evidence.picks import Pick, lease
from venire.store.judging.outcomes import standing_verdicts

_LONGEST_CELL = 16_000  # Excel's limit is 32,767, and it counts an emoji twice
_CHUNK = 2000


def from_store(
    store: Store, judge: JudgeVersion, count: int, segment: str | None
) -> list[AnnotationItem]:
    """Draw rows from the store, with captured text if any has it. They are not leased."""
    draw = partial(claim, store, judge, count, segment=segment, seconds=0)
    return draw().items or draw(with_text=False).items


def from_log(
    store: Store,
    judge: JudgeVersion,
    count: int,
    segment: str | None,
    records: Iterable[tuple[Record, bool]],
) -> list[AnnotationItem]:
    """Draw rows from a log: first those with a verdict, then those marked as sampled."""
    with store.reading() as db:
        labels = stored_labels(db, judge.metric)
    labelled = {
        (it.req_id, it.content_hash)
        for it in labels
        if it.source == "outcomes" and it.fits(judge.scale.stamp)
    }
    salt, seen = uuid4().hex, 0  # ranked by a salted hash, so a repeated row has one chance

    def candidates() -> Iterator[tuple[tuple[bool, int], str, Record]]:
        nonlocal seen
        wanted = (
            (record, sampled)
            for record, sampled in records
            if not is_demo(record.tags) and segment in (None, record.model or "")
        )
        while chunk := list(islice(wanted, _CHUNK)):
            with store.reading() as db:
                ids = [record.id for record, _ in chunk]
                judged = standing_verdicts(db, *judge.key, ids)
            for record, sampled in chunk:
                key = record.id, record.content_hash()
                if (sampled or key in judged) and labelled.isdisjoint((key, (record.id, ""))):
                    seen += 1
                    yield (key not in judged, hash((salt, key))), key[1], record

    drawn: dict[tuple[tuple[bool, int], str], Record] = {}  # repeats share a key
    rows = candidates()
    while some := list(islice(rows, max(count, _CHUNK))):
        drawn = {(rank, content_hash): record for rank, content_hash, record in some} | drawn
        drawn = {key: drawn[key] for key in sorted(drawn)[:count]}
    chosen = {(record.id, content_hash): record for (_, content_hash), record in drawn.items()}
    picks = [Pick(*key, "uniform", 1 / seen, seen, int(segment is not None)) for key in chosen]
    with store.writing() as db:
        lease(db, judge.metric, picks, db.now)
    now = datetime.now(UTC)
    items = []
    for key, record in chosen.items():
        item = AnnotationItem(*key, record.ts or now, judge.metric, record.model or "", "uniform")
        items.append(with_text_of(item, record))
    return items


def sheet_of(items: Sequence[AnnotationItem], levels: Sequence[int]) -> Sheet:
    """Neither the judge's verdict nor the judged model is shown, since both sway people."""
    pairs = any(item.output_b is not None for item in items)
    texts = {"context": "context", "prompt": "instruction", "reference": "reference"}
    texts |= {"response_a": "output", "response_b": "output_b"} if pairs else {"response": "output"}
    texts = {name: at for name, at in texts.items() if any(getattr(it, at) for it in items)}
    truncated = ([_truncated(getattr(it, at)) for at in texts.values()] for it in items)
    scale = {"rubric_levels": levels_cell(levels)} if levels else {}
    rows = (
        (it.req_id, "", "", "", *cells, it.metric, *scale.values(), it.content_hash)
        for it, cells in zip(items, truncated, strict=True)
    )
    header = ["id", "label", "annotator", "note", *texts, "metric", *scale, "content_hash"]
    return Sheet(header, rows)


def _truncated(text: str | None) -> str | None:
    if text is None or len(text) <= _LONGEST_CELL:
        return text
    half = _LONGEST_CELL // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters do not fit a cell]\n{text[-half:]}"
