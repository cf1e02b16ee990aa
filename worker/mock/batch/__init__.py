"""The half-price batch APIs: each vendor's routes in its own file, over one set of jobs."""

from venire.mock.batch.anthropic import AnthropicBatchRoutes
from venire.mock.batch.gemini import GeminiBatchRoutes
from venire.mock.batch.jobs import BatchRoutes, MockBatches
from venire.mock.batch.mistral import MistralBatchRoutes
from venire.mock.batch.openai import OpenAIBatchRoutes

ROUTES: dict[str, type[BatchRoutes]] = {
    "anthropic": AnthropicBatchRoutes,
    "openai": OpenAIBatchRoutes,
    "openai-compatible": OpenAIBatchRoutes,
    "gemini": GeminiBatchRoutes,
    "mistral": MistralBatchRoutes,
}

__all__ = ["ROUTES", "MockBatches"]
