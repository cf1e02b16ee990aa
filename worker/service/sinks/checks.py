"""Refuses at the start what would otherwise fail only when there is something to send."""

from collections.abc import Mapping

from venire.config import Config
from venire.core import Clock
from venire.service.sinks.collector import read_headers
from venire.transports.pool import ClientPool


def check_outbound(config: Config, environ: Mapping[str, str]) -> None:
    """Raises `SetupError`. Opens no connection."""
    alerts, export = config.settings.evals.alerts, config.settings.evals.otel_export
    network = ClientPool(concurrency=1, clock=Clock(), environ=environ)
    for block in (alerts, export):
        if block:
            network.endpoint(config.egress, block.endpoint_env)
    if export and export.headers_env:
        read_headers(environ, export.headers_env)
