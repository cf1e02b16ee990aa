"""The half-price batch APIs: each vendor's routes, over one set of jobs."""

from venire.mock.batch.files import MistralBatchRoutes, OpenAIBatchRoutes
from venire.mock.batch.inline import AnthropicBatchRoutes, GeminiBatchRoutes
from venire.mock.batch.jobs import BatchRoutes, MockBatches

ROUTES: dict[str, type[BatchRoutes]] = {
    "anthropic": AnthropicBatchRoutes,
    "openai": OpenAIBatchRoutes,
    "openai-compatible": OpenAIBatchRoutes,
    "gemini": GeminiBatchRoutes,
    "mistral": MistralBatchRoutes,
}

__all__ = ["ROUTES", "MockBatches"]
