"""The variables that hold secrets. `NAME_FILE` names a file to read in place of `NAME`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from venire.core import SetupError
from venire.transports.http.secrets import shown_variable

_MOST_BYTES = 65_536


class Variables(Mapping[str, str]):
    """An environment that reads each file once. Wrap it in a new one to read them again."""

    def __init__(self, environ: Mapping[str, str] = os.environ) -> None:
        self._environ: Mapping[str, str] = (
            environ._environ if isinstance(environ, Variables) else environ
        )
        self._from_files: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        # The file wins, since a container's entry point often copies it to the variable.
        if not (path := self._environ.get(f"{name}_FILE")):
            return self._environ[name]
        if name not in self._from_files:
            self._from_files[name] = _read_file(Path(path), name)
        return self._from_files[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._environ)

    def __len__(self) -> int:
        return len(self._environ)


def read_variable(environ: Mapping[str, str], name: str | None) -> str:
    """Its value, or its file's, without the space around it. Empty if neither is set."""
    variables = environ if isinstance(environ, Variables) else Variables(environ)
    return variables.get(name, "").strip() if name else ""


def _read_file(path: Path, name: str) -> str:
    # The path is never shown: it may be the secret, pasted into the wrong variable.
    shown = f"{name}_FILE" if shown_variable(name, "") == name else "a `_FILE` variable"
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        text = content.decode("utf-8-sig").strip()
    except OSError as error:
        fault = f"cannot be read: {error.strerror}"
    except UnicodeError:
        fault = "is not UTF-8"
    else:
        if text and len(content) <= _MOST_BYTES:
            return text
        fault = "is over 64 KiB" if text else "is empty"
    raise SetupError(f"The file that {shown} names {fault}. Name one that holds just the value.")
