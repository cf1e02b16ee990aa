"""The `venire` command, with a second or two in place of each long wait for the store.

It shows progress at once.
"""

from functools import partial

from venire import pipeline
from venire.cli import main, progress_line
from venire.store.db import sqlite

pipeline.Options = partial(pipeline.Options, store_timeout=1, lease=2)
sqlite.LOCK_WAIT = 1
progress_line.QUIET_SECONDS = 0
main()
