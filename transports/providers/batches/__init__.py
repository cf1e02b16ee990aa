"""The vendors' half-price batch APIs, one file for each way of working."""

from venire.transports.providers.batches.anthropic import AnthropicBatches
from venire.transports.providers.batches.base import BatchApi, Crowded, Remote, Result
from venire.transports.providers.batches.files import MistralBatches, OpenAIBatches
from venire.transports.providers.batches.gemini import GeminiBatches
from venire.transports.types import Provider

__all__ = ["BATCH_APIS", "BatchApi", "Crowded", "Remote", "Result"]

BATCH_APIS: dict[Provider, type[BatchApi]] = {
    "anthropic": AnthropicBatches,
    "openai": OpenAIBatches,
    "gemini": GeminiBatches,
    "mistral": MistralBatches,
}
