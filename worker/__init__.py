"""LLM judges for logged LLM traffic, under a hard daily cap."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from venire.api.client import Venire
    from venire.api.run import Run
    from venire.api.runtime import Stopped
    from venire.config import ConfigError
    from venire.core import SetupError, VenireError
    from venire.judges import Ballot, Record, ToolCall, Turn
    from venire.outcome import Outcome
    from venire.pipeline.scoring.estimate import CostEstimate
    from venire.pipeline.scoring.summary import Summary, Verdicts
    from venire.sources import BadInput

__all__ = [
    "BadInput",
    "Ballot",
    "ConfigError",
    "CostEstimate",
    "Outcome",
    "Record",
    "Run",
    "SetupError",
    "Stopped",
    "Summary",
    "ToolCall",
    "Turn",
    "Venire",
    "VenireError",
    "Verdicts",
]

# Imported on first use, so that the command line and the pytest plugin start quickly.
_HOMES = {
    "BadInput": "sources",
    "Ballot": "judges",
    "ConfigError": "config",
    "CostEstimate": "pipeline.scoring.estimate",
    "Outcome": "outcome",
    "Record": "judges",
    "Run": "api.run",
    "SetupError": "core",
    "Stopped": "api.runtime",
    "Summary": "pipeline.scoring.summary",
    "ToolCall": "judges",
    "Turn": "judges",
    "Venire": "api.client",
    "VenireError": "core",
    "Verdicts": "pipeline.scoring.summary",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__():
        return [*globals(), *__all__]
