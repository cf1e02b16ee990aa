"""One line on the terminal, while a command has printed nothing for two seconds."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from threading import Event, RLock, Thread
from typing import Any, TextIO, cast

from venire import progress
from venire.progress import Task

QUIET_SECONDS = 2.0
_REDRAW_SECONDS = 0.2
_BAR = 20  # characters


@contextmanager
def progress_line(name: str) -> Iterator[None]:
    """Shows the latest task under way, or else `name`. Not if stderr is a file or a pipe."""
    if not (sys.stderr and sys.stdout and sys.stderr.isatty()):
        yield
        return
    line = _Line(sys.stderr, Task(name))
    Thread(target=line.keep_drawing, daemon=True).start()
    with (
        redirect_stdout(cast(TextIO, _Shared(sys.stdout, line))),
        redirect_stderr(cast(TextIO, _Shared(sys.stderr, line))),
    ):
        try:
            yield
        finally:
            line.end()


def end_progress() -> None:
    """For a command that has started up, and now serves until it is stopped."""
    if isinstance(sys.stderr, _Shared):
        sys.stderr.line.end()


class _Line:
    def __init__(self, terminal: TextIO, command: Task) -> None:
        self.lock = RLock()
        self.due_at = time.monotonic() + QUIET_SECONDS
        self._terminal = terminal
        self._command = command
        self._width = 0  # of what is on the screen
        self._ended = Event()

    def keep_drawing(self) -> None:
        while not self._ended.wait(_REDRAW_SECONDS):
            with self.lock, suppress(OSError):  # the terminal may have gone
                now, number = time.monotonic(), self._terminal.fileno()
                if now >= self.due_at and not self._ended.is_set() and _is_foreground(number):
                    text = describe([self._command, *progress.under_way][-1], now)
                    self._draw(text[: (os.get_terminal_size(number).columns or 80) - 1])

    def erase(self) -> None:
        if self._width:
            with suppress(OSError):
                self._draw("")

    def end(self) -> None:
        with self.lock:
            self._ended.set()
            self.erase()

    def _draw(self, text: str) -> None:
        # With no escape codes, so that any terminal can show it.
        padded, self._width = text.ljust(self._width), len(text)
        self._terminal.write(f"\r{padded}" + "\r" * (not text))
        self._terminal.flush()


class _Shared:
    """stdout or stderr, which erases the line before it writes."""

    def __init__(self, stream: TextIO, line: _Line) -> None:
        self.line = line
        self._stream = stream
        self._is_terminal = stream.isatty()
        self._is_file = not self._is_terminal and stream.seekable()

    def write(self, text: str) -> int:
        if self._is_file or not text:
            return self._stream.write(text)
        with self.line.lock:
            self.line.erase()
            # A question waits for its answer, and a pipe's reader may now be using the screen.
            is_free = self._is_terminal and text.endswith("\n")
            self.line.due_at = time.monotonic() + (QUIET_SECONDS if is_free else float("inf"))
            return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        if name in ("buffer", "writelines") and not self._is_file:  # these go around `write`
            self.line.end()
        return getattr(self._stream, name)


def _is_foreground(terminal: int) -> bool:
    if sys.platform != "win32":
        with suppress(OSError):  # it is not this session's own terminal
            return os.tcgetpgrp(terminal) == os.getpgrp()
    return True


def describe(task: Task, now: float) -> str:
    done, total, elapsed = task.done, task.total, now - task.began
    # A wide character would wrap the line, and one from a file's name could drive the terminal.
    parts = ["".join(it if it.isprintable() and it < "\u1100" else "?" for it in task.name)]
    scale, unit = (10**6, "MB") if task.unit == progress.BYTES else (1, task.unit)
    if total:
        parts.append(f"[{'=' * (_BAR * min(done, total) // total):{_BAR}}]")
        parts.append(f"{done // scale:,}/{total // scale:,} {unit}".rstrip())
    elif done:
        parts.append(f"{done // scale:,} {unit}".rstrip())
    minutes, seconds = divmod(int(elapsed), 60)
    return "  ".join(filter(None, [*parts, task.note, f"{minutes}:{seconds:02}"]))
