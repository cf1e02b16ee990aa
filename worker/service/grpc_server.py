"""OTLP over gRPC. An export takes the same way as one over HTTP."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from functools import partial
from typing import NoReturn

import anyio
from google.protobuf.duration_pb2 import Duration
from google.rpc.error_details_pb2 import RetryInfo

from venire.core import SetupError
from venire.service.context import ServiceContext
from venire.service.http.bodies import Uploads
from venire.service.http.connections import (
    FIRST_REQUEST_SECONDS,
    KEEP_ALIVE_SECONDS,
    most_connections,
)
from venire.service.http.problems import HttpProblem, as_problem, draining
from venire.service.ingest.otlp import LOGS, METRICS, TRACES, Export, Signal
from venire.service.ingest.span_join import SpanJoiner
from venire.service.routes.otlp import take_export
from venire.service.server import SECONDS_TO_FINISH_ANSWERS, listen, url_of
from venire.sources.formats.protobuf import MAX_PROTOBUF_BYTES

# gRPC's core writes its own lines to stderr, where the log is JSON.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
try:
    import grpc
except ImportError:
    raise SetupError(
        '--grpc-port needs the `grpc` extra: pip install ".[grpc]" in Venire\'s folder.'
    ) from None

log = logging.getLogger(__name__)

_SERVICES = {
    "opentelemetry.proto.collector.trace.v1.TraceService": TRACES,
    "opentelemetry.proto.collector.logs.v1.LogsService": LOGS,
    "opentelemetry.proto.collector.metrics.v1.MetricsService": METRICS,
}
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_OPTIONS = {
    # By default a second process could bind the port too, and take a part of the traffic.
    "grpc.so_reuseport": 0,
    "grpc.max_receive_message_length": MAX_PROTOBUF_BYTES,
    "grpc.server_handshake_timeout_ms": int(FIRST_REQUEST_SECONDS * 1000),
    "grpc.max_connection_idle_ms": KEEP_ALIVE_SECONDS * 1000,
    # By default a client that pings more than once in five minutes is cut off.
    "grpc.http2.max_ping_strikes": 0,
}

Call = grpc.aio.ServicerContext


class GrpcServer:
    def __init__(
        self, service: ServiceContext, joiner: SpanJoiner, uploads: Uploads, host: str, port: int
    ) -> None:
        """Binds the port, or raises `SetupError`. Needs a running event loop."""
        self._service, self._joiner, self._uploads = service, joiner, uploads
        self._admitting: set[asyncio.Task[bytes | HttpProblem]] = set()
        # As a stream, a call is seen before its body, so the token is checked first.
        handlers = [
            grpc.method_handlers_generic_handler(
                name, {"Export": grpc.stream_unary_rpc_method_handler(partial(self._export, it))}
            )
            for name, it in _SERVICES.items()
        ]
        options = _OPTIONS | {"grpc.max_allowed_incoming_connections": most_connections() // 2}
        self._server = grpc.aio.server(handlers=handlers, options=list(options.items()))
        with listen(host, port, "--grpc-port") as trial:  # gRPC would not say why it cannot bind
            address = url_of(trial).removeprefix("http://").rpartition(":")[0]
        self.url = f"http://{address}:{self._server.add_insecure_port(f'{address}:{port}')}"

    async def serve(self, stopping: asyncio.Event) -> None:
        """Runs until `stopping` is set, and the exports under way have their answers."""
        try:
            await self._server.start()
            await stopping.wait()
            await self._server.stop(SECONDS_TO_FINISH_ANSWERS)
            await asyncio.gather(*self._admitting)
        finally:
            with anyio.CancelScope(shield=True):
                await self._server.stop(None)

    async def _export(
        self, signal: Signal, _: AsyncIterator[bytes], call: "Call[bytes, bytes]"
    ) -> bytes:
        try:
            body = await self._receive(call)
        except HttpProblem as problem:
            problem.count(self._service.losses, signal.name)
            await _refuse(call, problem)
        # gRPC cancels this task when its client gives up. An export must not be half taken.
        admitting = asyncio.create_task(self._admit(Export(signal, body, is_protobuf=True)))
        self._admitting.add(admitting)
        admitting.add_done_callback(self._admitting.discard)
        if isinstance(answer := await asyncio.shield(admitting), HttpProblem):
            await _refuse(call, answer)
        return answer

    async def _receive(self, call: "Call[bytes, bytes]") -> bytes:
        offered = next((v for k, v in call.invocation_metadata() or () if k == "authorization"), "")
        self._service.tokens.authorize(str(offered), "ingest")
        if self._service.draining:
            raise draining()
        with self._uploads.deadline():
            body = await call.read()
        if not isinstance(body, bytes):  # gRPC reports both causes to a server in the same way
            detail = (
                f"The export is over the limit of {MAX_PROTOBUF_BYTES:,} bytes, or its sender gave "
                "up before it had arrived. Send smaller batches."
            )
            raise HttpProblem(413, "too_large_or_cut_off", detail)
        return body

    async def _admit(self, export: Export) -> bytes | HttpProblem:
        try:
            return bytes((await take_export(self._service, self._joiner, export)).body)
        except Exception as error:
            problem = as_problem(error)
            if problem.status == 500:
                log.exception("An export failed.", extra={"action": "internal_error"})
            problem.count(self._service.losses, export.signal.name)
            return problem


async def _refuse(call: "Call[bytes, bytes]", problem: HttpProblem) -> NoReturn:
    status, trailers = problem.rpc_status(), []
    if seconds := (problem.headers or {}).get("Retry-After"):
        retry = RetryInfo(retry_delay=Duration(seconds=int(seconds)))
        status.details.add().Pack(retry)
        trailers.append(("google.rpc.retryinfo-bin", retry.SerializeToString()))  # Python's SDK
    trailers.append(("grpc-status-details-bin", status.SerializeToString()))
    await call.abort(_CODES[status.code], status.message, tuple(trailers))
