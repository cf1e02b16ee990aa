"""What the mock is asked, and what it has been told to answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

import msgspec

from venire.core import SetupError
from venire.mock.exchange import ConnectionFault, Json
from venire.transports.types import Stop, Usage

ErrorName = Literal[
    "no_credit", "bad_key", "unknown_model", "too_long", "schema_rejected", "content_filter"
]
FailureName = ErrorName | ConnectionFault | Literal["redirect", "expired"]
FAILURE_NAMES = (*get_args(ErrorName), *get_args(ConnectionFault), "redirect", "expired")


class Request(msgspec.Struct):
    """One call to a model. `status`, `usage` and `usd` are filled in when it is answered."""

    vendor: str
    model: str
    instructions: str  # the system prompt
    text: str  # all the other messages
    body: Json
    headers: Mapping[str, str]  # names in lower case
    max_output_tokens: int | None = None
    schema: Json | None = None
    tool: str | None = None  # the function to call, when the schema is a tool's
    time: float = 0.0
    batch: bool = False
    status: int | None = None
    usage: Usage | None = None
    usd: Decimal = Decimal(0)
    flex: bool = False  # asks for the flex tier; once answered, whether it was served at it


@dataclass(frozen=True, slots=True)
class Answer:
    """A reply from the model. By default a pass, the top score, the first category or a tie."""

    verdict: bool | int | float | str = True  # pass or fail, a score, a category, "A", "B", "tie"
    reason: str = "Scripted by the mock provider."
    text: str | None = None  # sent as it is, in place of the verdict
    stop: Stop = "done"
    reasoning_tokens: int = 0  # billed as output, and taken from the output limit first
    overbill: float | None = None  # bill this many times the output limit
    usage: Usage | None = None  # report and bill this instead
    report_usage: bool = True  # False leaves usage out of the reply; the call is still billed
    model: str | None = None  # the name in the reply
    probability: float | None = None  # of the verdict, for a chat call that asks for `logprobs`
    flex: bool = True  # False serves a call that asks for the flex tier at the standard one


@dataclass(frozen=True, slots=True)
class Failure:
    """An HTTP status, or a fault by name.

    Free: any status, no_credit, bad_key, unknown_model, too_long, schema_rejected,
    content_filter, redirect, connect_error, and expired (an item of a batch).
    Billed: hang, drip, cut, disconnect.
    A call that sends no schema is not met by schema_rejected.
    """

    kind: int | FailureName
    retry_after: float | None = None
    message: str | None = None
    drip_seconds: float = 0.1  # between bytes
    location: str = "/redirected"

    def __post_init__(self) -> None:
        if self.kind not in FAILURE_NAMES and self.kind not in range(400, 600):
            raise SetupError(
                f"{self.kind!r} is not a failure that the mock knows: "
                f"give an HTTP status from 400 to 599, or one of {', '.join(FAILURE_NAMES)}."
            )


Scripted = Answer | Failure | bool | int | float | str | Mapping[str, Any]
Responder = Scripted | Callable[[Request], Scripted | None]
DEFAULT = Answer()


@dataclass(slots=True)
class Rule:
    responder: Responder
    model: str | None
    containing: str | None
    times: int | None

    def answer(self, request: Request) -> Scripted | None:
        if self.times == 0 or not self._matches(request):
            return None
        answer = self.responder(request) if callable(self.responder) else self.responder
        if isinstance(answer, Failure) and answer.kind == "schema_rejected" and not request.schema:
            return None
        if answer is not None and self.times is not None:
            self.times -= 1
        return answer

    def _matches(self, request: Request) -> bool:
        if self.model is not None and not fnmatchcase(request.model, self.model):
            return False
        wanted = self.containing
        return wanted is None or wanted in request.text or wanted in request.instructions


class Script:
    """Rules with a count are played first, in order; of the others, the latest that matches."""

    def __init__(self) -> None:
        self.rules: list[Rule] = []  # in the order in which they are tried

    def add(self, rule: Rule) -> None:
        self.rules.insert(sum(it.times is not None for it in self.rules), rule)

    def answer(self, request: Request) -> Answer | Failure:
        for rule in self.rules:
            if (scripted := rule.answer(request)) is not None:
                return _as_answer(scripted)
        return DEFAULT


def _as_answer(scripted: Scripted) -> Answer | Failure:
    if isinstance(scripted, Answer | Failure):
        return scripted
    if isinstance(scripted, Mapping):
        return Answer(text=msgspec.json.encode(dict(scripted)).decode())
    if isinstance(scripted, str) and scripted not in ("A", "B", "tie"):
        return Answer(text=scripted)
    return Answer(scripted)
