"""A real pseudo-terminal for a command's output."""

import os
import pty
from contextlib import contextmanager, suppress
from threading import Thread


class Terminal:
    def __init__(self):
        self.reader, self.device = pty.openpty()
        self._bytes = b""

    def read(self):
        with suppress(OSError):  # how Linux says that the last writer has gone
            while data := os.read(self.reader, 4096):
                self._bytes += data

    @property
    def written(self):
        return self._bytes.decode(errors="ignore")  # a character may have half arrived

    @property
    def screen(self):
        """The lines that are left to see."""
        lines = []
        for written in self.written.split("\n"):
            line = ""
            for part in written.split("\r"):
                line = part + line[len(part) :]
            lines.append(line.rstrip())
        return "\n".join(lines)


@contextmanager
def terminal():
    it = Terminal()
    reading = Thread(target=it.read)
    reading.start()
    try:
        yield it
    finally:
        os.close(it.device)
        reading.join()
        os.close(it.reader)
