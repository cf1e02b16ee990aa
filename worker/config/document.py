"""Reads YAML into plain values, within limits, and remembers the line of each."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import yaml

from venire.config.problems import ConfigError, KeyPath, Problem, format_path
from venire.core import SetupError

MAX_BYTES = 1_000_000
MAX_DEPTH = 40
MAX_VALUES = 20_000

_PARSER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]{0,30})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_ODD_SPACE = "A non-breaking space, as web pages give. Retype it as a plain space."
_TYPOS = {  # looked for on the line of a syntax error, and on the one before
    rb"^[ -]*\t": "YAML does not allow a tab here. Indent with spaces.",
    rb"(^ *|[:-])\xc2\xa0": _ODD_SPACE,
    rb"^```": "A Markdown fence. Remove the lines that start with ```.",
}
_PLAIN, _TEXT, _MERGE = "plain", "tag:yaml.org,2002:str", "tag:yaml.org,2002:merge"


@dataclass
class Document:
    data: Any = None
    root: yaml.Node | None = None
    repeats: list[Problem] = field(default_factory=list)

    def line_of(self, at: KeyPath) -> int | None:
        """The line of a key or, if it is absent, of the nearest block around it."""
        node, line = self.root, None
        for key in at:
            children: dict[object, tuple[Any, Any]] = {}
            if isinstance(node, yaml.MappingNode):
                children = {name.value: (name, value) for name, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                children = {index: (item, item) for index, item in enumerate(node.value)}
            if key not in children:
                break
            start, node = children[key]
            line = _line(start)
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
    return parse_document(raw, str(path))


def parse_document(raw: bytes, source: str) -> Document:
    try:
        if len(raw) > MAX_BYTES:
            raise _Refusal(None, f"The file is over {MAX_BYTES:,} bytes. Is it the right one?")
        return _Loader(raw).document()
    except _Refusal as refusal:
        problem = Problem("", *refusal.args)
    except yaml.YAMLError as error:
        problem = _syntax_problem(error, raw)
    raise ConfigError(source, [problem])


def _syntax_problem(error: yaml.YAMLError, raw: bytes) -> Problem:
    """The parser's own message quotes the line, which may hold a key."""
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        line = raw.count(b"\n", 0, getattr(error, "position", 0)) + 1
        return Problem("", line, "Not UTF-8 text, or a control character. Save it as UTF-8.")
    mark = error.problem_mark
    for number, text in enumerate(raw.splitlines()[: mark.line + 1], 1):
        for pattern, message in _TYPOS.items():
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


class _Loader(yaml.SafeLoader):
    """Adds limits and a check for repeated keys, and reads `no` as text and `1e-3` as a number."""

    yaml_implicit_resolvers: ClassVar[Any] = {None: [(_PLAIN, re.compile(""))]}  # type: ignore[misc]

    def __init__(self, raw: bytes) -> None:
        super().__init__("")
        parser = _PARSER(raw)  # libyaml's allows a tab before a comment
        for method in ("check_event", "peek_event", "get_event"):
            setattr(self, method, getattr(parser, method))
        self._document = Document()
        self._path: list[Any] = []
        self._sizes: dict[Any, tuple[int, int, int]] = {}  # values, characters and height

    def document(self) -> Document:
        document = self._document
        while self.check_node():
            node: Any = self.get_node()
            if (data := self.construct_document(node)) is not None:
                if document.root is not None:
                    raise _Refusal(_line(node), "A second document. Remove the `---` above it.")
                document.data, document.root = data, node
        return document

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            if self.anchors.get(event.anchor or "") not in self._sizes:
                message = "This alias has no finished anchor above it. Quote text that starts with"
                raise _Refusal(_line(event), f"{message} `*`.")
            return super().compose_node(parent, index)
        if event.tag not in (None, "!", _TEXT):
            raise _Refusal(_line(event), "Tags are not read. Quote text that starts with `!`.")
        self.anchors.pop(event.anchor, None)  # YAML lets an anchor be defined again
        self._check_size(event, len(self._sizes), 0, 0)
        self._path.append(index.value if isinstance(index, yaml.ScalarNode) else _position(index))
        node = super().compose_node(parent, index)
        if isinstance(node, yaml.MappingNode):
            self._check_keys(node)
        self._path.pop()
        self._measure(node)
        return node

    def _measure(self, node: Any) -> None:
        """An alias shares its anchor's node, so each use of it is counted."""
        if isinstance(node, yaml.ScalarNode):
            self._sizes[node] = 1, len(node.value), 0
            return
        is_list = isinstance(node, yaml.SequenceNode)
        children = node.value if is_list else [each for pair in node.value for each in pair]
        values, characters, heights = zip((1, 0, -1), *map(self._sizes.get, children), strict=True)
        self._sizes[node] = sum(values), sum(characters), max(heights) + 1
        self._check_size(node, *self._sizes[node])

    def _check_size(self, place: Any, values: int, characters: int, height: int) -> None:
        if len(self._path) + height > MAX_DEPTH:
            raise _Refusal(_line(place), f"Nested over {MAX_DEPTH} levels deep. Flatten it.")
        if values > MAX_VALUES or characters > MAX_BYTES:
            raise _Refusal(
                _line(place),
                f"Over {MAX_VALUES:,} values or {MAX_BYTES:,} characters, counting each use of an "
                "alias. Use fewer.",
            )

    def _check_keys(self, node: yaml.MappingNode) -> None:
        seen: dict[str, yaml.Node] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _Refusal(_line(key), "A key must be plain text. Quote text that holds `{{`.")
            if key.value.startswith("\xa0"):  # the block would end up at the top level, ignored
                raise _Refusal(_line(key), _ODD_SPACE)
            key.tag = _MERGE if key.value == "<<" and not key.style else _TEXT
            merged = value.value if isinstance(value, yaml.SequenceNode) else [value]
            if key.tag == _MERGE and not all(isinstance(it, yaml.MappingNode) for it in merged):
                raise _Refusal(_line(key), "`<<` merges blocks of keys. Point it at one.")
            if key.value in seen:
                path = format_path((*self._path[1:], key.value))
                message = f"Repeats the key on line {_line(seen[key.value])}. Keep one of the two."
                self._document.repeats.append(Problem(path, _line(key), message))
            seen.setdefault(key.value, key)


def _position(index: object) -> int:
    return index if isinstance(index, int) else 0


def _line(place: Any) -> int:
    return int(place.start_mark.line) + 1


def _plain_scalar(_: object, node: Any) -> object:
    text = node.value
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


_Loader.add_constructor(_PLAIN, _plain_scalar)
