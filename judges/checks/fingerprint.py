"""Names a user's check by what it does, so that an edit to it starts a new version."""

import re
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from types import CodeType, FunctionType, MethodType, ModuleType

import msgspec

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LIBRARIES = tuple(map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")))


def fingerprint(function: object) -> str:
    """Covers its code, defaults and closure, and the values and helpers that it uses."""
    inner = function.func if isinstance(function, partial) else function
    described = _Describer(getattr(inner, "__module__", None)).describe(function)
    return sha256(msgspec.json.encode(described)).hexdigest()[:16]


class _Describer:
    """Turns a value into JSON that is the same in every process."""

    def __init__(self, home: str | None) -> None:
        self.package = (home or "").partition(".")[0]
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

    def _is_own(self, module: str | None) -> bool:
        """In the check's package or the user's project, and not in a library."""
        package = (module or "").partition(".")[0]
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        in_project = bool(file) and not str(file).startswith(_LIBRARIES) and package != "venire"
        return package == self.package or in_project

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
        if isinstance(value, FunctionType | type) and not self._is_own(value.__module__):
            return value.__module__, value.__qualname__
        if isinstance(value, FunctionType):
            return value.__code__, value.__defaults__, value.__kwdefaults__, *self._uses(value)
        if isinstance(value, type):
            own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("_")}
            return value.__bases__, own
        if isinstance(value, property):
            return value.fget
        if self._is_own(type(value).__module__) and hasattr(value, "__dict__"):
            return type(value), vars(value)
        return _ADDRESS.sub("", repr(value))

    def _uses(self, function: FunctionType) -> Iterator[object]:
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # not assigned yet
                yield cell.cell_contents
        names = [name for name in _names(function.__code__) if not name.startswith("__")]
        scopes = [function.__globals__]
        for scope in scopes:  # grows by each module of the user's that is named, as in `util.clean`
            for value in [scope[name] for name in names if name in scope]:
                yield value
                is_scope = isinstance(value, ModuleType) and self._is_own(value.__name__)
                if is_scope and not any(vars(value) is seen for seen in scopes):
                    scopes.append(vars(value))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
