"""Reads a judge's graded examples, from the configuration or from a file."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from venire.config.document import MAX_BYTES, read_document
from venire.config.problems import suggest
from venire.core import SetupError
from venire.judges import Record, Turn
from venire.judges.methods.examples import Example
from venire.judges.sections import as_text
from venire.redaction import Redaction

MOST_EXAMPLES = 100

_TEXTS = ("prompt", "response", "context", "response_a", "response_b")
_LABELS = ("label", "pass", "score", "winner", "category")  # the last four as a reply names it
_STRUCTURED = ("messages", "metadata", "label")
_KEYS = (*_TEXTS, *_LABELS, "messages", "reference", "metadata", "reason", "id")


def read_examples(
    given: str | Sequence[Mapping[str, Any]], folder: Path, redaction: Redaction | None
) -> list[Example]:
    """A file may have other columns too. In the configuration, an unknown key is a mistake."""
    rows = _rows_in(folder / given) if isinstance(given, str) else given
    if not 0 < len(rows) <= MOST_EXAMPLES:
        raise SetupError(f"There are {len(rows):,}. Give 1 to {MOST_EXAMPLES}: each call has all.")
    examples = []
    for number, row in enumerate(rows, 1):
        if not isinstance(given, str) and (unknown := row.keys() - _KEYS):
            raise SetupError(f"Example {number} has an unknown key. {suggest(min(unknown), _KEYS)}")
        examples.append(_example(row, number))
    return _redacted(examples, redaction) if redaction else examples


def _rows_in(path: Path) -> Sequence[Mapping[str, Any]]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SetupError(f"{path} is over {MAX_BYTES:,} bytes. Keep a few examples of it.")
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    rows = read_document(path).data if is_yaml else list(_read_like_a_log(path))
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise SetupError(f"{path} holds no list of examples. Save it as JSON Lines, CSV or YAML.")
    return [_tidied(row) for row in rows]


def _read_like_a_log(path: Path) -> Iterator[object]:
    from venire.sources import Unreadable
    from venire.sources.formats import read_file
    from venire.sources.items import Cells
    from venire.sources.literals import structure_in

    for row in read_file(path, lambda heading: heading.lower() in _KEYS):
        if isinstance(row, Unreadable):
            raise SetupError(f"{row.place}: {row.why}.")
        if type(cells := row[1]) is Cells:  # a table holds a list or an object as text
            yield {
                key: structure_in(cell) if key.strip().lower() in _STRUCTURED else cell
                for key, cell in cells.items()
            }
        else:
            yield cells


def _tidied(row: Mapping[object, Any]) -> dict[str, Any]:
    """Headings in any case. An empty cell is no value, but a response can really be empty."""
    tidied = {}
    for key, value in row.items():
        name, dot, rest = str(key).strip().partition(".")
        if value != "" or name.lower() == "response":
            tidied[name.lower() + dot + rest] = value
    return tidied


def _example(row: Mapping[str, Any], number: int) -> Example:
    label = next((row[key] for key in _LABELS if row.get(key) is not None), None)
    if label is None:
        raise SetupError(f"Example {number} has no `label`. Give the verdict that it should get.")
    texts: dict[str, Any] = {key: as_text(row[key]) for key in _TEXTS if row.get(key) is not None}
    metadata = {k.removeprefix("metadata."): v for k, v in _flat(row) if k.startswith("metadata.")}
    turns = _turns(row.get("messages") or (), number)
    if turns and turns[-1].role == "assistant" and not {"response", "response_a"} & texts.keys():
        turns, texts["response"] = turns[:-1], turns[-1].text
    record = Record(
        "example",
        messages=turns,
        reference=row.get("reference"),
        metadata=metadata,
        **texts,
    )
    return Example(record, label, as_text(row["reason"]) if row.get("reason") else None)


def _turns(messages: Any, number: int) -> tuple[Turn, ...]:
    try:
        named = [{"role": it["role"], "text": it["content"]} for it in messages]
        return msgspec.convert(named, tuple[Turn, ...])
    except (KeyError, TypeError, msgspec.ValidationError):
        raise SetupError(
            f"Each of the `messages` of example {number} needs a `role` and a text as `content`."
        ) from None


def _flat(values: Mapping[str, Any], prefix: str = "") -> list[tuple[str, Any]]:
    pairs = []
    for key, it in values.items():
        pairs += _flat(it, f"{prefix}{key}.") if isinstance(it, dict) else [(f"{prefix}{key}", it)]
    return pairs


def _redacted(examples: list[Example], rules: Redaction) -> list[Example]:
    """The key comes from the true text, so it is the same in every process and is never sent."""
    from venire.redaction.redactor import Redactor

    redactor = Redactor(rules, sha256(msgspec.json.encode(examples)).digest())
    return [
        Example(
            redactor.record(record),
            {redactor.text(k): v for k, v in label.items()} if isinstance(label, dict) else label,
            reason and redactor.text(reason),
        )
        for record, label, reason in examples
    ]
