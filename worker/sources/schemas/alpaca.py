"""Alpaca rows, whose prompt is an `instruction` and its `input` together."""

from typing import Any

from venire.sources.columns import side_fields
from venire.sources.fragments import Fragment, Schema
from venire.sources.parsing import as_text


def _read(row: dict[str, Any]) -> list[Fragment] | None:
    if not row.keys() >= {"input", "output"} or not row.keys().isdisjoint(("prompt", "response")):
        return None
    prompt = "\n\n".join(as_text(part) for part in (row["instruction"], row["input"]) if part)
    return [side_fields(row) | {"prompt": prompt, "response": row["output"]}]


SCHEMA = Schema(("instruction",), _read, columns=("instruction", "input", "output"))
