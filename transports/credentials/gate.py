"""Holds Google's and Azure's libraries to a seat's `egress.hosts`, proxy and certificates."""

from collections.abc import Mapping
from typing import Any

import httpx
import requests
from requests.adapters import HTTPAdapter

from venire.transports.egress import Egress
from venire.transports.http.environment import token_proxy, trusted_certificates


def gated_session(egress: Egress, environ: Mapping[str, str]) -> requests.Session:
    session = requests.Session()
    session.trust_env = False
    for scheme in ("http://", "https://"):
        session.mount(scheme, _GatedAdapter(egress, environ))
    return session


class _GatedAdapter(HTTPAdapter):
    def __init__(self, egress: Egress, environ: Mapping[str, str]) -> None:
        super().__init__()
        self._egress = egress
        self._environ = environ

    def send(self, request: requests.PreparedRequest, *args: Any, **kwargs: Any) -> Any:
        proxy = token_proxy(self._egress, self._environ, httpx.URL(request.url or ""))
        kwargs["proxies"] = {"all": str(proxy)} if proxy else {}
        return super().send(request, *args, **kwargs)

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, {**pool, "ssl_context": trusted_certificates(self._environ)}

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """The context verifies. The inherited method would add requests' own authorities to it."""
