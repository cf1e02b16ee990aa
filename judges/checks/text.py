"""Checks on the text of a response."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated

from msgspec import Meta

from venire.core import SetupError, VenireError
from venire.judges.checks.base import Params, Result, Test
from venire.judges.record import Record
from venire.judges.sections import as_text, references

Answer = str | int | float | bool

# Signs and inner marks stay: -5 is not 5, 1.5 is not 15, and C# is not C.
_LOOSE_PUNCTUATION = re.compile(
    r"""[.,;:!?](?!\w)|\*\*(?!\w)|(?<!\w)\*\*|["“”„«»`。、¿¡]|(?<!\w)['‘’]|['‘’](?!\w)"""
)
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts with no spaces between words
_WORD = re.compile(
    rf"[{_UNSPACED}]|(?:(?<!\w)-(?=\d))?(?:[^\W{_UNSPACED}]|[\u0300-\u0dff](?<![।؟،])"
    r"|(?<=\d)[.,](?=\d))+[#+]*"
)
_ARTICLES = ("a", "an", "the")
_PASSED = dict.fromkeys(("pass", "passed", "true", "yes", "y", "1"), True)
_PASSED |= dict.fromkeys(("fail", "failed", "false", "no", "n", "0"), False)
_INTEGER = re.compile(r"([+-]?[0-9]{1,9})(?:[.,]0+)?")


def normalise(text: str) -> str:
    """Drop case, spacing, quotes, bold marks, sentence punctuation and a leading article."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    words = _LOOSE_PUNCTUATION.sub(" ", folded).replace("’", "'").split()
    if len(words) > 1 and words[0] in _ARTICLES and len(words[1]) > 1 and words[1] != "and":
        del words[0]
    return " ".join(words) or folded.strip()


class NonEmpty(Params, frozen=True):
    reads_tool_calls = True

    def test(self, record: Record) -> Result:
        if record.tool_calls or (record.response or "").strip():
            return True
        return False, "The response is empty."


class ExactMatch(Params, frozen=True):
    expected: Answer | None = None

    @property
    def needs(self) -> Sequence[str]:
        return ("response", "references") if self.expected is None else ("response",)

    def build(self) -> Test:
        return _one_of(None if self.expected is None else [self.expected], str)


class NormalisedMatch(ExactMatch, frozen=True):
    def build(self) -> Test:
        return _one_of(None if self.expected is None else [self.expected], normalise)


class AcceptableSet(Params, frozen=True):
    values: Annotated[list[Answer], Meta(min_length=1)] | None = None
    normalise: bool = True

    @property
    def needs(self) -> Sequence[str]:
        return ("response", "references") if self.values is None else ("response",)

    def build(self) -> Test:
        return _one_of(self.values, normalise if self.normalise else str)


class Contains(Params, frozen=True):
    """The response holds an expected answer, as whole words."""

    values: Annotated[list[Answer], Meta(min_length=1)] | None = None
    separator: Annotated[str, Meta(min_length=1)] | None = None  # between answers in one text

    @property
    def needs(self) -> Sequence[str]:
        return ("response", "references") if self.values is None else ("response",)

    def test(self, record: Record) -> Result:
        answers = references(record) if self.values is None else list(map(as_text, self.values))
        if self.separator:
            answers = [part for answer in answers for part in answer.split(self.separator)]
        response = _words(record.response or "")
        if any(_words(normalise(answer)) in response for answer in answers if answer.strip()):
            return True
        return False, "The response holds no expected answer."


def _words(text: str) -> str:
    """With a space around each word, so that 19 is not found in 1994, nor 5 in 1.5 or -5."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return f" {' '.join(_WORD.findall(folded) or folded.split())} "


def _one_of(answers: Sequence[Answer] | None, form: Callable[[str], str]) -> Test:
    fixed = {form(as_text(answer)) for answer in answers or ()}

    def test(record: Record) -> Result:
        if form(record.response or "") in (fixed or map(form, references(record))):
            return True
        return False, "The response is not an expected answer."

    return test


def label_level(label: str) -> int | None:
    """The whole number that a label is, however a spreadsheet wrote it: 1, 1.0 or 1,00."""
    number = _INTEGER.fullmatch(label)
    return int(number[1]) if number else None


def label_passes(label: str) -> bool | None:
    """None if the label is neither a pass nor a fail."""
    label = label.strip().lower()
    level = label_level(label)
    return _PASSED.get(label if level is None else str(level))


class HumanLabel(Params, frozen=True):
    def test(self, record: Record) -> Result:
        passed = label_passes(record.response or "")
        if passed is None:
            raise VenireError("The label is neither a pass nor a fail. Write pass or fail.")
        return passed


class Regex(Params, frozen=True):
    pattern: Annotated[str, Meta(min_length=1)]
    must_match: bool = True

    def build(self) -> Test:
        found_in = searcher(self.pattern)
        reason = f"The pattern is {'not ' if self.must_match else ''}in the response."

        def test(record: Record) -> Result:
            return found_in(record.response or "") == self.must_match or (False, reason)

        return test


@lru_cache(maxsize=256)
def searcher(pattern: str) -> Callable[[str], bool]:
    """Search in linear time, with the Rust engine in pydantic: `re` can take years on one text."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        schema = core_schema.str_schema(pattern=pattern, regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python
    except SchemaError as error:
        problem = str(error).splitlines()[-1].strip().removeprefix("error: ")
        raise SetupError(
            f"The pattern cannot be used: {problem}. Patterns run in linear time, so they have "
            "no look-around or backreferences; to forbid a match, set `must_match: false`."
        ) from None
