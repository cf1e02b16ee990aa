"""Each vendor's live API in its own file, and the routing of a request to its vendor."""

from venire.mock.exchange import HttpRequest
from venire.mock.providers.anthropic import MockAnthropic
from venire.mock.providers.base import MockVendor
from venire.mock.providers.bedrock import MockBedrock, MockBedrockClaude
from venire.mock.providers.gemini import MockGemini
from venire.mock.providers.mistral import MockMistral
from venire.mock.providers.openai import MockAzure, MockCompatible, MockOpenAI
from venire.mock.providers.sidecar import MockSidecar
from venire.mock.providers.vertex import MockVertex, MockVertexClaude

_HOSTED = (MockAnthropic(), MockOpenAI(), MockAzure(), MockGemini(), MockMistral())
_CLOUDS = (MockBedrockClaude(), MockVertexClaude(), MockBedrock(), MockVertex())
VENDORS = {vendor.name: vendor for vendor in (*_HOSTED, *_CLOUDS, MockCompatible(), MockSidecar())}
HOSTS = {
    "https://api.anthropic.com": "anthropic",
    "https://api.openai.com": "openai",
    "https://api.mistral.ai": "mistral",
    "https://generativelanguage.googleapis.com": "gemini",
}


def find_vendor(incoming: HttpRequest) -> MockVendor:
    """By the vendor's host, else a first path segment that names the vendor, else the route."""
    path = incoming.path
    if incoming.origin in HOSTS:
        return VENDORS[HOSTS[incoming.origin]]
    if "/model/" in path or "/publishers/" in path:
        return next((each for each in _CLOUDS if each.route.search(path)), VENDORS["vertex"])
    if path.endswith("/anthropic/v1/messages"):  # also where Azure and AWS serve it
        return VENDORS["anthropic"]
    if incoming.origin.endswith(".azure.com") or "api-key" in incoming.headers:
        return VENDORS["azure"]
    if named := VENDORS.get(path[1:].partition("/")[0]):
        return named
    if "/v1/messages" in path:
        return VENDORS["anthropic"]
    if "/v1/batch/jobs" in path:
        return VENDORS["mistral"]
    if "/models/" in path or "x-goog-api-key" in incoming.headers:
        return VENDORS["gemini"]
    if "/v1/" not in path and not path.endswith("/chat/completions"):
        return VENDORS["sidecar"]
    return VENDORS["openai-compatible"]
