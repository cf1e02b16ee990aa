"""LLM judges for logged LLM traffic, under a hard daily cap."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from venire.api.client import Venire
    from venire.api.run import Run
    from venire.api.runtime import Stopped
    from venire.config import ConfigError
    from venire.core import SetupError, VenireError
    from venire.evidence.reports.comparison import Comparison
    from venire.evidence.reports.report import Report, Reports
    from venire.judges import Ballot, Record, ToolCall, Turn
    from venire.outcome import Outcome
    from venire.pipeline.scoring.estimate import CostEstimate
    from venire.pipeline.scoring.summary import Summary, Verdicts
    from venire.sources import BadInput

__all__ = [
    "BadInput",
    "Ballot",
    "Comparison",
    "ConfigError",
    "CostEstimate",
    "Outcome",
    "Record",
    "Report",
    "Reports",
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

# Searched on first use, lightest first, so that the command line and pytest start quickly.
_MODULES = (
    *("core", "judges", "outcome", "sources", "config", "pipeline.scoring.summary"),
    *("pipeline.scoring.estimate", "api.runtime", "api.run", "api.client"),
    *("evidence.reports.comparison", "evidence.reports.report"),
)

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = (import_module(f"venire.{module}") for module in _MODULES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__():
        return [*globals(), *__all__]
