"""Google's Vertex AI: Gemini and Claude, each in its maker's format under a project's path."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from venire.transports.providers.anthropic import NEW_VERSION, AnthropicProvider
from venire.transports.providers.base import Provider
from venire.transports.providers.batch import BatchApi
from venire.transports.providers.gemini import GeminiProvider
from venire.transports.providers.models import families
from venire.transports.types import Seat


class VertexProvider(GeminiProvider):
    model_ids = None

    def __init__(self, seat: Seat, dropped: frozenset[str] = frozenset()) -> None:
        super().__init__(seat, dropped | {"tier"})  # here a header asks for the tier
        self.vendor_url = _origin(seat)

    @classmethod
    def for_seat(cls, seat: Seat) -> Provider:
        is_claude = "anthropic" in families(seat.underlying_model)
        return VertexClaudeProvider(seat) if is_claude else cls(seat)

    @classmethod
    def batch_api(cls) -> type[BatchApi] | None:
        return None

    def path(self, given: str) -> str:
        return _path(self.seat, given, "google", "generateContent")

    def headers(self, key: str | None) -> dict[str, str]:
        tier = {"x-vertex-ai-llm-shared-request-type": "flex"} if self.seat.flex else {}
        return super().headers(key) | tier


class VertexClaudeProvider(AnthropicProvider):
    def __init__(self, seat: Seat, dropped: frozenset[str] = frozenset()) -> None:
        super().__init__(seat, dropped)
        self.vendor_url = _origin(seat)

    def path(self, given: str) -> str:
        return _path(self.seat, given, "anthropic", "rawPredict")

    def headers(self, key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def fields(self, system: str, schema: Mapping[str, Any] | None, text: str) -> dict[str, Any]:
        fields = super().fields(system, schema, text)
        del fields["model"]
        version = NEW_VERSION if self.version() == NEW_VERSION else "vertex-2023-10-16"
        return {"anthropic_version": version, **fields}


def _origin(seat: Seat) -> str:
    if seat.region in (None, "global"):
        return "https://aiplatform.googleapis.com"
    if seat.region in ("us", "eu"):
        return f"https://aiplatform.{seat.region}.rep.googleapis.com"
    return f"https://{seat.region}-aiplatform.googleapis.com"


def _path(seat: Seat, given: str, publisher: str, action: str) -> str:
    # A full URL names a model too. The seat's is the one that was priced.
    base = re.sub(r"/publishers/.*", "", given.rstrip("/"))
    if not re.search(r"/v\d\w*(/|$)", base):
        base += "/v1"
    if seat.project and "/projects/" not in base:
        base += f"/projects/{seat.project}/locations/{seat.region or 'global'}"
    model = quote(seat.model.rpartition("/")[2], safe="@")
    return f"{base}/publishers/{publisher}/models/{model}:{action}"
