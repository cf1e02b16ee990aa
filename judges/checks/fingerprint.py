"""Names a user's check by what it does, so that an edit to it starts a new version."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from hashlib import sha256
from types import CodeType, FunctionType, MethodType, ModuleType

import msgspec

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def fingerprint(function: object) -> str:
    """Covers its code, defaults and closure, and the values and helpers of its own module."""
    inner = function.func if isinstance(function, partial) else function
    described = _Describer(getattr(inner, "__module__", None)).describe(function)
    return sha256(msgspec.json.encode(described)).hexdigest()[:16]


class _Describer:
    """Turns a value into JSON that is the same in every process."""

    def __init__(self, home: str | None) -> None:
        self.home = home
        self.seen: dict[int, object] = {}  # holds each value, so that its id is not reused

    def describe(self, value: object) -> object:
        if isinstance(value, re.Pattern):
            return [repr(value.pattern), value.flags]
        if isinstance(value, str | bytes | int | float | None):
            return repr(value)
        if isinstance(value, set | frozenset):
            return sorted(repr(self.describe(item)) for item in value)
        if isinstance(value, tuple):
            return [self.describe(item) for item in value]
        if id(value) in self.seen:
            return "again"
        self.seen[id(value)] = value
        return self.describe(self._parts(value))

    def _parts(self, value: object) -> object:
        if isinstance(value, Mapping):
            return tuple(value.items())
        if isinstance(value, list):
            return tuple(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, ModuleType):
            return value.__name__
        if wrapped := getattr(value, "__wrapped__", None):
            return getattr(value, "__code__", None), wrapped
        if isinstance(value, FunctionType | type) and value.__module__ != self.home:
            return value.__module__, value.__qualname__
        if isinstance(value, FunctionType):
            return value.__code__, value.__defaults__, value.__kwdefaults__, *_reaches(value)
        if isinstance(value, type):
            own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("_")}
            return value.__bases__, own
        if isinstance(value, property):
            return value.fget
        if type(value).__module__ == self.home and hasattr(value, "__dict__"):
            return type(value), vars(value)
        return _ADDRESS.sub("", repr(value))


def _reaches(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        yield cell.cell_contents
    for name in _names(function.__code__):
        if name in function.__globals__ and not name.startswith("__"):
            yield function.__globals__[name]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
