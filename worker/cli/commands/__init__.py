"""One module for each command, named after it, whose `command` is a function or a `Typer`.

List a new one in `app.COMMANDS`. `--help` imports them all, so each imports what it runs inside
its function.
"""
