"""Writes a command's output file: privately, and over nothing but an earlier one of its kind."""

import gzip
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, NamedTuple, TextIO, cast

import msgspec

from venire.core import SetupError, require_files_extra
from venire.export import Sheet, as_sheet, without_reasons, write_jsonl, write_sheet
from venire.outcome import Outcome
from venire.progress import counting

_HEAD = 2**20  # bytes of a file that are read to tell its kind
_STREAMS = (Path("/dev"), Path("/dev/fd"))  # /dev/stdout may lead to a file that the shell opened
_PARQUET, _WORKBOOK = ".parquet", ".xlsx"


class Kind(NamedTuple):
    """A kind of output, and how to tell an earlier one by its first bytes."""

    otherwise: str  # what is said of any other file
    matches: Callable[[bytes], bool]
    is_table: bool = False  # so it can be Parquet or a workbook


def _holds_outcomes(head: bytes) -> bool:
    """A column that is not ours, such as `label`, is somebody's work."""
    first = head.partition(b"\n")[0].decode("utf-8-sig").strip()
    names = msgspec.json.decode(first) if first.startswith("{") else first.split(",")
    fields = Outcome.__struct_encode_fields__
    return {"req_id", "eval_ver", "votes", "basis"} <= set(names) <= set(fields)


OUTCOMES = Kind("is not an earlier file of outcomes", _holds_outcomes, is_table=True)
HTML_REPORT = Kind("is not an earlier report", lambda it: "<title>Report · Venire<".encode() in it)
SHEET = Kind("may hold someone's labels", lambda _: False, is_table=True)


class OutputFile:
    """Make it before anything is spent: it refuses a bad path at once. `-` is stdout."""

    def __init__(self, path: Path, kind: Kind, inputs: Iterable[object]) -> None:
        self.path = path
        self._is_gzip = path.suffix.lower() == ".gz"
        self.suffix = Path(path.stem if self._is_gzip else path).suffix.lower()
        self.is_stdout = str(path) == "-"
        self._kind = kind
        if self.is_stdout:
            return
        if str(path).startswith(("s3:", "gs:")):
            raise SetupError("Venire writes to no bucket. Name a local file, and then upload it.")
        if self.suffix in (_PARQUET, _WORKBOOK):
            if self._is_gzip:
                raise SetupError(f"{path}: this format is compressed already. Leave out the .gz.")
            if not kind.is_table:
                raise SetupError(f"{path}: this output is no table. Choose another suffix.")
            require_files_extra(path)
        from venire.sources.locations import would_read  # the readers are slow to import

        target = path.resolve()
        if any(would_read(it, target) for it in inputs if isinstance(it, str | Path)):
            raise SetupError(f"{path} would overwrite, or become, an input. Choose another path.")
        needed = [path] if self.is_stream else [target.parent, *[target] * target.exists()]
        is_writable = all(os.access(it, os.W_OK) for it in needed)
        if path.is_dir() or not (is_writable and path.parent.is_dir()):
            raise SetupError(f"{path} cannot be written. Name a file in a writable folder.")
        self._refuse_another_kind()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._open() as file:
            if self._is_gzip:
                with gzip.GzipFile("", "wb", 3, file, mtime=0) as compressed:
                    yield cast("IO[bytes]", compressed)
            else:
                yield file

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        """A file can be read only by this user, and appears whole or not at all."""
        if self.is_stdout:
            yield sys.stdout.buffer
        elif self.is_stream:
            with self.path.open("ab") as stream:
                yield stream
        else:
            target = self.path.resolve()
            draft = NamedTemporaryFile(dir=target.parent, prefix=".venire-", delete=False)  # noqa: SIM115
            try:
                with draft:
                    yield draft
                self._refuse_another_kind()  # a run can take hours
                Path(draft.name).replace(target)
            finally:
                Path(draft.name).unlink(missing_ok=True)

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        if self.is_stdout:
            yield sys.stdout
            return
        with self.open() as stream, TextIOWrapper(stream, "utf-8", newline="") as text:
            yield text

    @property
    def is_stream(self) -> bool:
        return self.path.exists() and (self.path.parent in _STREAMS or not self.path.is_file())

    def _refuse_another_kind(self) -> None:
        if self.is_stream or not (self.path.exists() and self.path.stat().st_size):
            return
        with suppress(OSError, EOFError, ValueError, zlib.error), self.path.open("rb") as file:
            is_gzip = file.peek().startswith(b"\x1f\x8b")
            head = (gzip.GzipFile(fileobj=file) if is_gzip else file).read(_HEAD)
            if head.startswith((b"PAR1", b"PK")) and self.suffix in (_PARQUET, _WORKBOOK):
                from venire.export_tables import headings_of

                headings = headings_of(self.path, is_parquet=head.startswith(b"PAR1"))
                head = ",".join(headings).encode()
            if self._kind.matches(head):
                return
        raise SetupError(
            f"{self.path} exists and {self._kind.otherwise}. Choose another path, or delete it."
        )


def write_outcomes(
    out: OutputFile, outcomes: Iterable[Outcome], *, reasons: bool, as_csv: bool = False
) -> None:
    """`reasons` is `capture.reasons`."""
    outcomes = counting("Writing", outcomes, unit="outcomes")
    outcomes = outcomes if reasons else map(without_reasons, outcomes)
    if out.suffix == _PARQUET:
        from venire.export_tables import write_parquet_outcomes

        with out.open() as file:
            write_parquet_outcomes(outcomes, file)
    elif as_csv or out.suffix in (".csv", _WORKBOOK):
        save_sheet(out, as_sheet(outcomes))
    else:
        with out.open_text() as stream:
            write_jsonl(outcomes, stream)


def save_sheet(out: OutputFile, sheet: Sheet) -> None:
    """As CSV, unless the file's suffix says otherwise."""
    if out.suffix in (_PARQUET, _WORKBOOK):
        from venire.export_tables import write_parquet_sheet, write_workbook

        with out.open() as file:
            (write_parquet_sheet if out.suffix == _PARQUET else write_workbook)(*sheet, file)
    else:
        with out.open_text() as stream:
            write_sheet(*sheet, stream)
