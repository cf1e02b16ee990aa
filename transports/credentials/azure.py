"""Microsoft Entra ID, by Azure's default credential chain."""

import time
from collections.abc import Mapping

import httpx
from azure.core.pipeline.transport import RequestsTransport
from azure.identity import DefaultAzureCredential

from venire.transports.credentials.gate import gated_session
from venire.transports.credentials.renewal import Credential, Fetch, bearer
from venire.transports.egress import Egress
from venire.transports.types import Seat


def scope(seat: Seat, url: httpx.URL) -> str:
    if seat.provider == "anthropic":  # Claude on Foundry
        return "https://ai.azure.com/.default"
    domain = "us" if url.host.endswith(".azure.us") else "com"
    return f"https://cognitiveservices.azure.{domain}/.default"


def fetcher(scope: str, egress: Egress, environ: Mapping[str, str]) -> Fetch:
    def fetch(rejected: bool) -> Credential:
        # A new chain each time: an old one would answer from its cache.
        with gated_session(egress, environ) as session:
            transport = RequestsTransport(session=session, session_owner=False)
            with DefaultAzureCredential(transport=transport) as chain:
                token = chain.get_token(scope)
        return bearer(token.token, token.expires_on - time.time())

    return fetch
