"""Follows a log file, or a folder of them, through rotations and restarts."""

import logging
import os
import re
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import anyio

from venire.core import SetupError, require_files_extra
from venire.service.context import ServiceContext
from venire.service.http.problems import HttpProblem
from venire.service.ingest.follow_folder import FolderFollower
from venire.service.ingest.intake import Intake
from venire.service.ingest.tail import LINGER_SECONDS, UNREADABLE_FILE, ParquetTail, Tail, digest
from venire.service.workers.queue_source import until_store_answers
from venire.sources.locations import names_below, refuse_a_table
from venire.store import StoreUnavailable
from venire.store.daemon.checkpoints import (
    Checkpoint,
    find_checkpoint,
    forget_old_checkpoints,
    last_checkpoint,
)

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1


class Follower:
    def __init__(self, service: ServiceContext, intake: Intake, path: Path) -> None:
        if str(path).startswith(("s3:", "gs:")):
            raise SetupError("--follow takes no bucket. Sync it to a folder, or `score` it daily.")
        is_special = str(path) == "-" or (path.exists() and not path.is_file())
        if not path.is_dir() and (is_special or path.suffix in (".gz", ".parquet", ".xlsx")):
            raise SetupError(f"--follow {path}: name a plain file of JSON Lines, or a folder.")
        if "*" in str(path) and not path.exists():
            raise SetupError(f"--follow {path}: name the folder, and no pattern.")
        if path.is_dir():
            refuse_a_table(path, names := names_below(path))
            if any(name.endswith(".parquet") for name in names):
                require_files_extra(f"--follow {path}")
        self._service = service
        self._intake = intake
        self._path = path.absolute()
        self._path_hash = digest(os.fsencode(self._path))
        self._folder = FolderFollower(service, self._path, self._read)
        self._live: Tail | None = None
        self._rotated: dict[Tail, float] = {}  # with when each last gave a line, the oldest first
        self._must_catch_up = True
        self._last_error: str | None = None

    async def run(self) -> None:
        try:
            if not self._path.is_dir():
                await self._warn_of_a_lost_file()
            while True:
                try:
                    await (self._folder.poll() if self._path.is_dir() else self._poll())
                    self._last_error = None
                except UNREADABLE_FILE as error:
                    self._warn_once(getattr(error, "strerror", None) or "It is damaged")
                await anyio.sleep(POLL_SECONDS)
        finally:
            self._folder.close()
            for tail in filter(None, (self._live, *self._rotated)):
                tail.close()

    async def _warn_of_a_lost_file(self) -> None:
        last = await until_store_answers(
            partial(self._service.store.read, last_checkpoint, self._path_hash)
        )
        if last and not await anyio.to_thread.run_sync(self._can_find, last):
            log.warning(
                "%s: The file that was read up to line %d is no longer in this folder. If it has "
                "more lines, `venire score` them, and have rotated files kept beside the live one.",
                *(self._path, last.lines),
                extra={"action": "file_lost", "file": str(self._path), "lines": last.lines},
            )

    def _can_find(self, checkpoint: Checkpoint) -> bool:
        with suppress(OSError):
            for path in (self._path, *self._siblings()):
                with suppress(*UNREADABLE_FILE), closing(Tail(path, self._path_hash)) as tail:
                    if tail.key() == checkpoint.file and (
                        tail.is_gzipped or tail.resume(checkpoint)
                    ):
                        return True
        return False

    async def _poll(self) -> None:
        self._notice_rotation()
        for tail in list(self._rotated):
            await self._read_rotated(tail)
        if self._must_catch_up:
            await self._catch_up()
            self._must_catch_up = False
        if self._live is None:
            self._live, _ = await self._open(self._path)
        while self._live.is_intact() and await self._read(self._live):
            pass

    def _notice_rotation(self) -> None:
        if (live := self._live) is None:
            return
        if not live.is_intact():
            live.close()  # truncated: what we missed may be in a copy
        elif self._path.exists() and os.path.samestat(self._path.stat(), live.stat()):
            return
        else:
            self._rotated[live] = anyio.current_time()
        self._live, self._must_catch_up = None, True
        fields = {"action": "file_rotated", "file": live.name}
        log.info("%s was rotated.", live.name, extra=fields)

    async def _read_rotated(self, tail: Tail) -> None:
        is_finished = tail.is_gzipped or anyio.current_time() > self._rotated[tail] + LINGER_SECONDS
        try:
            while await self._read(tail, last=is_finished):
                self._rotated[tail] = anyio.current_time()
        except UNREADABLE_FILE:
            self._warn_once(f"Its rotated copy {tail.name} is damaged, and is left unread")
            is_finished = True
        if is_finished:
            del self._rotated[tail]
            tail.close()

    async def _catch_up(self) -> None:
        """Read the rest of the file that was last being read, and any rotated since."""
        missed: list[Path] = []
        for path in self._siblings():
            missed.append(path)
            try:
                tail, is_known = await self._open(path)
            except UNREADABLE_FILE:
                continue
            tail.close()
            if is_known:
                break
        else:
            return
        for path in reversed(
            [each for each in missed if _name_pattern(each) == _name_pattern(missed[-1])]
        ):
            if not any(os.path.samestat(path.stat(), tail.stat()) for tail in self._rotated):
                try:
                    tail, _ = await self._open(path)
                except UNREADABLE_FILE:
                    continue
                self._rotated[tail] = anyio.current_time()
                await self._read_rotated(tail)
        await until_store_answers(
            partial(self._service.store.write, forget_old_checkpoints, self._path_hash)
        )

    def _siblings(self) -> list[Path]:
        """Such as app.log.1, app.log-20270104.gz and app-2027-01-04.log, the newest first."""
        found = [
            path
            for path in self._path.parent.iterdir()
            if path.name.startswith(self._path.stem) and path != self._path and path.is_file()
        ]
        return sorted(found, key=lambda path: path.stat().st_mtime_ns, reverse=True)

    async def _open(self, path: Path) -> tuple[Tail, bool]:
        tail = Tail(path, self._path_hash)
        try:
            saved = await until_store_answers(
                partial(self._service.store.read, find_checkpoint, tail.key())
            )
            return tail, bool(saved and await anyio.to_thread.run_sync(tail.resume, saved))
        except BaseException:
            tail.close()
            raise

    async def _read(self, tail: Tail | ParquetTail, last: bool = False) -> bool:
        if (chunk := await anyio.to_thread.run_sync(partial(tail.read, last=last))) is None:
            return False
        pieces = self._intake.pieces()
        items = await self._intake.parser.items(
            lambda: chunk[0], chunk[1], origin=tail.origin, pieces=pieces
        )
        while True:
            try:
                await self._intake.admit("follow", items, tail.checkpoint(), pieces=pieces.found)
                break
            except (HttpProblem, StoreUnavailable):
                await anyio.sleep(5 * POLL_SECONDS)  # the file keeps the rest meanwhile
        return True

    def _warn_once(self, error_text: str) -> None:
        if error_text != self._last_error:
            fields = {"action": "file_unreadable", "file": str(self._path)}
            log.warning("%s: %s. Still following it.", self._path, error_text, extra=fields)
        self._last_error = error_text


def _name_pattern(path: Path) -> str:
    return re.sub(r"\d+", "0", path.name.removesuffix(".gz"))
