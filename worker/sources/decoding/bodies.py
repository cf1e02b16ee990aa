"""Values that a log says are a provider's body, so that they can never be bare text."""

from typing import Any

from venire.sources.decoding.parts import Cut, Decoded, Unknown
from venire.sources.decoding.requests import decode_request
from venire.sources.decoding.responses import decode_response
from venire.sources.literals import structure_in

UNKNOWN_INPUT = Unknown(
    "The call's input is in an unknown form. Name its text with --map prompt=PATH."
)
UNKNOWN_OUTPUT = Unknown(
    "The call's output is in an unknown form. Name its text with --map response=PATH."
)


def request_body(value: Any) -> Any:
    """The value if the decoder knows it as a request; else a mark that has it refused."""
    if isinstance(value, Cut):
        return value
    decoded = decode_request(value := structure_in(value))
    return value if decoded.is_chat else UNKNOWN_INPUT


def response_body(value: Any) -> Any:
    """The value if the decoder knows it as a response; else a mark that has it refused."""
    if isinstance(value, Cut):
        return value
    decoded = decode_response(value := structure_in(value), Decoded(is_chat=True))
    return value if decoded.is_chat else UNKNOWN_OUTPUT
