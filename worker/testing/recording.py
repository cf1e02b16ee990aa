"""Real judges' replies, recorded once and played back.

A reply is filed under the hash of its question, not of the HTTP request. So a recording holds no
key, header, endpoint or prompt, and plays back whatever the keys and endpoints are.
"""

import os
import re
from collections import Counter
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Literal, Self, cast, get_args
from unittest.mock import patch

import httpx
import msgspec

from venire.api.runtime import stop_runtimes
from venire.budget import Nanos
from venire.core import SetupError
from venire.pipeline import Options
from venire.plan import Plan
from venire.redaction import PLACEHOLDER
from venire.store import Store
from venire.store.judging.ledger import spend_by_day
from venire.testing.sandbox import Sandbox, TurnableClock
from venire.transports import Call, CallError, CallErrorKind, Reply
from venire.transports.client import ProviderClient
from venire.transports.variables import read_variable

_PermanentError = Literal["TOO_LONG", "REFUSED", "REJECTED"]

_QUOTING = re.compile(r'("(?:reason|claim)"\s*:\s*)"((?:[^"\\]|\\.)*)', re.DOTALL)

# Each test has a new store. Without this, each could spend the whole cap.
_spent_on_recording: Counter[str] = Counter()


class NotRecorded(AssertionError):
    """A judge was asked something that the recording has no reply to."""


class _Entry(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A reply, or a refusal of the request that would only be repeated."""

    reply: Reply | None = None
    fault: _PermanentError = "REJECTED"
    message: str = ""

    def play(self) -> Reply:
        if self.reply is None:
            raise CallError(CallErrorKind[self.fault], self.message)
        return self.reply


class Replay(Sandbox):
    """Inside `with`, judges answer from the file. With `record`, real ones fill its gaps."""

    def __init__(self, path: str | os.PathLike[str], *, record: bool = False) -> None:
        self.path = Path(path)
        self.missed: list[NotRecorded] = []
        self._offline = not record
        self._replies = _load(self.path)
        self._bought: set[Path] = set()  # the stores that paid for something
        self._keys: set[str] = set()
        self._keeps_reasons = True

    def __enter__(self) -> Self:
        super().__enter__()
        real_send = ProviderClient.send

        async def send(client: ProviderClient, call: Call, cap_share: float = 0) -> Reply:
            name = f"{call.seat.model} {_key_in_any_store(call).hex()}"
            if name not in self._replies:
                if self._offline:
                    raise self._miss(call)
                self._bought.add(self.store)
                try:
                    reply = await real_send(client, call, cap_share)
                    self._replies[name] = _Entry(reply if self._keeps_reasons else _unquoted(reply))
                except CallError as error:
                    if (kind := cast(_PermanentError, error.kind.name)) in get_args(
                        _PermanentError
                    ):
                        self._replies[name] = _Entry(None, kind, str(error))
                    raise
            return self._replies[name].play()

        self._exit.enter_context(patch.object(ProviderClient, "send", send))
        self._exit.callback(self._save)
        return self

    def __exit__(self, *raised: object) -> None:
        stop_runtimes()
        super().__exit__()
        if self.missed and not any(raised):  # the code under test caught it
            raise self.missed[0]

    def _override(self, plan: Plan, options: Options) -> tuple[Plan, Options]:
        plan, options = super()._override(plan, options)
        if self._offline:
            unused = httpx.AsyncBaseTransport()
            return plan, replace(options, clock=TurnableClock(), transport=unused)
        names = [seat.api_key_env for e in plan.evaluators for seat in e.judge.seats]
        self._keys.update(read_variable(options.environ, name) for name in names if name)
        self._keeps_reasons &= plan.capture.reasons
        spent = _spent_on_recording
        evaluators = tuple(replace(e, cap=_less(e.cap, spent[e.account])) for e in plan.evaluators)
        total_cap = _less(plan.total_cap, spent.total())
        return replace(plan, evaluators=evaluators, total_cap=total_cap), options

    def _miss(self, call: Call) -> NotRecorded:
        cause = (
            "The record, the question or the judge's settings have changed"
            if self._replies
            else "Nothing has been recorded yet"
        )
        self.missed.append(
            NotRecorded(
                f"{self.path} has no reply from {call.seat.model} to this call. {cause}: "
                f"run pytest with --venire-record and your keys set.\n{call.text[:600]}"
            )
        )
        return self.missed[-1]

    def _save(self) -> None:
        for file in self._bought:
            with Store(file) as store, store.reading() as db:
                for day in spend_by_day(db, "0", "9"):
                    _spent_on_recording[day.evaluator] += day.used
        if self._bought and self._replies:
            text = msgspec.json.format(msgspec.json.encode(self._replies, order="sorted")).decode()
            for key in self._keys:
                if len(key) >= 8:  # a reason can quote the judged text, and that can hold anything
                    text = text.replace(key, "[hidden]")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch(0o600)
            self.path.chmod(0o600)
            self.path.write_text(text + "\n", encoding="utf-8")


def _unquoted(reply: Reply) -> Reply:
    """Without the parts that can quote the judged text. Different claims stay different."""
    numbers: dict[str, int] = {}

    def numbered(found: re.Match[str]) -> str:
        return f'{found[1]}"[not kept, {numbers.setdefault(found[2].strip(), len(numbers) + 1)}]'

    return msgspec.structs.replace(reply, text=_QUOTING.sub(numbered, reply.text))


def _key_in_any_store(call: Call) -> bytes:
    """Placeholders differ from store to store, and with them the number that heads each section."""
    places: dict[str, int] = {}
    text = PLACEHOLDER.sub(lambda it: f"[{places.setdefault(it[0], len(places))}]", call.text)
    if not places:
        return call.key()
    return msgspec.structs.replace(call, text=re.sub(r" #\d+\]\]", "]]", text)).key()


def file_name(test: str) -> str:
    """Distinct for each test, on a file system that ignores case too."""
    safe = re.sub(r"[^a-z0-9_]+", "-", test.lower())[:80].strip("-")
    return (
        f"{safe}.json" if safe == test else f"{safe}-{sha256(test.encode()).hexdigest()[:8]}.json"
    )


def _less(cap: Nanos | None, spent: Nanos) -> Nanos | None:
    return None if cap is None else max(0, cap - spent)


def _load(path: Path) -> dict[str, _Entry]:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, _Entry])
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise SetupError(
            f"{path} is not a recording ({error}). Restore it, or delete it and record again."
        ) from None
