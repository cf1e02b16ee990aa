"""Google's Application Default Credentials."""

import time
from collections.abc import Mapping
from datetime import UTC
from typing import Any

import google.auth
import httpx
from google.auth.transport.requests import Request

from venire.transports.credentials.gate import gated_session
from venire.transports.credentials.renewal import Credential, Fetch, bearer
from venire.transports.egress import Egress
from venire.transports.types import Seat

_USUAL_SECONDS = 3600.0


def scope(seat: Seat, url: httpx.URL) -> str:
    return "https://www.googleapis.com/auth/cloud-platform"


def fetcher(scope: str, egress: Egress, environ: Mapping[str, str]) -> Fetch:
    def fetch(rejected: bool) -> Credential:
        # The chain is walked each time, so a key file that was replaced is read again.
        with gated_session(egress, environ) as session:
            request = Request(session)
            found: Any = google.auth.default([scope], request)[0]
            found.refresh(request)
        expiry, payer = found.expiry, found.quota_project_id
        seconds = expiry.replace(tzinfo=UTC).timestamp() - time.time() if expiry else _USUAL_SECONDS
        return bearer(found.token, seconds, {"x-goog-user-project": payer} if payer else None)

    return fetch
