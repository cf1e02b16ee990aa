"""One `compare`, whose trials run on a `Venire`'s runtime."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, cast

from venire.api.reading import read_items
from venire.api.run import Run, RunTask, sync_records
from venire.api.runtime import Stopped, Task
from venire.core import SetupError
from venire.evidence.reports.comparison import Comparison
from venire.pipeline import Options
from venire.pipeline.scoring.comparing import Rows, compare_sides
from venire.pipeline.scoring.recording import RunOptions
from venire.pipeline.scoring.summary import Summary
from venire.plan import Plan
from venire.sources import Item
from venire.sources.hints import python_hints

log = logging.getLogger("venire")

_ITEMS_AT_ONCE = 256


class Comparer:
    """`run` blocks. Any thread may `stop` it."""

    def __init__(
        self,
        plan: Plan,
        options: Options,
        mapping: Mapping[str, str],
        max_drop: float | None,
        start: Callable[[Task], object],
    ) -> None:
        if max_drop is not None and not 0 <= max_drop <= 1:
            raise SetupError("`max_drop` is a share from 0 to 1, such as 0.02.")
        self._plan, self._options, self._mapping = plan, options, mapping
        self._max_drop, self._start = max_drop, start
        self._task: RunTask | None = None
        self._is_stopped = False

    def run(self, a: Any, b: Any) -> Comparison:
        try:
            with python_hints():
                sides = {"a": self._side(a), "b": self._side(b)}
                settings = self._mapping, self._max_drop, self._score, _warn
                found = compare_sides(self._plan, self._options, sides, *settings).comparison
        finally:
            self.stop()
        if found is None:
            raise Stopped("The comparison was interrupted. The verdicts so far are kept.")
        return found

    def stop(self) -> None:
        """Send nothing more."""
        self._is_stopped = True
        if self._task:
            self._task.stopping.set()

    def _side(self, given: Any) -> str | Rows:
        if isinstance(given, Run):
            return given.summary_sync().run.id
        if isinstance(given, str | os.PathLike):
            return os.fspath(given)
        items = read_items(sync_records(given), self._mapping, self._plan.units)
        return Rows("Python", cast("list[Item]", items))

    def _score(
        self, plan: Plan, options: Options, items: Iterable[Item], run: RunOptions
    ) -> Summary:
        task = self._task = RunTask(options.run_cap, False, run)
        task.only = {it.id for it in plan.evaluators}
        task.retry_failed = options.retry_failed
        task.outbox.close()
        if self._is_stopped:
            task.stopping.set()
        self._start(task)
        rest = iter(items)
        while (some := list(islice(rest, _ITEMS_AT_ONCE))) and task.inbox.put_sync(some):
            pass
        task.inbox.close()
        task.ended.wait_sync()
        if task.error:
            raise task.error
        assert task.summary
        return task.summary


def _warn(text: str) -> None:
    log.warning("%s", text, extra={"action": "not_paired"})
