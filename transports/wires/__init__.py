"""Each provider's request and reply formats. A wire does no I/O."""

from venire.transports.types import Provider, Seat
from venire.transports.wires.anthropic import AnthropicWire
from venire.transports.wires.base import Wire
from venire.transports.wires.gemini import GeminiWire
from venire.transports.wires.openai import AzureWire, ChatWire, MistralWire, OpenAIWire
from venire.transports.wires.sidecar import SidecarWire

__all__ = ["Wire", "wire_for"]

_WIRES: dict[Provider, type[Wire]] = {
    "anthropic": AnthropicWire,
    "openai": OpenAIWire,
    "gemini": GeminiWire,
    "mistral": MistralWire,
    "azure": AzureWire,
    "openai-compatible": ChatWire,
    "sidecar": SidecarWire,
}


def wire_for(seat: Seat) -> Wire:
    return _WIRES[seat.provider](seat)
