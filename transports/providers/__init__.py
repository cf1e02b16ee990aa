"""Each provider's request and reply formats. A wire does no I/O."""

from venire.transports.providers.anthropic import AnthropicWire
from venire.transports.providers.base import Wire
from venire.transports.providers.gemini import GeminiWire
from venire.transports.providers.openai import AzureWire, ChatWire, MistralWire, OpenAIWire
from venire.transports.providers.sidecar import SidecarWire
from venire.transports.types import Provider, Seat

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
