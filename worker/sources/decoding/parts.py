"""What the decoder makes of a logged value."""

from typing import Any, Literal

from msgspec import Struct

from venire.judges import Tool

Role = Literal["system", "user", "assistant", "tool"]


class Text(Struct):
    text: str


class Reasoning(Struct):
    text: str  # empty if it is encrypted


class ToolUse(Struct):
    """A call to a tool."""

    name: str
    arguments: Any
    call_id: str | None = None


class ToolResult(Struct):
    text: str
    name: str | None = None
    call_id: str | None = None


class Media(Struct):
    kind: str  # a MIME type, or image, audio, video or file


class Alternatives(Struct):
    """The other choices of a call that asked for several, as logged. The first one is judged."""

    others: list[Any]


class Error(Struct):
    """The call failed."""


class Cut(Struct):
    """Text that the producer cut, blanked or redacted. A schema may give one as a value."""

    why: str  # the cause and the cure


class Unknown(Struct):
    """A structure that is surely not plain text, in a form that the decoder does not know."""

    why: str


Part = Text | Reasoning | ToolUse | ToolResult | Media | Alternatives | Error | Cut | Unknown


class Message(Struct):
    role: Role
    parts: list[Part]


class Copies(tuple[Any, ...]):
    """The places where a log holds one value, best first. The first whole copy is read."""

    __slots__ = ()


class Decoded(Struct):
    messages: list[Message] = []  # empty if nothing was logged
    is_chat: bool = False  # it came as messages or a provider's body, not as bare text or data
    body: dict[str, Any] = {}  # the provider's body, for its model and time
    response_id: str | None = None
    tools: list[Tool] = []
    has_media: bool = False

    @property
    def has_system(self) -> bool:
        return bool(self.messages) and self.messages[0].role == "system"

    @property
    def failed(self) -> bool:
        return bool(self.messages) and Error in map(type, self.messages[-1].parts)

    @property
    def defect(self) -> Cut | Unknown | None:
        """Why no judge may be shown this."""
        for message in self.messages:
            for part in message.parts:
                if type(part) is Cut or type(part) is Unknown:
                    return part
        return None
