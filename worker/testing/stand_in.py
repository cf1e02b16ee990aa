"""A scripted mock of every provider, for the `venire_mock` fixture."""

from dataclasses import replace

import httpx

from venire.mock import MockProvider
from venire.pipeline import Options
from venire.plan import Plan
from venire.testing.clock import TurnableClock
from venire.testing.sandbox import Sandbox


class StandIn(MockProvider, Sandbox):
    """Inside `with`, it answers every call of every Venire object. By default all passes."""

    clock: TurnableClock

    def __init__(self) -> None:
        super().__init__(clock=TurnableClock())

    def _override(self, plan: Plan, options: Options) -> tuple[Plan, Options]:
        plan, options = super()._override(plan, options)
        timeouts = [seat.timeout for e in plan.evaluators for seat in e.judge.seats]
        transport = _Scripted(self.transport(), min(timeouts, default=0))
        return plan, replace(options, clock=self.clock, transport=transport)


class _Scripted(httpx.AsyncBaseTransport):
    def __init__(self, mock: httpx.AsyncBaseTransport, timeout: float) -> None:
        self._mock = mock
        self._timeout = timeout

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        request.extensions = {"timeout": {"read": self._timeout}}  # measured on the test's clock
        try:
            return await self._mock.handle_async_request(request)
        except (httpx.TransportError, AssertionError):
            raise
        except Exception as error:  # do not report it as the provider's error
            raise AssertionError(f"The mock's script raised {error!r}.") from error
