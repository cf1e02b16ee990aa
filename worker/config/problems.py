"""What is wrong with a configuration, and where."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from venire.core import SetupError

KeyPath: TypeAlias = tuple[str | int, ...]

# A slip such as `{api_key_env:sk-…}` turns a secret into a key, so only plain words are shown.
_PLAIN_KEY = re.compile(r"[A-Za-z_]{1,30}|[a-z]{3,12}([ -][a-z]{1,9}){1,3}")


@dataclass(frozen=True, slots=True)
class Problem:
    path: str
    line: int | None
    message: str  # the cause and the cure

    def __str__(self) -> str:
        line = f"line {self.line}" if self.line else ""
        return ": ".join(part for part in (line, self.path, self.message) if part)


class ConfigError(SetupError):
    """Every fault of a configuration, each with its path, line and cure."""

    def __init__(self, source: str, problems: Sequence[Problem]) -> None:
        super().__init__(source, problems)
        self.source = source
        self.problems = tuple(problems)

    def __str__(self) -> str:
        count = f"{len(self.problems)} fault{'s' * (len(self.problems) > 1)}"
        return "\n  ".join([f"{self.source} has {count}:", *map(str, self.problems)])


class Reported(Exception):
    """What was asked for is faulty, and that has been reported."""


class Findings:
    """Collects faults and warnings, so that all are reported at once."""

    def __init__(self, line_of: Callable[[KeyPath], int | None] = lambda _: None) -> None:
        self.line_of = line_of
        self.faults: list[Problem] = []
        self.warnings: list[Problem] = []

    def fault(self, at: KeyPath, message: str) -> None:
        self.faults.append(Problem(spell(at), self.line_of(at), message))

    def warn(self, at: KeyPath, message: str) -> None:
        self.warnings.append(Problem(spell(at), self.line_of(at), message))

    @contextmanager
    def catching(self, at: KeyPath) -> Iterator[None]:
        """Gives a place in the file to the refusal of a lower layer."""
        try:
            yield
        except SetupError as error:
            self.fault(at, str(error))
            raise Reported from None


def in_file_order(problems: Iterable[Problem]) -> list[Problem]:
    return sorted(dict.fromkeys(problems), key=lambda problem: problem.line or 0)


def spell(at: KeyPath) -> str:
    def step(key: str | int) -> str:
        if isinstance(key, int):
            return f"[{key}]"
        return f".{key}" if _PLAIN_KEY.fullmatch(key) else ".(a key)"

    return "".join(map(step, at)).removeprefix(".")


def nearest(typed: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    from difflib import get_close_matches

    return next(iter(get_close_matches(typed[:80].lower(), list(known), 1, cutoff)), None)


def offer(typed: str, known: Iterable[str]) -> str:
    """The cure for a name that is not known. It never repeats what was typed."""
    names = list(known)
    if match := nearest(typed, names):
        return f"Did you mean `{match}`?"
    return f"Use one of: {', '.join(names)}."
