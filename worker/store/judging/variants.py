"""Tells apart requests that share an id and a text: two models' answers, or two prompts' tags.

They are one request unless what is said of them disagrees. Saying less is no disagreement.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from venire.store.db.text import as_key

MADE_UP_CASE = "prompt:"  # begins a `case` that only pairs two files, and restates nothing

_decode_tags = msgspec.json.Decoder(tuple[str, ...]).decode


class Described(Protocol):
    """A record, an outcome or a variant."""

    @property
    def model(self) -> str | None: ...

    @property
    def tags(self) -> tuple[str, ...]: ...


D = TypeVar("D", bound=Described)


class Variant(NamedTuple):
    model: str | None
    tags: tuple[str, ...]


@lru_cache(1024)  # few lists recur in many rows
def tags_from(column: str | bytes | None) -> tuple[str, ...]:
    return _decode_tags(column) if column else ()


def covers(one: Described, other: Described) -> bool:
    """Whether `one` says all that `other` does."""
    return _names_model(one, other) and _has_tags(one, other)


def same_request(candidates: Sequence[D], wanted: Described) -> D | None:
    """Of those with its id and text, the nearest one that does not disagree with it."""
    for it in candidates:
        if it.model == wanted.model and it.tags == wanted.tags:
            return it
    agreeing = [
        it
        for it in candidates
        if (not it.model or not wanted.model or _names_model(it, wanted))
        and (_has_tags(it, wanted) or _has_tags(wanted, it))
    ]
    return max(agreeing, key=lambda it: (covers(it, wanted), covers(wanted, it)), default=None)


def distinct(alike: Sequence[D]) -> list[D]:
    """One for each request among those with one id and text: the first that says the most."""
    found: list[D] = []
    for it in sorted(alike, key=lambda it: (not it.model, -len(it.tags))):
        if same_request(found, it) is None:
            found.append(it)
    return found


def _names_model(one: Described, other: Described) -> bool:
    return not other.model or as_key(one.model or "") == as_key(other.model)


def _has_tags(one: Described, other: Described) -> bool:
    return set(one.tags).issuperset(other.tags)
