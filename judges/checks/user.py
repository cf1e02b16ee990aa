"""Finds a user's check that the configuration names as `module:function`."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType

from venire.core import SetupError


def module_file(name: str, folder: Path) -> Path:
    return folder / (name if name.endswith(".py") else f"{name.replace('.', '/')}.py")


def load_function(target: str, folder: Path) -> Callable[..., object]:
    """The module is a file in or below `folder`, with or without `.py`, or else is installed."""
    name, _, attribute = target.rpartition(":")
    path = module_file(name, folder)
    if str(folder) not in sys.path:  # for its own imports; last, so that it shadows nothing
        sys.path.append(str(folder))
    try:
        module = _run(path, name) if name.endswith(".py") or path.is_file() else import_module(name)
    except (Exception, SystemExit) as error:
        raise SetupError(
            f"`{name}` could not be loaded ({type(error).__name__}: {error}). "
            "It must be a Python file beside the configuration, or an installed module."
        ) from None
    function: Callable[..., object] | None = getattr(module, attribute, None)
    if not callable(function):
        raise SetupError(f"`{name}` has no function `{attribute}`. Write `use: module:function`.")
    return function


def _run(path: Path, name: str) -> ModuleType:
    """Not `import`: a check's version follows its source, so a reload must run the new source."""
    module = ModuleType(f"venire-check:{path}")  # no other module has such a name
    module.__file__ = str(path)
    module.__package__ = "" if name.endswith(".py") else name.rpartition(".")[0]
    sys.modules[module.__name__] = module  # `inspect` and dataclasses look it up
    exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    return module
