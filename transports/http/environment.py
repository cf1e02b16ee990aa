"""Keys, endpoints, proxies and certificates, from the environment. No message quotes a value."""

import ssl
from collections.abc import Mapping
from functools import lru_cache
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx

from venire.core import SetupError
from venire.transports.http.secrets import shown_variable


def read_key(environ: Mapping[str, str], name: str) -> str:
    shown = shown_variable(name, "api_key_env")
    key = _read(environ, name, shown, "the key")
    if not (key.isascii() and key.isprintable()):
        raise SetupError(
            f"The key in {shown} has a line break or another character that a header cannot "
            "carry. Copy it again."
        )
    return key


def read_url(environ: Mapping[str, str], name: str) -> httpx.URL:
    shown = shown_variable(name, "endpoint_env")
    return _parse_url(_read(environ, name, shown, "the endpoint's URL"), shown)


def proxy_for(environ: Mapping[str, str], url: httpx.URL) -> tuple[str, httpx.URL] | None:
    """The variable that names this URL's proxy, and that proxy."""

    def spelled(name: str) -> str:
        return name if name in environ else name.upper()

    # urllib knows `*` only as the whole value, and `*.example` only as `.example`.
    exempt = environ.get(spelled("no_proxy"), "").replace("*.", ".")
    address = f"{url.host}:{url.port or ''}"
    if "*" in map(str.strip, exempt.split(",")) or proxy_bypass_environment(
        address, {"no": exempt}
    ):
        return None
    for name in map(spelled, (f"{url.scheme}_proxy", "all_proxy")):
        if proxy := environ.get(name, "").strip():
            return name, _parse_url(proxy if "://" in proxy else f"http://{proxy}", name)
    return None


def trusted_certificates(environ: Mapping[str, str]) -> ssl.SSLContext:
    try:
        return _ssl_context(environ.get("SSL_CERT_FILE"), environ.get("SSL_CERT_DIR"))
    except OSError:
        raise SetupError("SSL_CERT_FILE must name a readable file of PEM certificates.") from None


@lru_cache(maxsize=4)
def _ssl_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    if file:
        return ssl.create_default_context(cafile=file)
    if folder:
        return ssl.create_default_context(capath=folder)
    return httpx.create_ssl_context(trust_env=False)


def _read(environ: Mapping[str, str], name: str, shown: str, what: str) -> str:
    value = environ.get(name, "").strip()
    if not value:
        raise SetupError(f"{_capitalised(shown)} is unset or empty. Set it to {what}.")
    return value


def _parse_url(text: str, shown: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        usable = url.scheme in ("http", "https") and url.host and "%" not in url.host
        if usable and 0 < (url.port or 80) < 65536:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise SetupError(f"{_capitalised(shown)} must hold a URL that starts with https:// or http://.")


def _capitalised(shown: str) -> str:
    return shown.replace("the variable", "The variable")
