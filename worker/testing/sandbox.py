"""Replaces the store, keys and endpoints of every `Venire` in this process during a test."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Self

from venire.api.runtime import overrides, stop_runtimes
from venire.core import SetupError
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
            if seat.endpoint_env:
                host = min(seat.egress.hosts or ["stand-in.invalid"])
                environ[seat.endpoint_env] = f"http://{f'[{host}]' if ':' in host else host}"
    return environ


def _restore(offline: str | None) -> None:
    os.environ.pop("VENIRE_OFFLINE", None)
    if offline is not None:
        os.environ["VENIRE_OFFLINE"] = offline
