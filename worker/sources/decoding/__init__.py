"""The one decoder: any logged value becomes messages of typed parts.

A schema only says where a call's input and output are. Whatever form they have is decoded here:
text, messages, a provider's body, a stream, or any of them quoted as JSON or as Python prints it.
"""

from venire.sources.decoding.kinds import role_of, stored_as_json
from venire.sources.decoding.parts import (
    Alternatives,
    Copies,
    Cut,
    Decoded,
    Error,
    Media,
    Message,
    Part,
    Reasoning,
    Text,
    ToolResult,
    ToolUse,
    Unknown,
)
from venire.sources.decoding.requests import decode_request
from venire.sources.decoding.responses import decode_response, response_id_in

__all__ = [
    "Alternatives",
    "Copies",
    "Cut",
    "Decoded",
    "Error",
    "Media",
    "Message",
    "Part",
    "Reasoning",
    "Text",
    "ToolResult",
    "ToolUse",
    "Unknown",
    "decode_request",
    "decode_response",
    "response_id_in",
    "role_of",
    "stored_as_json",
]
