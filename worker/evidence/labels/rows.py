"""Parses a file of labels. It does not use the store."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from venire.core import SetupError
from venire.evidence.labels.gold import is_demo
from venire.export import unescaped
from venire.judges import Record
from venire.sources import Unreadable, as_id, read_records, read_rows
from venire.sources.columns import Columns, field_of
from venire.sources.values import ABSENT, as_name, as_tags, folded, listing, lookup

OWN_COLUMNS = ("label", "annotator", "metric", "content_hash")
_HUMAN_SOURCES = ("", "human", "outcomes", "feedback")
_MODEL_SOURCES = ("model", "judge", "llm", "venire", "sidecar")


@dataclass(slots=True)
class LabelRow:
    """One row of a label file, not yet checked against a judge."""

    place: str
    req_id: str  # as written, perhaps with a spreadsheet escape
    label: str  # in lower case; empty if it is not filled in
    annotator: str
    metric: str
    content_hash: str
    feedback: bool
    levels: str = ""  # of the rubric that its sheet was made for
    own_content: str = ""  # the hash of the row's own text, if the file is a labelled log


def levels_cell(levels: Sequence[int]) -> str:
    """A rubric's levels, in a form that no spreadsheet reads as a number, date or formula."""
    return f"({'|'.join(map(str, levels))})"


def read_label_rows(path: str | Path, mapping: Mapping[str, str]) -> list[LabelRow | Unreadable]:
    """`mapping` locates the label's columns, and the record's if the file is a labelled log."""
    paths = {name: mapping.get(name, name) for name in OWN_COLUMNS}
    of_record = {name: at for name, at in mapping.items() if name not in OWN_COLUMNS}
    rows: list[LabelRow | Unreadable] = []
    keys: dict[str, None] = {}
    has_label = False
    for row in read_rows(path):
        if not isinstance(row, Unreadable):
            keys |= dict.fromkeys(row[1])
            has_label = has_label or lookup(row[1], paths["label"]) is not ABSENT
        rows.append(row if isinstance(row, Unreadable) else _parse(*row, paths, of_record))
    if keys and not has_label:
        raise SetupError(
            f"{path} has no column {paths['label']!r}. Columns found: {listing(keys)}. "
            "Name the one that holds people's labels with --map label=COLUMN."
        )
    if of_record or any(field_of(key) in ("response", "response_a", "messages") for key in keys):
        _read_contents(path, of_record, rows)
    return rows


def _parse(
    place: str, row: dict[str, Any], paths: Mapping[str, str], of_record: Mapping[str, str]
) -> LabelRow | Unreadable:
    def cell(path: str | None) -> Any:
        return None if not path or (value := lookup(row, path)) is ABSENT else value

    found = dict(Columns(tuple(row), {}).pairs)
    label, annotator, metric, content_hash = (as_name(cell(paths[it])) or "" for it in OWN_COLUMNS)
    source = folded(as_name(cell("source")) or "")
    if label and is_demo(as_tags(cell(of_record.get("tags", found.get("tags"))))):
        return Unreadable(place, "it is tagged `demo`, and demo data is never gold")
    if source in _MODEL_SOURCES or (source not in _HUMAN_SOURCES and cell("eval_ver")):
        return Unreadable(place, "it is a model's outcome, and only people's labels are gold")
    req_id = as_id(cell(of_record.get("id", found.get("id")))) or ""
    feedback = source == "feedback"
    levels = as_name(cell("rubric_levels")) or ""
    names = unescaped(annotator), metric, content_hash.lower()
    return LabelRow(place, req_id, unescaped(label).lower(), *names, feedback, levels)


def _read_contents(
    path: str | Path, mapping: Mapping[str, str], rows: list[LabelRow | Unreadable]
) -> None:
    """In a labelled log, identify each row by its text, as `score` did."""
    unsure = [row for row in rows if isinstance(row, LabelRow) and not row.content_hash]
    if not unsure or not os.path.isfile(path):  # noqa: PTH113 (never raises)
        return
    try:
        items = read_records([path], mapping)
    except SetupError:
        if mapping.keys() - {"id"}:
            raise
        return
    found = [(it.id, it.content_hash()) if isinstance(it, Record) else None for it in items]
    if len(found) != len(rows):
        return
    for row, key in zip(rows, found, strict=True):
        if key and isinstance(row, LabelRow) and not row.content_hash:
            row.req_id, row.own_content = row.req_id or key[0], key[1]
    # Where the file uses one id for several texts, each label is for its own row's text.
    texts = Counter(req_id for req_id, _ in {(row.req_id, row.own_content) for row in unsure})
    for row in unsure:
        if texts[row.req_id] > 1:
            row.content_hash = row.own_content
