"""What is wrong with a configuration, and where."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from venire.core import SetupError

KeyPath: TypeAlias = tuple[str | int, ...]
_Block = TypeVar("_Block")
_Built = TypeVar("_Built")

# A typo such as `{api_key_env:sk-…}` turns a secret into a key, so only plain words are shown.
_PLAIN_KEY = re.compile(r"[A-Za-z_]{1,30}|[a-z]{3,12}([ -][a-z]{1,9}){1,3}")


@dataclass(frozen=True, slots=True)
class Problem:
    path: str
    line: int | None
    message: str  # what is wrong, and how to fix it

    def __str__(self) -> str:
        line = f"line {self.line}" if self.line else ""
        return ": ".join(part for part in (line, self.path, self.message) if part)


class ConfigError(SetupError):
    """The errors in a configuration, each with its path, its line and how to fix it."""

    def __init__(self, source: str, problems: Sequence[Problem]) -> None:
        super().__init__(source, problems)
        self.source = source
        self.problems = tuple(problems)

    def __str__(self) -> str:
        count = f"{len(self.problems)} error{'s' * (len(self.problems) > 1)}"
        return "\n  ".join([f"{self.source} has {count}:", *map(str, self.problems)])


class Abandoned(Exception):
    """Stops compiling one entry. Its error is already in the `Findings`."""


class Findings:
    """Collects errors and warnings, so that they are reported together."""

    def __init__(self, line_of: Callable[[KeyPath], int | None]) -> None:
        self.line_of = line_of
        self.errors: list[Problem] = []
        self.warnings: list[Problem] = []

    def error(self, at: KeyPath, message: str) -> None:
        self.errors.append(Problem(format_path(at), self.line_of(at), message))

    def warn(self, at: KeyPath, message: str) -> None:
        self.warnings.append(Problem(format_path(at), self.line_of(at), message))

    def fatal(self, at: KeyPath, message: str) -> Abandoned:
        """Record an error that the entry cannot be compiled with. Raise the result."""
        self.error(at, message)
        return Abandoned()

    @contextmanager
    def catching(self, at: KeyPath) -> Iterator[None]:
        """Report a lower layer's `SetupError` at this key."""
        try:
            yield
        except SetupError as error:
            raise self.fatal(at, str(error)) from None


def compile_each(
    blocks: Sequence[_Block], at: KeyPath, build: Callable[[_Block, KeyPath], _Built]
) -> list[_Built]:
    """Compile a list. Every entry is tried, so that one's error does not hide the next one's."""
    built = []
    for index, block in enumerate(blocks):
        with suppress(Abandoned):
            built.append(build(block, (*at, index)))
    if len(built) < len(blocks):
        raise Abandoned
    return built


def in_file_order(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0)


def format_path(at: KeyPath) -> str:
    def step(key: str | int) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        return f".{key}" if _PLAIN_KEY.fullmatch(key) else ".(a key)"

    return "".join(map(step, at)).removeprefix(".")


def nearest(typed: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(typed[:80].lower(), list(known), 1, cutoff)), None)


def suggest(typed: str, known: Iterable[str]) -> str:
    """What to write in place of an unknown name. It never repeats what was typed."""
    names = list(known)
    if match := nearest(typed, names):
        return f"Did you mean `{match}`?"
    return f"Use one of: {', '.join(names)}."
