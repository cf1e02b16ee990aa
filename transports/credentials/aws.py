"""Signature Version 4, with credentials from AWS's default chain."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import httpx
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import NoCredentialsError
from botocore.httpsession import URLLib3Session
from botocore.session import Session

from venire.transports.credentials.renewal import Credential, Fetch
from venire.transports.egress import Egress
from venire.transports.http.endpoint import HttpRequest
from venire.transports.http.environment import is_loopback, token_proxy
from venire.transports.types import Seat

# botocore tells no expiry. It renews by itself 10 to 15 minutes ahead, when it is asked.
_SECONDS = 300.0
_OWN_SERVICES = ("bedrock-mantle", "aws-external-anthropic")


def scope(seat: Seat, url: httpx.URL) -> str:
    service = next((name for name in _OWN_SERVICES if name in url.host.split(".")), "bedrock")
    return f"{service} {seat.region}"


def fetcher(scope: str, egress: Egress, environ: Mapping[str, str]) -> Fetch:
    service, region = scope.split()
    found: Any = None

    def gate(request: Any, **_: object) -> Any:
        """Sees each request to STS and SSO. With no response from here, botocore sends it."""
        url = httpx.URL(request.url)
        token_proxy(egress, environ, url)
        return URLLib3Session().send(request) if is_loopback(url.host) else None

    def fetch(rejected: bool) -> Credential:
        nonlocal found
        # Fixed keys are read again, since another program may have replaced them in their file.
        if rejected or not isinstance(found, RefreshableCredentials):
            session = Session()
            if not session.get_config_variable("region"):
                session.set_config_variable("region", region)
            session.register("before-send", gate)
            found = session.get_credentials()
        if found is None:
            raise NoCredentialsError
        keys = found.get_frozen_credentials()
        secrets = tuple(filter(None, keys[:3]))
        return Credential(partial(_sign, SigV4Auth(keys, service, region)), secrets, _SECONDS)

    return fetch


def _sign(signer: Any, request: HttpRequest) -> dict[str, str]:
    host = {"host": request.headers["host"]}
    signed = AWSRequest(request.method, str(request.url), host, request.body)
    signer.add_auth(signed)
    return dict(signed.headers.items())
