"""Joins the posts and patches in which LangSmith's SDK sends a run."""

from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from venire.sources.fragments import RunUpdate
from venire.sources.items import Parsed, Unreadable
from venire.sources.scratch import scratch_database
from venire.sources.sealing import seal, unseal

_ORPHAN = "a run's patch without its post; pass the file with the post as well"


class RunJoin:
    def __init__(self) -> None:
        self._updates = scratch_database("CREATE TABLE updates (key, is_patch, place, run)")

    def add(self, place: str, update: RunUpdate) -> None:
        row = update.key, update.is_patch, place, seal(msgspec.json.encode(update.run))
        self._updates.execute("INSERT INTO updates VALUES (?, ?, ?, ?)", row)

    def finish(self) -> Iterator[Parsed]:
        """Each whole run."""
        query = "SELECT key, place, run FROM updates ORDER BY key, is_patch, rowid"
        for _, group in groupby(self._updates.execute(query), itemgetter(0)):
            updates = list(group)
            run: dict[str, Any] = {}
            for *_, sealed in updates:
                given = msgspec.json.decode(unseal(sealed))
                run |= {key: value for key, value in given.items() if value or key not in run}
            del run["operation"]
            place = updates[0][1]
            is_whole = run.get("run_type") and "inputs" in run
            yield (place, run) if is_whole else Unreadable(place, _ORPHAN)

    def close(self) -> None:
        self._updates.close()
