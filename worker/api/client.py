"""The object that users hold."""

import asyncio
import logging
import math
import os
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any, Self

from venire.api.desk import Caller, Desk
from venire.api.reading import File, Row, SingleReader
from venire.api.run import Records, Run
from venire.budget import to_nanos
from venire.config import load_config, parse_config
from venire.config.load import DEFAULT_NAME
from venire.core import SetupError
from venire.outcome import Outcome
from venire.pipeline import Options
from venire.plan import Evaluator, Postgres

if TYPE_CHECKING:
    import httpx

log = logging.getLogger("venire")

CheckFunction = Callable[..., bool | tuple[bool, str | None]]


class Venire:
    """Evaluators, under the same store, caps and egress gate as the command line.

    Making one only validates: it reads no key and opens no store. Any thread or event loop may
    use it.

    config: the path of a file, or a dict of what one would hold.
    checks: your own functions of a `Record`, by evaluator id.
    store: a SQLite file in place of the configured store. The daily caps count within a store.
    mapping: where a field is in your dicts, as in `{"response": "data.answer"}`.
    concurrency: the most calls in flight at an endpoint, for each run and each evaluator's `judge`.
    retry_failed: ask again even where the same failure is likely.
    environ: where the variables that the configuration names are looked up.
    transport: carries the calls in place of the network.
    """

    def __init__(
        self,
        config: File | Mapping[str, Any] = DEFAULT_NAME,
        *,
        checks: Mapping[str, CheckFunction] | None = None,
        store: File | None = None,
        mapping: Mapping[str, str] | None = None,
        concurrency: int = 32,
        retry_failed: bool = False,
        environ: Mapping[str, str] = os.environ,
        transport: "httpx.AsyncBaseTransport | None" = None,
    ) -> None:
        if not isinstance(concurrency, int) or concurrency < 1:
            raise SetupError("`concurrency` must be a whole number, 1 or more.")
        file = None if store is None else Path(store).absolute()
        if isinstance(config, Mapping):
            here = Path.cwd()
            loaded = parse_config(config, base_dir=here, store=file, environ=environ, checks=checks)
        else:
            loaded = load_config(Path(config), store=file, environ=environ, checks=checks)
        if not loaded.plan.evaluators:
            raise SetupError("The configuration has no `evals.evaluators`. Add one.")
        for warning in loaded.warnings:
            log.warning("%s", warning, extra={"action": "config_warning"})
        self._plan = plan = loaded.plan
        if isinstance(plan.store, Postgres):
            self._plan = replace(plan, store=replace(plan.store, environ=environ))
        self._options = Options(
            concurrency=concurrency, retry_failed=retry_failed, transport=transport, environ=environ
        )
        self._mapping = dict(mapping or {})
        self._reader = SingleReader(self._mapping)
        self._desks: dict[Evaluator, Desk] = {}
        self._lock = Lock()
        weakref.finalize(self, _stop, self._desks)

    @property
    def evaluators(self) -> tuple[str, ...]:
        """Their ids, in the order of the configuration."""
        return tuple(evaluator.id for evaluator in self._plan.evaluators)

    def score(self, records: Records, *, max_usd: float | None = None) -> Run:
        """Sample and judge dicts, Records, or a log file. `max_usd` caps this run alone.

        Nothing happens until you loop over the run or ask for its summary.
        """
        if max_usd is not None and not 0 <= max_usd < math.inf:
            raise SetupError("`max_usd` must be a finite amount, 0 or more.")
        options = replace(self._options, run_cap=None if max_usd is None else to_nanos(max_usd))
        return Run(self._plan, options, records, self._mapping)

    async def judge(self, record: Row, evaluator: str | None = None) -> Outcome:
        """Judge this record, sampled or not. Name the evaluator if there are several."""
        caller: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._submit(record, evaluator, caller)
        return await caller

    def judge_sync(self, record: Row, evaluator: str | None = None) -> Outcome:
        """`judge` for code that does not await. It works inside a running loop too."""
        caller: Future[Outcome] = Future()
        self._submit(record, evaluator, caller)
        return caller.result()

    def close(self) -> None:
        """Let go of what `judge` keeps open between calls. That happens by itself in time."""
        for desk in _stop(self._desks):
            desk.ended.wait_sync()

    async def aclose(self) -> None:
        for desk in _stop(self._desks):
            await desk.ended.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _submit(self, row: Row, name: str | None, caller: Caller) -> None:
        evaluator, record = self._choose(name), self._reader.read(row)
        with self._lock:
            desk = self._desks.get(evaluator)
            if not (desk and desk.alive and desk.submit(record, caller)):
                desk = self._desks[evaluator] = Desk(self._plan, evaluator, self._options)
                desk.submit(record, caller)
                desk.start()

    def _choose(self, name: str | None) -> Evaluator:
        active = [evaluator for evaluator in self._plan.evaluators if evaluator.sample_rate]
        chosen = [evaluator for evaluator in active if name in (None, evaluator.id)]
        if len(chosen) == 1:
            return chosen[0]
        if not active or name in self.evaluators:
            raise SetupError(f"{name or 'Every evaluator'} has `sample_rate: 0`. Raise that.")
        fault = f"No evaluator has the id `{name}`" if name else "There are several evaluators"
        raise SetupError(f"{fault}. Name one of {', '.join(e.id for e in active)}.")


def _stop(desks: dict[Evaluator, Desk]) -> list[Desk]:
    open_desks = [desk for desk in list(desks.values()) if desk.alive]
    for desk in open_desks:
        desk.stop()
    return open_desks
