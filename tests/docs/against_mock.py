"""Runs an example's command as it stands, with the mock in place of every connection."""

import runpy
import sys

from venire.mock import MockProvider
from venire.transports.pool import ClientPool

provider = MockProvider()
for wrong in ("garden range", "Sydney", "Venus", "Form R2", "newsletter"):
    provider.script(False, containing=wrong)
ClientPool._connections_to = lambda *_: provider.transport()

program, *arguments = sys.argv[1:]
if program == "python":
    runpy.run_path(arguments[0], run_name="__main__")
else:
    sys.argv = [program, *arguments]
    runpy.run_module(program, run_name="__main__")
