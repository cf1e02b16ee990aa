"""Which files a name stands for: a file, a folder or a glob, on disk or in a bucket."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any

from venire.core import SetupError, require_files_extra
from venire.transports import Egress

if TYPE_CHECKING:
    from venire.sources.buckets import Bucket

STDIN = "-"

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", ".xlsx")
_BUCKETS = ("s3://", "gs://")
_WILDCARD = re.compile(r"[*?\[]")
_SHEET = re.compile(r"(?is)(.*\.xls[xm])#(.+)")
_NO_RECORDS = re.compile(
    r"(?:^|/)(?:\.|~\$)"  # hidden, or Excel's lock
    # Spark's markers and unfinished files, and what Hugging Face says of a data set
    r"|(?:^|/)_(?:SUCCESS|temporary|(?:common_|spark_)?metadata|(?:started|committed)_\d+)(?:/|$)"
    r"|(?:^|/)dataset_(?:infos?|dict)\.json$|_\$folder\$$"
    # Beside its log, Bedrock keeps each large request or response as a file.
    r"|(?:^|/)data/[0-9a-f-]{36}_(?:in|out)put\.json(?:\.gz)?$"
)
_TABLE_LOG = re.compile(r"(?:^|/)(?:_delta_log/|\.hoodie/|metadata/[^/]+\.metadata\.json$)")


class BucketPath(str):
    """A URL that the user has named, with the permission to read it."""

    egress: Egress
    bucket: "Bucket | None" = None  # set on the objects that have been found


def permitted(paths: Iterable[str | os.PathLike[str]], hosts: Collection[str] | None) -> list[str]:
    """The names that a user gave, with permission to read those that are buckets.

    Naming a bucket is the consent, but `hosts` (`egress.hosts`) still applies. A reader refuses a
    bucket whose name has not come through here.
    """
    names = [os.fspath(path) for path in paths]
    for at, name in enumerate(names):
        if name.startswith(_BUCKETS):
            names[at] = url = BucketPath(name)
            url.egress = Egress("allow", None if hosts is None else frozenset(hosts))
    return names


def name_of(path: str | Path) -> str:
    return "stdin" if str(path) == STDIN else str(path).encode(errors="replace").decode()


def split_sheet(path: str | Path) -> tuple[str, str]:
    """`book.xlsx#Monday` is the sheet Monday of a workbook."""
    match = _SHEET.fullmatch(str(path))
    return (match[1], match[2]) if match and not os.path.lexists(path) else (str(path), "")


def is_stored(path: str | Path) -> bool:
    """Whether it can be read twice, unlike a pipe."""
    if isinstance(path, BucketPath) or _is_pattern(name := split_sheet(path)[0]):
        return True
    return name != STDIN and (os.path.isfile(name) or os.path.isdir(name))  # noqa: PTH112, PTH113


def would_read(path: str | Path, file: Path) -> bool:
    """Whether this name may stand for `file`, a resolved path, now or once that exists."""
    folder, steps = split_sheet(path)[0], []
    if _is_pattern(folder):
        folder, pattern = _split_pattern(folder)
        steps = pattern.rstrip("/").split("/")
    base = Path(folder).resolve()
    return file.is_relative_to(base) and _matches([*steps, "**"], [*file.relative_to(base).parts])


def open_file(path: str | Path) -> Any:
    name = split_sheet(path)[0]
    if isinstance(path, BucketPath) and path.bucket:
        return path.bucket.open(name)
    return Path(name).open("rb")


def folders_above(path: str | Path) -> Sequence[str]:
    if isinstance(path, BucketPath):
        return path.split("/")[3:-1]
    return Path(os.path.abspath(path)).parent.parts  # noqa: PTH100 (a link keeps its own place)


def files_in(path: str | Path) -> Sequence[str | Path]:
    if isinstance(path, BucketPath):
        return _objects(path)
    if re.match(r"[a-z][a-z0-9]+://", str(path)):
        raise SetupError(f"{str(path).partition(':')[0]}:// cannot be read here; copy the file.")
    if str(path) != STDIN and os.path.isdir(path):  # noqa: PTH112 (never raises)
        return [Path(path, name) for name in _chosen(path, names_below(Path(path)))]
    if not _is_pattern(str(path)):
        return [path]
    folder, pattern = _split_pattern(str(path))
    names = set()
    for match in glob(pattern, root_dir=folder or None, recursive=True):  # noqa: PTH207
        found = Path(folder, match)
        below = names_below(found) if found.is_dir() else [""]
        names |= {Path(match, name).as_posix() for name in below}
    return [Path(folder, name) for name in _chosen(path, names, pattern)]


def names_below(folder: Path) -> list[str]:
    return [
        Path(parent, name).relative_to(folder).as_posix()
        for parent, _, names in os.walk(folder)
        for name in names
        if Path(parent, name).is_file()
    ]


def may_hold_records(name: str) -> bool:
    return not _NO_RECORDS.search(name)


def refuse_a_table(path: str | Path, names: Iterable[str]) -> None:
    if any(map(_TABLE_LOG.search, names)):
        raise SetupError(
            f"{name_of(path)}: a Delta, Iceberg or Hudi table, whose files also hold deleted and "
            "rewritten rows. Export its current rows as Parquet."
        )


def _is_pattern(name: str) -> bool:
    return bool(_WILDCARD.search(name)) and not os.path.lexists(split_sheet(name)[0])


def _split_pattern(path: str) -> tuple[str, str]:
    """The folder before the first wildcard, with its slash, and the rest."""
    start = _WILDCARD.split(path)[0].rfind("/") + 1
    return path[:start], path[start:]


def _objects(url: BucketPath) -> list[BucketPath]:
    require_files_extra(url)
    from venire.sources.buckets import Bucket

    bucket = Bucket(url, url.egress)
    key = url.partition("://")[2].partition("/")[2]
    if "*" not in key and bucket.is_object(split_sheet(key)[0]):
        keys = [key]
    else:
        folder, pattern = _split_pattern(key) if _WILDCARD.search(key) else (key, "")
        folder = folder and f"{folder.rstrip('/')}/"
        names = [it[len(folder) :] for it in bucket.keys_below(folder)]
        keys = [folder + name for name in _chosen(url, names, pattern)]
    objects = [BucketPath(bucket.url_of(key)) for key in keys]
    for each in objects:
        each.egress, each.bucket = url.egress, bucket
    return objects


def _chosen(path: str | Path, names: Collection[str], pattern: str = "") -> list[str]:
    """A file that a pattern matches is read whatever its suffix. A folder gives only its logs."""
    steps = pattern.rstrip("/").split("/")
    inside = [name for name in names if not pattern or _matches([*steps, "**"], name.split("/"))]
    refuse_a_table(path, inside)
    known = frozenset(names)
    base = Path(path).name if not pattern else ""  # Bedrock's `data` folder may itself be named
    chosen = [
        name
        for name in inside
        if may_hold_records(f"data/{name}" if base == "data" else name)
        and (_is_a_log(name, known) or (steps[-1] != "**" and _matches(steps, name.split("/"))))
    ]
    if not chosen and pattern:
        raise SetupError(f"{name_of(path)}: no file matches; check the path.")
    if not chosen:
        raise SetupError(
            f"{name_of(path)}: no {', '.join(_SUFFIXES)} file in this folder; name the files, "
            f"as in '{name_of(path).rstrip('/')}/**/*'."
        )
    return sorted(chosen, key=lambda name: name.split("/"))


def _matches(steps: list[str], parts: list[str]) -> bool:
    if not steps:
        return not parts
    if steps[0] == "**":
        return any(_matches(steps[1:], parts[at:]) for at in range(len(parts) + 1))
    return bool(parts) and fnmatchcase(parts[0], steps[0]) and _matches(steps[1:], parts[1:])


def _is_a_log(name: str, beside: Collection[str]) -> bool:
    if name.endswith(".eval"):  # Inspect's is refused with its cure, unless it has been converted
        return f"{name.removesuffix('.eval')}.json" not in beside
    if name.endswith("state.json") and f"{name[:-10]}dataset_info.json" in beside:
        return False
    return name.lower().removesuffix(".gz").endswith(_SUFFIXES)
