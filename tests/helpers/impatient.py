"""The `venire` command, with a second or two in place of each long wait for the store."""

from functools import partial

from venire import pipeline
from venire.cli import main
from venire.store.db import sqlite

pipeline.Options = partial(pipeline.Options, store_timeout=1, lease=2)
sqlite.LOCK_WAIT = 1
main()
