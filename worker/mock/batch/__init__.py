"""The half-price batch APIs: one file a vendor, over one set of jobs."""

from venire.mock.batch.anthropic import AnthropicBatches
from venire.mock.batch.gemini import GeminiBatches
from venire.mock.batch.jobs import Batches
from venire.mock.batch.mistral import MistralBatches
from venire.mock.batch.openai import OpenAIBatches
from venire.mock.batch.routes import Routes

ROUTES: dict[str, type[Routes]] = {
    "anthropic": AnthropicBatches,
    "openai": OpenAIBatches,
    "openai-compatible": OpenAIBatches,
    "gemini": GeminiBatches,
    "mistral": MistralBatches,
}

__all__ = ["ROUTES", "Batches"]
