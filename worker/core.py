"""What every layer shares: the root of Venire's errors, and the clock."""

import asyncio
import random
import time
import traceback
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import PurePath

import anyio

_ALSO = "Another task also failed: "


class VenireError(Exception):
    """The message names the cause and the cure, and holds no key or endpoint URL."""


class SetupError(VenireError):
    """Bad usage or configuration. Nothing was sent."""


def require_files_extra(name: object) -> None:
    if not (find_spec("pyarrow") and find_spec("openpyxl")):
        raise SetupError(
            f'{name} needs the `files` extra: pip install ".[files]" in Venire\'s folder.'
        )


def ungrouped(error: BaseException) -> BaseException:
    """The first error of an exception group, with a note for each of the others."""
    first, *others = _leaves(error)
    for other in others:
        for note in [_ALSO + _describe(other), *other_errors(other)]:
            if other is not first and note not in other_errors(first):
                first.add_note(note)
    return first


def other_errors(error: BaseException) -> list[str]:
    """The notes that `ungrouped` added. They hold no key or URL."""
    return [note for note in getattr(error, "__notes__", ()) if note.startswith(_ALSO)]


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]


def _describe(error: BaseException) -> str:
    if isinstance(error, VenireError):
        return str(error)
    # The text of any other error may hold a key, a URL or a record.
    frames = traceback.extract_tb(error.__traceback__, -1)
    where = "".join(f" at {PurePath(frame.filename).name}:{frame.lineno}" for frame in frames)
    return type(error).__name__ + where


class Clock:
    """Time and randomness, passed in so that tests can control them."""

    # Not wrapped in methods, since each judgment reads them a dozen times.
    monotonic: Callable[[], float] = staticmethod(time.monotonic)
    time: Callable[[], float] = staticmethod(time.time)  # seconds since the epoch

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def sleep_until_woken(self, seconds: float, wake: asyncio.Event) -> None:
        """Sleep for `seconds`, or less if `wake` is set."""
        async with anyio.create_task_group() as tasks:

            async def cancel_when_woken() -> None:
                await wake.wait()
                tasks.cancel_scope.cancel()

            tasks.start_soon(cancel_when_woken)
            await self.sleep(seconds)
            tasks.cancel_scope.cancel()

    def random(self) -> float:
        return random.random()


def require_sqlite() -> None:
    """The store and the temporary files use RETURNING, which came with SQLite 3.35."""
    import sqlite3

    if sqlite3.sqlite_version_info < (3, 35):
        found = ".".join(map(str, sqlite3.sqlite_version_info))
        raise SetupError(
            f"This Python has SQLite {found}, and Venire needs 3.35 or later. Upgrade the system's "
            "SQLite, or use a Python that brings its own, such as uv's or conda's."
        )
