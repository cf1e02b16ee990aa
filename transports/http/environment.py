"""Keys, endpoints, proxies and certificates, from the environment. No message quotes a value."""

import re
import ssl
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import unquote
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx

from venire.core import SetupError
from venire.transports.egress import Egress
from venire.transports.http.secrets import shown_variable
from venire.transports.variables import read_variable

_HEADER_NAME = re.compile(r"[\w.-]+", re.ASCII)
_METADATA_HOSTS = ("metadata.google.internal", "fd00:ec2::254", "fd00:ec2::23")


def read_key(environ: Mapping[str, str], name: str, named_by: str = "api_key_env") -> str:
    shown = shown_variable(name, named_by)
    key = _read(environ, name, shown, "the key")
    if not (key.isascii() and key.isprintable()):
        raise SetupError(
            f"The key in {shown} has a line break or another character that a header cannot "
            "carry. Copy it again."
        )
    return key


def read_url(environ: Mapping[str, str], name: str) -> httpx.URL:
    shown = shown_variable(name, "endpoint_env")
    return parse_url(_read(environ, name, shown, "the endpoint's URL"), shown)


def read_headers(environ: Mapping[str, str], name: str) -> dict[str, str]:
    """Written as in OTEL_EXPORTER_OTLP_HEADERS, percent-encoded or not."""
    headers = {}
    for pair in read_variable(environ, name).strip(",").split(","):
        key, equals, value = (unquote(part).strip() for part in pair.partition("="))
        if not (equals and _HEADER_NAME.fullmatch(key) and value.isascii() and value.isprintable()):
            shown = shown_variable(name, "headers_env")
            raise SetupError(f"Set {shown} to `name=value,name=value`, in ASCII and on one line.")
        headers[key.lower()] = value
    return headers


def is_loopback(host: str) -> bool:
    """Servers print 0.0.0.0 as their address, and that leads to this machine too."""
    if address := _address(host):
        return address.is_loopback or address.is_unspecified
    return f".{host}".removesuffix(".").endswith(".localhost")


def proxy_for(environ: Mapping[str, str], url: httpx.URL) -> tuple[str, httpx.URL] | None:
    """The variable that names this URL's proxy, and that proxy."""

    def spelled(name: str) -> str:
        return name if name in environ else name.upper()

    if is_loopback(url.host) or _is_exempt(url, environ.get(spelled("no_proxy"), "")):
        return None
    for name in map(spelled, (f"{url.scheme}_proxy", "all_proxy")):
        if proxy := environ.get(name, "").strip():
            return name, parse_url(proxy if "://" in proxy else f"http://{proxy}", name)
    return None


def permitted_proxy(egress: Egress, environ: Mapping[str, str], url: httpx.URL) -> httpx.URL | None:
    found = proxy_for(environ, url)
    if found is None:
        return None
    name, proxy = found
    egress.check(proxy.host, f"the proxy in {name}")
    return proxy


def token_proxy(egress: Egress, environ: Mapping[str, str], url: httpx.URL) -> httpx.URL | None:
    """Permit a credential library's request. A machine's own metadata service needs no listing."""
    address = _address(url.host)
    if url.host in _METADATA_HOSTS or (address and address.is_link_local):
        return None
    egress.check(url.host, f"the token service ({url.host})")
    return permitted_proxy(egress, environ, url)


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
    if sys.platform == "darwin":  # OpenSSL cannot read the keychain
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # The bundled authorities too, since a small container may have no store.
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    return context


def _is_exempt(url: httpx.URL, no_proxy: str) -> bool:
    # urllib knows `*` only as the whole value, `*.example` only as `.example`, and no ranges.
    entries = no_proxy.replace("*.", ".").replace(",", " ").split()
    if address := _address(url.host):
        for entry in entries:
            with suppress(ValueError):
                if address in ip_network(re.sub(r"[][]", "", entry), strict=False):
                    return True
    host = f"[{url.host}]" if ":" in url.host else url.host
    port = url.port or (443 if url.scheme == "https" else 80)
    return "*" in entries or proxy_bypass_environment(f"{host}:{port}", {"no": ",".join(entries)})


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _read(environ: Mapping[str, str], name: str, shown: str, what: str) -> str:
    value = read_variable(environ, name)
    if not value:
        raise SetupError(f"{_capitalised(shown)} is unset or empty. Set it to {what}.")
    return value


def parse_url(text: str, shown: str) -> httpx.URL:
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
