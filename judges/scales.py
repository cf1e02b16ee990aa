"""What differs between kinds of verdict: the answers that a judge or a person can give.

The store, reports, labels and pages ask a judge's scale, and know no kind by name.
"""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

Winner = Literal["a", "b", "tie"]
Value = bool | int | str  # pass or fail, a rubric's level, a pair's winner, or a category

WINNERS: tuple[Winner, ...] = ("a", "b", "tie")


class Option(NamedTuple):
    """One answer, as a person is offered it."""

    value: Value
    title: str
    meaning: str = ""
    key: str | None = None  # its keyboard shortcut, where one is natural


class Said(Protocol):
    """A verdict or an outcome."""

    @property
    def passed(self) -> bool | None: ...
    @property
    def score(self) -> int | None: ...
    @property
    def choice(self) -> str | None: ...


def split_choice(choice: str | None) -> tuple[Winner | None, str | None]:
    """A choice as a winner and a category. No category has a winner's name."""
    return (choice, None) if choice in WINNERS else (None, choice)


def levels_text(levels: Iterable[int]) -> str | None:
    """A rubric's levels as the text that is stored with a label, such as `1,2,3`."""
    return ",".join(map(str, sorted(set(levels)))) or None


def _digit(name: str) -> str | None:
    return name if len(name) == 1 and name.isdigit() else None


class Scale:
    """Pass or fail, and the base of the other scales."""

    kind: ClassVar[str] = "bool"
    is_pair: ClassVar[bool] = False  # two responses are compared, in both orders
    has_pass = True  # every value passes or fails
    levels: tuple[int, ...] = ()  # if the values are in order
    choices: tuple[str, ...] = ()  # if they are names
    options: tuple[Option, ...] = (Option(True, "Pass", key="p"), Option(False, "Fail", key="f"))

    @property
    def in_words(self) -> str:
        return "pass or fail"

    @property
    def stamp(self) -> str | None:
        """Stored with a label, which does not count on a scale with another stamp."""
        return levels_text(self.levels)

    def passes(self, value: Value) -> bool | None:
        return bool(value)

    def value_of(self, verdict: Said) -> Value | None:
        return verdict.passed

    def choice_named(self, text: str) -> str | None:
        """The choice that someone means by this text, in any case."""
        wanted = text.strip().casefold()
        return next((it for it in self.choices if it.casefold() == wanted), None)

    def label_fields(self, value: Value) -> dict[str, Any]:
        """A person's answer as the fields of a stored label."""
        return {"passed": self.passes(value)}

    def label_value(
        self, passed: bool | None, choice: str | None, score: float | None, value: float | None
    ) -> Value | None:
        """What a stored label says on this scale, if anything."""
        return value >= 0.5 if passed is None and value is not None else passed


PASS_FAIL = Scale()


class Levels(Scale):
    """A rubric's scores. A person may also give just a pass or a fail."""

    kind = "rubric"

    def __init__(self, meanings: Mapping[int, str], threshold: int) -> None:
        self.levels = tuple(sorted(meanings))
        self.threshold = min(level for level in self.levels if level >= threshold)
        self.options = tuple(
            Option(it, f"Level {it}", meanings[it].strip(), _digit(str(it))) for it in self.levels
        )

    @property
    def in_words(self) -> str:
        return f"one of {', '.join(map(str, self.levels))}"

    def passes(self, value: Value) -> bool:
        return value if isinstance(value, bool) else int(value) >= self.threshold

    def value_of(self, verdict: Said) -> Value | None:
        return verdict.score

    def label_fields(self, value: Value) -> dict[str, Any]:
        level = {} if isinstance(value, bool) else {"score": float(value), "scale": self.stamp}
        return level | {"passed": self.passes(value)}

    def label_value(
        self, passed: bool | None, choice: str | None, score: float | None, value: float | None
    ) -> Value | None:
        lowest, highest = self.levels[0], self.levels[-1]
        # When `pass` is given, a value of 0 or 1 only repeats it and is not a level.
        if score is None and value is not None and (passed is None or 0 < value < 1):
            score = lowest + value * (highest - lowest)
        if score is not None and lowest <= score <= highest:
            return min(self.levels, key=lambda level: abs(level - score))
        return passed


class Categories(Scale):
    """Named classes in no order. They have a pass rate only if some of them are said to pass."""

    kind = "classify"

    def __init__(self, meanings: Mapping[str, str], passing: Iterable[str] = ()) -> None:
        self.choices = tuple(meanings)
        self.passing = frozenset(passing)
        self.has_pass = bool(self.passing)
        self.options = tuple(
            Option(name, name, text.strip(), _digit(name)) for name, text in meanings.items()
        )

    @property
    def in_words(self) -> str:
        return f"{', '.join(self.choices[:-1])} or {self.choices[-1]}"

    def passes(self, value: Value) -> bool | None:
        return value in self.passing if self.has_pass else None

    def value_of(self, verdict: Said) -> Value | None:
        return verdict.choice

    def label_fields(self, value: Value) -> dict[str, Any]:
        return {"winner": value, "passed": self.passes(value)}

    def label_value(
        self, passed: bool | None, choice: str | None, score: float | None, value: float | None
    ) -> Value | None:
        return self.choice_named(choice or "")


class Preference(Categories):
    """Which of two responses is better. A pass means that a won."""

    kind = "pairwise"
    is_pair = True

    def __init__(self) -> None:
        super().__init__(dict.fromkeys(WINNERS, ""), ["a"])
        titles = {"a": "A is better", "b": "B is better", "tie": "Tie"}
        self.options = tuple(Option(name, title, key=name[0]) for name, title in titles.items())

    def label_value(
        self, passed: bool | None, choice: str | None, score: float | None, value: float | None
    ) -> Value | None:
        by_value: dict[float | None, str] = {1.0: "a", 0.5: "tie", 0.0: "b"}
        return self.choice_named(choice) if choice else by_value.get(value)


PREFERENCE = Preference()
