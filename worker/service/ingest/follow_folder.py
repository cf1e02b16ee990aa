"""Follows every log below a folder, as files appear, grow, rotate and go."""

import logging
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import anyio

from venire.core import SetupError
from venire.service.context import ServiceContext
from venire.service.ingest.tail import LINGER_SECONDS, UNREADABLE_FILE, ParquetTail, Tail, digest
from venire.service.workers.queue_source import until_store_answers
from venire.sources.locations import may_hold_records, names_below
from venire.sources.raw_rows import FEW_ROWS
from venire.store.daemon.checkpoints import Checkpoint, find_checkpoint

log = logging.getLogger(__name__)

SCAN_SECONDS = 1.0
_MOST_OPEN = 64
_FOLLOWED = re.compile(r"(?i)\.(?:(?:jsonl|ndjson|json|log)(?:[._-][\dT._-]+)?(?:\.gz)?|parquet)$")

Inode = tuple[int, int]
Read = Callable[[Tail | ParquetTail, bool], Awaitable[bool]]


@dataclass(slots=True, eq=False)
class _File:
    path: Path
    stamp: tuple[int, int] = (0, 0)  # when it was modified, and its size
    changed_at: float = 0
    is_due: bool = False
    is_present: bool = True
    is_damaged: bool = False  # or still being written
    key: str = ""  # of the checkpoint that it last used


class FolderFollower:
    """`read` admits a file's next lines, and says whether there were any."""

    def __init__(self, service: ServiceContext, folder: Path, read: Read) -> None:
        self._service, self._folder, self._read = service, folder, read
        self._path_hash = digest(os.fsencode(folder))
        self._files: dict[Inode, _File] = {}
        self._readers: dict[str, _File] = {}  # of each checkpoint
        # The latest stay open, so that their last lines are read even if they leave the folder.
        self._open: dict[_File, Tail] = {}
        self._next_scan = 0.0
        self._passed_over: set[str] = set()

    async def poll(self) -> None:
        for file in list(self._open):
            await self._guarded(self._read_open, file)
        if (start := anyio.current_time()) < self._next_scan:
            return
        self._next_scan = start + SCAN_SECONDS
        self._note(await anyio.to_thread.run_sync(self._scan))
        # A large folder is listed less often.
        self._next_scan += 10 * (anyio.current_time() - start)
        due = [it for it in self._files.values() if it.is_due and it.is_present]
        for file in sorted(due, key=lambda it: (it.stamp, it.path)):
            await self._guarded(self._read_changed, file)

    def close(self) -> None:
        for file in list(self._open):
            self._close(file)

    def _scan(self) -> dict[Inode, tuple[Path, os.stat_result]]:
        names = names_below(self._folder)
        found = {}
        for path in (self._folder / name for name in filter(may_hold_records, names)):
            if _FOLLOWED.search(path.name):
                with suppress(FileNotFoundError):
                    stat = path.stat()
                    found[stat.st_dev, stat.st_ino] = path, stat
            elif path.suffix not in self._passed_over and len(self._passed_over) < 20:
                self._passed_over.add(path.suffix)
                why = "Only .jsonl, .ndjson, .json, .log and .parquet files are followed"
                _warn(path, f"It is passed over, with others of its kind. {why}", "file_ignored")
        return found

    def _note(self, found: dict[Inode, tuple[Path, os.stat_result]]) -> None:
        now = anyio.current_time()
        for inode, file in list(self._files.items()):
            file.is_present = inode in found
            if not file.is_present and file not in self._open:
                self._release(self._files.pop(inode))
        for inode, (path, stat) in found.items():
            file = self._files.setdefault(inode, _File(path))
            file.path = path
            if file.stamp != (stamp := (stat.st_mtime_ns, stat.st_size)):
                file.stamp, file.changed_at, file.is_damaged = stamp, now, False
                if file not in self._open:
                    file.is_due = True
                    self._release(file)
            elif file.is_damaged and now > file.changed_at + LINGER_SECONDS:
                file.is_damaged = False
                _warn(path, "It is cut off or damaged, and the rest is unread until it changes")

    async def _guarded(self, read: Callable[[_File], Awaitable[None]], file: _File) -> None:
        """One bad file does not hold up the others."""
        try:
            await read(file)
        except (*UNREADABLE_FILE, SetupError) as error:
            self._close(file)
            if isinstance(error, SetupError):
                log.warning(
                    "%s", error, extra={"action": "file_unreadable", "file": str(file.path)}
                )
            elif cause := getattr(error, "strerror", None):
                if not (file.is_damaged or isinstance(error, FileNotFoundError)):
                    _warn(file.path, f"{cause}. Still following it")
                file.is_due = file.is_damaged = True  # new rights or a new name change no stamp
                file.changed_at = anyio.current_time()
            else:
                file.is_damaged = True

    async def _read_open(self, file: _File) -> None:
        tail = self._open[file]
        is_finished = (
            not file.is_present and anyio.current_time() > file.changed_at + LINGER_SECONDS
        )
        while (is_intact := tail.is_intact()) and await self._read(tail, is_finished):
            file.changed_at = anyio.current_time()
        if is_finished or not is_intact:
            self._close(file)
            self._release(file)
            file.is_due = True

    async def _read_changed(self, file: _File) -> None:
        file.is_due = False
        if file.path.suffix.lower() == ".parquet":
            table = ParquetTail(file.path, self._path_hash)
            try:
                table.resume(await self._checkpoint(table.key()))
                while await self._read(table, True):
                    pass
            finally:
                table.close()
            return
        tail = self._open[file] = Tail(file.path, self._path_hash)
        await self._resume(file, tail)
        while await self._read(tail, tail.is_gzipped):
            pass
        file.is_damaged = False
        if has_lines := tail.checkpoint().bytes > 0:
            file.key = tail.key()
            self._readers[file.key] = file
        if tail.is_gzipped or not has_lines:
            self._close(file)
        if len(self._open) > _MOST_OPEN:
            oldest = min(self._open, key=lambda it: (it.changed_at, it.stamp))
            await self._guarded(self._read_open, oldest)
            self._close(oldest)

    async def _resume(self, file: _File, tail: Tail) -> None:
        """Files with the same first line each have a checkpoint. The furthest that fits wins."""
        saved: list[tuple[int, Checkpoint]] = []
        for tail.number in count():
            if not (checkpoint := await self._checkpoint(tail.key())):
                break
            if self._is_anothers(checkpoint, file):
                tail.look_alikes += 1
            else:
                saved.append((tail.number, checkpoint))
        for number, checkpoint in sorted(saved, key=lambda it: -it[1].bytes):
            if await anyio.to_thread.run_sync(tail.resume, checkpoint):
                tail.number = number
                return

    def _is_anothers(self, checkpoint: Checkpoint, file: _File) -> bool:
        """A few equal lines, such as one canned error, do not make a file a copy of another."""
        other = self._readers.get(checkpoint.file, file)
        is_rotated_copy = str(file.path).startswith(str(other.path))
        return checkpoint.lines < FEW_ROWS and other.is_present and not is_rotated_copy

    async def _checkpoint(self, key: str) -> Checkpoint | None:
        return await until_store_answers(partial(self._service.store.read, find_checkpoint, key))

    def _release(self, file: _File) -> None:
        if self._readers.get(file.key) is file:
            del self._readers[file.key]

    def _close(self, file: _File) -> None:
        if tail := self._open.pop(file, None):
            tail.close()


def _warn(path: Path, text: str, action: str = "file_unreadable") -> None:
    log.warning("%s: %s.", path, text, extra={"action": action, "file": str(path)})
