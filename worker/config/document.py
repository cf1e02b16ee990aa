"""Reads YAML into plain values, within limits, and remembers the line of each.

The values are built from the parser's events, because a loader recurses without limit, lets a
repeated key win silently, and follows YAML 1.1, where `no` is false and `1e-3` is text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from venire.config.problems import ConfigError, KeyPath, Problem, format_path
from venire.core import SetupError

MAX_BYTES = 1_000_000
MAX_DEPTH = 40
MAX_VALUES = 20_000

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]{0,30})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_ODD_SPACE = "A non-breaking space, as web pages give. Retype it as a plain space."
_SLIPS = {  # looked for on the line of a syntax error, and on the one before
    rb"^[ -]*\t": "YAML does not allow a tab here. Indent with spaces.",
    rb"(^ *|[:-])\xc2\xa0": _ODD_SPACE,
    rb"^```": "A Markdown fence. Remove the lines that start with ```.",
}
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")


@dataclass
class Document:
    data: Any = None
    repeats: list[Problem] = field(default_factory=list)
    lines: dict[int, dict[Any, int]] = field(default_factory=dict)  # by a container's identity

    def line_of(self, at: KeyPath) -> int | None:
        """The line of a key or, if it is absent, of the nearest block around it."""
        value, line = self.data, None
        for key in at:
            lines = self.lines.get(id(value), {})
            if key not in lines:
                break
            value, line = value[key], lines[key]
        return line


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise SetupError(
            f"There is no {path}. Write one with `venire init`, or name yours with --config."
        ) from None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        if len(raw) > MAX_BYTES:
            raise _Refusal(None, f"The file is over {MAX_BYTES:,} bytes. Is it the right one?")
        return _Builder(yaml.parse(raw, _LOADER)).build()
    except _Refusal as refusal:
        problem = Problem("", *refusal.args)
    except yaml.YAMLError as error:
        problem = _syntax_problem(error, raw)
    raise ConfigError(str(path), [problem])


def _syntax_problem(error: yaml.YAMLError, raw: bytes) -> Problem:
    """The parser's own message quotes the line, which may hold a key."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        line = raw.count(b"\n", 0, getattr(error, "position", 0)) + 1
        return Problem("", line, "Not UTF-8 text, or a control character. Save it as UTF-8.")
    mark = error.problem_mark
    for number, text in enumerate(raw.splitlines()[: mark.line + 1], 1):
        for pattern, message in _SLIPS.items():
            if number >= mark.line and re.search(pattern, text):
                return Problem("", number, message)
    opened = error.context_mark
    since = f" (in what starts on line {opened.line + 1})" if opened else ""
    return Problem(
        "",
        mark.line + 1,
        f"Not valid YAML at column {mark.column + 1}: {error.problem}{since}. "
        "Check the indentation and brackets, and quote text that holds `: ` or ` #`.",
    )


class _Refusal(Exception):
    """Takes the line and the message."""


class _Anchored(NamedTuple):
    value: Any
    values: int
    characters: int
    height: int


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._document = Document()
        self._anchors: dict[str, _Anchored] = {}
        self._kept: list[object] = []  # a container that was freed would pass on its identity
        self._values = self._characters = self._deepest = 0

    def build(self) -> Document:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, ())
                if self._document.data is None:
                    self._document.data = value
                elif value is not None:
                    raise _Refusal(_line(event), "A second document. Remove the `---` above it.")
        return self._document

    def _value(self, event: Any, at: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, at)
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(event, 1, len(getattr(event, "value", "")), len(at))
        if event.tag is not None and event.tag not in _TEXT_TAGS:
            raise _Refusal(_line(event), "Tags are not read. Quote text that starts with `!`.")
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(at)
        else:
            value = self._mapping(at)
        if event.anchor:
            self._anchors[event.anchor] = _Anchored(
                value, self._values - values, self._characters - characters, self._deepest - len(at)
            )
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, at: KeyPath) -> Any:
        anchored = self._anchors.get(event.anchor)
        if anchored is None:
            raise _Refusal(
                _line(event),
                "This alias has no finished anchor above it. Quote text that starts with `*`.",
            )
        self._count(event, anchored.values, anchored.characters, len(at) + anchored.height)
        return anchored.value

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise _Refusal(_line(event), f"Nested over {MAX_DEPTH} levels deep. Flatten it.")
        if self._values > MAX_VALUES or self._characters > MAX_BYTES:
            raise _Refusal(
                _line(event),
                f"Over {MAX_VALUES:,} values or {MAX_BYTES:,} characters, counting each use of an "
                "alias. Use fewer.",
            )

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _sequence(self, at: KeyPath) -> list[Any]:
        items: list[Any] = []
        lines = self._lines_for(items)
        for index, event in enumerate(self._children()):
            lines[index] = _line(event)
            items.append(self._value(event, (*at, index)))
        return items

    def _mapping(self, at: KeyPath) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        lines = self._lines_for(mapping)
        written: dict[str, int] = {}
        for event in self._children():
            key, line = self._key(event, at), _line(event)
            value = self._value(next(self._events), (*at, key))
            if key == "<<" and not event.style:
                self._merge(mapping, value, line)
            elif key in written:
                message = f"Repeats the key on line {written[key]}. Keep one of the two."
                self._document.repeats.append(Problem(format_path((*at, key)), line, message))
            else:
                mapping[key] = value
                written[key] = lines[key] = line
        return mapping

    def _key(self, event: Any, at: KeyPath) -> str:
        if not isinstance(event, yaml.ScalarEvent):
            raise _Refusal(_line(event), "A key must be plain text. Quote text that holds `{{`.")
        if event.value.startswith("\xa0"):  # the block would end up at the top level, ignored
            raise _Refusal(_line(event), _ODD_SPACE)
        self._value(event, at)
        return event.value

    def _merge(self, mapping: dict[str, Any], merged: Any, line: int) -> None:
        lines = self._document.lines
        for source in merged if isinstance(merged, list) else [merged]:
            if not isinstance(source, dict):
                raise _Refusal(line, "`<<` merges blocks of keys. Point it at one.")
            for key, value in source.items():
                mapping.setdefault(key, value)
                lines[id(mapping)].setdefault(key, lines[id(source)][key])

    def _lines_for(self, container: object) -> dict[Any, int]:
        self._kept.append(container)
        return self._document.lines.setdefault(id(container), {})


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: yaml.ScalarEvent) -> object:
    text = event.value
    if event.style or event.tag:
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text
