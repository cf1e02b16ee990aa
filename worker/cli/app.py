"""Lists the commands, and turns what they raise into a message and an exit status."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from venire.cli.progress_line import progress_line

# Each is the module of that name in commands/.
COMMANDS = (
    *("advise", "batches", "calibrate", "check", "compare", "demo", "drift", "failures"),
    *("init", "label", "outcomes", "pull", "purge", "report", "runs", "schema", "score"),
    *("serve", "spend", "store", "tune", "validate", "view"),
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"venire {version('venire')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", is_eager=True, callback=_print_version, help="Show the version."),
    ] = False,
) -> None:
    """LLM judges for logged LLM traffic, under a hard daily cap."""


def build_app(wanted: str | None) -> typer.Typer:
    """With only the `wanted` command, if there is such a one: building them all is slow."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        command = import_module(f"venire.cli.commands.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # results are UTF-8, whatever the locale
    try:
        wanted = next(iter(sys.argv[1:] if arguments is None else arguments), None)
        with progress_line(f"venire {wanted}"):
            build_app(wanted)(arguments, prog_name="venire")
    except Exception as error:
        if os.environ.get("VENIRE_TRACEBACK"):
            raise
        sys.exit(_explain(error))


def _explain(error: BaseException) -> int:
    from venire.cli.output import warn
    from venire.core import SetupError, VenireError, other_errors, ungrouped

    error = ungrouped(error)
    if isinstance(error, VenireError):
        warn(f"venire: {error}")
    elif isinstance(error, OSError) and error.strerror:
        warn(f"venire: {error.filename or 'system error'}: {error.strerror}.")
    elif getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        # The store explains its own errors, so this is one of the temporary files.
        warn("venire: no room for temporary files. Free some, or set TMPDIR to a larger disk.")
    else:
        # The text of an unexpected error may hold a key or a URL.
        warn(f"venire: unexpected {type(error).__name__}. VENIRE_TRACEBACK=1 shows where.")
    for note in other_errors(error):
        warn(f"venire: {note}")
    return 2 if isinstance(error, SetupError) else 1
