"""A service that the operator runs. The judge writes and reads its JSON."""

from venire.transports.providers.base import Provider
from venire.transports.types import Call, Reply, Usage


class SidecarProvider(Provider):
    def path(self, given: str) -> str:
        return given

    def encode(self, call: Call) -> bytes:
        return call.text.encode()

    def decode(self, body: bytes) -> Reply:
        return Reply(body.decode(errors="replace"), "done", Usage(0, 0))
