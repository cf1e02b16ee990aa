"""Keeps a running `venire view` in step with its configuration, its log and the store."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import anyio

from venire.config import Config
from venire.core import SetupError, VenireError
from venire.service.context import ServiceContext
from venire.service.dashboard.texts import LogIndex
from venire.sources import Item
from venire.sources.locations import is_stored
from venire.store import Database
from venire.store.db.counters import read_counter
from venire.store.judging.rollups import last_seq

Files = Sequence[str | Path]


class FollowedConfig:
    """Loads the file again when it changes. Also after a run, in case a file that it names did."""

    def __init__(self, path: Path, load: Callable[[], Config]) -> None:
        self.fault: str | None = None  # why the file is not in force
        self._path, self._load = path, load
        self._seen: object = None
        self._lock = anyio.Lock()

    async def refresh(self, service: ServiceContext) -> None:
        async with self._lock:
            seen = await service.store.read(
                lambda db: (_stamps(db, [self._path]), read_counter(db, "runs"))
            )
            if seen == self._seen and not self.fault:
                return
            self._seen = seen
            try:
                config = await anyio.to_thread.run_sync(self._load)
                if config.plan.store != service.config.plan.store:
                    raise SetupError("It names another store. Start `venire view` again for that.")
            except VenireError as error:
                self.fault = f"{self._path} has changed, but the old one stays in force. {error}"
                return
            self.fault, service.config = None, config
            for store in (service.store, service.reader):
                store.hide_text_after(config.plan.capture.ttl)


class FollowedLog:
    """Reads the log again once there are outcomes of rows that its index may lack."""

    def __init__(self, db: Database, files: Files, read: Callable[[], Iterable[Item]]) -> None:
        self.fault: str | None = None  # why it could not be read again
        self._files, self._read = files, read
        self._can_reread = all(map(is_stored, files))
        self._stamps, self._last_seq = _stamps(db, self._files), last_seq(db)
        self.index = LogIndex(db, read(), keep_all=not self._can_reread)

    def refresh(self, db: Database) -> LogIndex:
        if (last := last_seq(db)) == self._last_seq:
            return self.index
        stamps = _stamps(db, self._files) if self._can_reread else self._stamps
        if stamps != self._stamps or not self.index.catch_up(db):
            try:
                self.index, self.fault = LogIndex(db, self._read()), None
            except VenireError as error:
                self.fault = f"The log could not be read again, so newer rows lack text. {error}"
                return self.index
        self._stamps, self._last_seq = stamps, last
        return self.index


def _stamps(db: Database, names: Files) -> list[object]:
    """Each file's time and size. A glob or a bucket has neither: the count of runs stands in."""
    stamps: list[object] = []
    for name in filter(is_stored, names):
        path = Path(name)
        try:
            files = sorted(path.rglob("*")) if path.is_dir() else [path]
            # The store may lie in a hidden folder of the log's.
            shown = (it for it in files if not any(p[0] == "." for p in it.relative_to(path).parts))
            stamps += [(it.st_mtime_ns, it.st_size) for it in map(Path.stat, shown)]
        except OSError:
            stamps.append(read_counter(db, "runs"))
    return stamps
