"""For your own test suite: stand-ins for every provider, assertions, and recorded replies.

The pytest fixtures are `venire_mock` and `venire_replay`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from venire.mock import Answer, Failure, Request
    from venire.testing.assertions import NoVerdict, assert_fails, assert_pass_rate, assert_passes
    from venire.testing.recording import NotRecorded, Replay
    from venire.testing.sandbox import StandIn
    from venire.transports import Usage

__all__ = [
    "Answer",
    "Failure",
    "NoVerdict",
    "NotRecorded",
    "Replay",
    "Request",
    "StandIn",
    "Usage",
    "assert_fails",
    "assert_pass_rate",
    "assert_passes",
]

# Every pytest run imports this file, whether or not it uses Venire: search these on first use.
_MODULES = ("transports", "mock", "testing.assertions", "testing.sandbox", "testing.recording")

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        modules = (import_module(f"venire.{module}") for module in _MODULES)
        return next(getattr(module, name) for module in modules if hasattr(module, name))
