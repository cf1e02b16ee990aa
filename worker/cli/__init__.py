"""The `venire` command."""

import atexit
import gc
import signal
import sys
from contextlib import suppress

_OPEN_FILES = 10_240  # the most that every macOS allows


def main(arguments: list[str] | None = None) -> None:
    if sys.platform != "win32" and (arguments or sys.argv[1:])[:1] == ["serve"]:
        # Before the slow imports. A reload that is asked for meanwhile waits until it can be done.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])

    # Imported objects live until exit, so looking for garbage among them only costs time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    _allow_more_open_files()
    from venire.cli import app

    app.main(arguments)


def _allow_more_open_files() -> None:
    """Each call in flight needs a socket, and the usual limit is 256 or 1,024 files."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
