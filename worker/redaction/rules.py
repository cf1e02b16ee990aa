"""What a configuration asks to have redacted."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, get_args

from venire.core import SetupError

if TYPE_CHECKING:
    from re2 import _Regexp

Kind = Literal["email", "phone", "card", "iban", "ssn", "ip", "api_key"]
KINDS: tuple[Kind, ...] = get_args(Kind)
PLACEHOLDER = re.compile(r"(\[REDACTED_[A-Z0-9_]{1,64}_[a-p]{8}\])")


@dataclass(frozen=True)
class Redaction:
    kinds: frozenset[str] = frozenset(KINDS)
    patterns: Mapping[str, str] = field(default_factory=dict)  # by the name of their placeholder

    @property
    def identity(self) -> object:
        """Its part of `eval_ver`."""
        return {"kinds": sorted(self.kinds), "patterns": dict(self.patterns)}

    @property
    def names(self) -> list[str]:
        return [*(kind for kind in KINDS if kind in self.kinds), *self.patterns]


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> "_Regexp[str]":
    """RE2 searches in linear time, where `re` can take years on one text."""
    try:
        import re2
    except ModuleNotFoundError:
        raise SetupError(
            'Needs the `patterns` extra: pip install ".[patterns]" in Venire\'s folder.'
        ) from None

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        raise SetupError(
            f"The pattern cannot be used: {error.args[0].decode().partition(':')[0]}. Patterns "
            "run in linear time, so they have no look-around or backreferences."
        ) from None
    if compiled.search(""):
        raise SetupError("The pattern matches an empty text. Write `+` in place of `*` or `?`.")
    return compiled
