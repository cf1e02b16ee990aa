"""The `--out` option."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from venire.core import SetupError
from venire.export import write_csv, write_jsonl
from venire.outcome import Outcome


def check_out(out: Path, inputs: Iterable[object]) -> None:
    """Refuse a bad path before anything is spent or overwritten."""
    if str(out) == "-":
        return
    paths = [Path(path).resolve() for path in inputs if isinstance(path, str | Path)]
    if any(out.resolve().is_relative_to(path) for path in paths):
        raise SetupError(f"{out} would overwrite, or become, an input. Choose another path.")
    if out.is_dir() or not os.access(out if out.exists() else out.parent, os.W_OK):
        raise SetupError(f"{out} cannot be written. Name a file in a writable folder.")


def write_outcomes(path: Path, outcomes: Iterable[Outcome]) -> None:
    if str(path) == "-":
        write_jsonl(outcomes, sys.stdout)
        return
    with path.open("w", encoding="utf-8", newline="") as stream:
        (write_csv if path.suffix.lower() == ".csv" else write_jsonl)(outcomes, stream)
