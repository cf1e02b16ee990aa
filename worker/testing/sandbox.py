"""What every Venire object in this process runs with while a test's stand-in is in place."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Self
from unittest.mock import patch

from venire.api import session
from venire.core import SetupError
from venire.outcome import Outcome
from venire.pipeline import Options
from venire.plan import Plan
from venire.store import Store
from venire.store.judging.outcomes import all_outcomes

_USUAL = session.surroundings


class Sandbox:
    """A temporary store, made-up keys and endpoints, and no network."""

    store: Path
    _offline = True

    def __enter__(self) -> Self:
        if session.surroundings is not _USUAL:
            raise SetupError("A stand-in is in place already. Use venire_mock or venire_replay.")
        self._exit = ExitStack()
        self._folder = self._exit.enter_context(TemporaryDirectory(prefix="venire-"))
        self._exit.enter_context(patch.object(session, "surroundings", self._surroundings))
        if self._offline:  # for what does not go through the Python API, such as a subprocess
            self._exit.callback(_restore, os.environ.get("VENIRE_OFFLINE"))
            os.environ["VENIRE_OFFLINE"] = "1"
        self.forget()
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit:
            session.end_sessions()

    def forget(self) -> None:
        """Go on with an empty store, so that a record judged before is judged again."""
        self.store = Path(mkdtemp(dir=self._folder), "venire.db")
        session.end_sessions()

    def outcomes(self) -> list[Outcome]:
        """All that the temporary store holds."""
        with Store(self.store) as store:
            return list(all_outcomes(store))

    def _surroundings(self, plan: Plan, options: Options) -> tuple[Plan, Options]:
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
