"""Signs calls with a cloud's own credentials. Each cloud's library is an extra, loaded late."""

from collections.abc import Mapping
from importlib import import_module
from typing import cast

import httpx

from venire.core import Clock, SetupError
from venire.transports.backoff import RetryPolicy
from venire.transports.clouds import CLOUDS, missing_extra
from venire.transports.credentials.renewal import Credentials, Fetch
from venire.transports.types import Seat

__all__ = ["CredentialPool"]


class CredentialPool:
    """Seats that would fetch the same credentials share them."""

    def __init__(self, environ: Mapping[str, str], clock: Clock, retry: RetryPolicy) -> None:
        self._environ = environ
        self._clock = clock
        self._retry = retry
        self._shared: dict[object, Credentials] = {}

    def for_seat(self, seat: Seat, url: httpx.URL) -> Credentials:
        """Fetches nothing until the first call."""
        assert seat.cloud
        if problem := missing_extra(seat.cloud):
            raise SetupError(problem)
        library = import_module(f"{__name__}.{seat.cloud}")
        scope = library.scope(seat, url)
        key = seat.cloud, scope, seat.egress
        if key not in self._shared:
            fetch = cast(Fetch, library.fetcher(scope, seat.egress, self._environ))
            self._shared[key] = Credentials(CLOUDS[seat.cloud], fetch, self._clock, self._retry)
        return self._shared[key]
