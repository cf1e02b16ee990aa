"""The `venire` command. It only parses and prints."""

import signal
import sys


def main(arguments: list[str] | None = None) -> None:
    if sys.platform != "win32" and (arguments or sys.argv[1:])[:1] == ["serve"]:
        # Before the slow imports. A reload that is asked for meanwhile waits until it can be done.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])

    from venire.cli import app

    app.main(arguments)
