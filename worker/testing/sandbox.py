"""Replaces the store, keys, clock and providers of every `Venire` in this process in a test."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Self

import httpx
from anyio.lowlevel import checkpoint

from venire.api.runtime import overrides, stop_runtimes
from venire.core import Clock, SetupError
from venire.mock import MockProvider
from venire.outcome import Outcome
from venire.pipeline import Options
from venire.plan import Plan
from venire.store import Store
from venire.store.judging.outcomes import all_outcomes


class Sandbox:
    """A temporary store, made-up keys and endpoints, and no network."""

    store: Path
    _offline = True

    def __enter__(self) -> Self:
        if overrides:
            raise SetupError("A stand-in is in place already. Use venire_mock or venire_replay.")
        self._exit = ExitStack()
        self._folder = self._exit.enter_context(TemporaryDirectory(prefix="venire-"))
        overrides.append(self._override)
        self._exit.callback(overrides.clear)
        if self._offline:  # for what does not go through the Python API, such as a subprocess
            self._exit.callback(_restore, os.environ.get("VENIRE_OFFLINE"))
            os.environ["VENIRE_OFFLINE"] = "1"
        self.forget()
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit:
            stop_runtimes()

    def forget(self) -> None:
        """Go on with an empty store, so that a record judged before is judged again."""
        self.store = Path(mkdtemp(dir=self._folder), "venire.db")
        stop_runtimes()

    def outcomes(self) -> list[Outcome]:
        """All that the temporary store holds."""
        with Store(self.store) as store:
            return list(all_outcomes(store))

    def _override(self, plan: Plan, options: Options) -> tuple[Plan, Options]:
        environ = _made_up(plan) if self._offline else options.environ
        return replace(plan, store=self.store), replace(options, environ=environ)


def _made_up(plan: Plan) -> dict[str, str]:
    environ = {}
    for evaluator in plan.evaluators:
        for seat in evaluator.judge.seats:
            if seat.api_key_env:
                environ[seat.api_key_env] = "made-up-key"
            if seat.headers_env:
                environ[seat.headers_env] = "x-made-up=made-up-value"
            if seat.endpoint_env:
                host = min(seat.egress.hosts or ["stand-in.invalid"])
                environ[seat.endpoint_env] = f"http://{f'[{host}]' if ':' in host else host}"
    return environ


def _restore(offline: str | None) -> None:
    os.environ.pop("VENIRE_OFFLINE", None)
    if offline is not None:
        os.environ["VENIRE_OFFLINE"] = offline


class TurnableClock(Clock):
    """Starts at noon UTC today, so that no test meets midnight by chance. Waits take no time."""

    def __init__(self) -> None:
        noon = datetime.now(UTC).replace(hour=12, minute=0, second=0, microsecond=0)
        self._offset = noon.timestamp() - time.time()
        self._skipped = 0.0

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self.time(), UTC)

    def advance(self, **span: float) -> None:
        """Takes what `timedelta` takes, as in `advance(days=1)`."""
        seconds = timedelta(**span).total_seconds()
        if seconds < 0:
            raise ValueError("The clock only turns forward.")
        self._offset += seconds
        self._skipped += seconds

    def time(self) -> float:
        return time.time() + self._offset

    def monotonic(self) -> float:
        return time.monotonic() + self._skipped

    async def sleep(self, seconds: float) -> None:
        """The date stays: a skipped back-off must not end a lease or a day."""
        until = self.monotonic() + seconds
        await checkpoint()
        self._skipped += max(0.0, until - self.monotonic())


class StandIn(MockProvider, Sandbox):
    """Inside `with`, it answers every call of every Venire object. By default all passes."""

    clock: TurnableClock

    def __init__(self) -> None:
        super().__init__(clock=TurnableClock())

    def _override(self, plan: Plan, options: Options) -> tuple[Plan, Options]:
        plan, options = super()._override(plan, options)
        timeouts = [seat.timeout for e in plan.evaluators for seat in e.judge.seats]
        transport = _Scripted(self.transport(), min(timeouts, default=0))
        return plan, replace(options, clock=self.clock, transport=transport)


class _Scripted(httpx.AsyncBaseTransport):
    def __init__(self, mock: httpx.AsyncBaseTransport, timeout: float) -> None:
        self._mock = mock
        self._timeout = timeout

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions = {"timeout": {"read": self._timeout}}  # measured on the test's clock
        try:
            return await self._mock.handle_async_request(request)
        except (httpx.TransportError, AssertionError):
            raise
        except Exception as error:  # do not report it as the provider's error
            raise AssertionError(f"The mock's script raised {error!r}.") from error
