"""One file a vendor, and how a request finds its own."""

from venire.mock.exchange import Incoming
from venire.mock.providers.anthropic import Anthropic
from venire.mock.providers.base import Wire
from venire.mock.providers.gemini import Gemini
from venire.mock.providers.mistral import Mistral
from venire.mock.providers.openai import Azure, Compatible, OpenAI
from venire.mock.providers.sidecar import Sidecar

WIRES = {
    wire.name: wire
    for wire in (Anthropic(), OpenAI(), Azure(), Compatible(), Gemini(), Mistral(), Sidecar())
}
HOSTS = {
    "https://api.anthropic.com": "anthropic",
    "https://api.openai.com": "openai",
    "https://api.mistral.ai": "mistral",
    "https://generativelanguage.googleapis.com": "gemini",
}


def find_wire(incoming: Incoming) -> Wire:
    """By the vendor's host, else a first path segment that names the wire, else the route."""
    path = incoming.path
    if incoming.origin in HOSTS:
        return WIRES[HOSTS[incoming.origin]]
    if incoming.origin.endswith(".azure.com") or "api-key" in incoming.headers:
        return WIRES["azure"]
    if named := WIRES.get(path[1:].partition("/")[0]):
        return named
    if "/v1/messages" in path:
        return WIRES["anthropic"]
    if "/v1/batch/jobs" in path:
        return WIRES["mistral"]
    if "/models/" in path or "x-goog-api-key" in incoming.headers:
        return WIRES["gemini"]
    if "/v1/" not in path and not path.endswith("/chat/completions"):
        return WIRES["sidecar"]
    return WIRES["openai-compatible"]
