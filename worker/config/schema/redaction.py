"""The keys of `evals.redact`."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from venire.config.schema.block import Block
from venire.core import SetupError
from venire.redaction import KINDS, Kind, Redaction
from venire.redaction.rules import compile_pattern


def _usable(pattern: object) -> str:
    if not isinstance(pattern, str):
        raise ValueError("Must be a regular expression. Put it in 'single quotes'.")
    if re.search("[\b\0\ud800-\udfff]", pattern):  # in double quotes, YAML makes \b a backspace
        raise ValueError("Holds a control character. Put the pattern in 'single quotes'.")
    try:
        compile_pattern(pattern)
    except SetupError as error:
        raise ValueError(str(error)) from None
    return pattern


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", name):
        raise ValueError("Name it with up to 40 letters, digits, `-` and `_`, as in `staff_id`.")
    return name.replace("-", "_")


def _named(patterns: Any) -> Any:
    if not isinstance(listed := _listed(patterns), list | tuple):
        return patterns
    return {f"pattern_{number}": pattern for number, pattern in enumerate(listed, 1)}


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class RedactBlock(Block):
    """What is replaced with placeholders before a record is sent or stored."""

    kinds: Annotated[
        tuple[Kind, ...], BeforeValidator(_listed, json_schema_input_type=Kind | list[Kind])
    ] = KINDS
    patterns: Annotated[
        dict[Annotated[str, AfterValidator(_name)], Annotated[str, BeforeValidator(_usable)]],
        BeforeValidator(_named, json_schema_input_type=dict[str, str] | list[str] | str),
    ] = {}  # noqa: RUF012

    @property
    def rules(self) -> Redaction:
        return Redaction(frozenset(self.kinds), self.patterns)


def _switch_as_block(raw: Any) -> Any:
    if isinstance(raw, Mapping):
        return raw
    switch = str(raw).lower()
    if switch not in ("true", "yes", "on", "false", "no", "off"):
        raise ValueError("Must be true, false, or a block with `kinds` and `patterns`.")
    return {} if switch in ("true", "yes", "on") else None


def _not_empty(block: RedactBlock | None) -> RedactBlock | None:
    if block and not (block.kinds or block.patterns):
        raise ValueError("Would redact nothing. Give `kinds` or `patterns`, or write `false`.")
    return block


Redact = Annotated[
    RedactBlock | None,
    AfterValidator(_not_empty),
    BeforeValidator(_switch_as_block, json_schema_input_type=bool | RedactBlock),
]
