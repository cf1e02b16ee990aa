"""Lists and reads objects in S3 and Cloud Storage, through Arrow's clients. It never writes."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from pyarrow import ArrowException, fs

from venire.core import SetupError
from venire.transports import Egress
from venire.transports.http.environment import parse_url, permitted_proxy

_PATIENCE_SECONDS = 30
_S3_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
_GS_ENDPOINT = "STORAGE_EMULATOR_HOST"
_SIGN_IN = {
    "s3": "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "Set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`",
}
_DENIED = re.compile(
    r"(?i)ACCESS_DENIED|ACCESS_KEY|SIGNATURE|TOKEN|PERMISSION_DENIED|UNAUTHENTICATED|credential"
)
_NOT_FOUND = re.compile(r"NO_SUCH|NOT_FOUND|No such file")
_REGION = re.compile(r"bucket is located in '([\w-]+)'")


class Bucket:
    def __init__(self, url: str, egress: Egress) -> None:
        if os.environ.get("VENIRE_OFFLINE"):
            raise SetupError(f"VENIRE_OFFLINE is set, so {url} is not read. Unset it.")
        self._url = url
        self._scheme, _, path = url.partition("://")
        self._name = path.partition("/")[0]
        if not re.fullmatch(r"[\w.-]+", self._name):
            raise SetupError(f"{self._scheme}:// takes a bucket's name, and then a path in it.")
        with self._explaining(url):
            self._client = _s3(egress) if self._scheme == "s3" else _cloud_storage(egress)

    def is_object(self, key: str) -> bool:
        if not key or key.endswith("/"):
            return False
        with self._explaining(self._url):
            return bool(self._client.get_file_info(f"{self._name}/{key}").is_file)

    def keys_below(self, prefix: str) -> list[str]:
        with self._explaining(self._url):
            selector = fs.FileSelector(f"{self._name}/{prefix}".rstrip("/"), recursive=True)
            found = self._client.get_file_info(selector)
        return [it.path.partition("/")[2] for it in found if it.is_file]

    def url_of(self, key: str) -> str:
        return f"{self._scheme}://{self._name}/{key}"

    def open(self, url: str) -> Any:
        with self._explaining(url):
            return self._client.open_input_file(url.partition("://")[2])

    @contextmanager
    def _explaining(self, url: str) -> Iterator[None]:
        """The library's own text is not shown, as it may quote an endpoint or a key's id."""
        try:
            yield
        except (OSError, ArrowException) as error:
            text = str(error).replace(self._name, "").replace(url.split("/", 3)[-1], "")
            if region := _REGION.search(str(error)):
                why = f"the bucket is in another region; set AWS_REGION={region[1]}"
            elif isinstance(error, FileNotFoundError) or _NOT_FOUND.search(text):
                why = "no such bucket or object; check the name, and its case"
            elif isinstance(error, PermissionError) or _DENIED.search(text):
                why = f"access was denied. {_SIGN_IN[self._scheme]}, with rights to list and read"
            else:
                names = f"{_S3_ENDPOINTS[1]}, AWS_REGION" if self._scheme == "s3" else _GS_ENDPOINT
                why = f"the service gave no usable answer; check the network, {names} and the keys"
            raise SetupError(f"{url}: {why}.") from None


def _variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _s3(egress: Egress) -> Any:
    region, endpoint = _variable("AWS_REGION", "AWS_DEFAULT_REGION"), _variable(*_S3_ENDPOINTS)
    amazons = f"https://s3.{region or 'us-east-1'}.amazonaws.com"
    proxy = _check(egress, endpoint, _S3_ENDPOINTS[1], amazons)
    if not endpoint and egress.hosts is not None:  # or the client would choose a host of its own
        endpoint = amazons
    return fs.S3FileSystem(
        region=region,
        endpoint_override=endpoint and endpoint.rstrip("/"),
        proxy_options=proxy,
        connect_timeout=10,
        request_timeout=_PATIENCE_SECONDS,
    )


def _cloud_storage(egress: Egress) -> Any:
    if (emulator := _variable(_GS_ENDPOINT)) and "://" not in emulator:
        emulator = f"http://{emulator}"
    googles = "https://storage.googleapis.com"
    _check(egress, emulator, _GS_ENDPOINT, googles)  # this client finds the proxy itself
    scheme, host, *_ = urlsplit(emulator or googles)
    return fs.GcsFileSystem(
        anonymous=bool(emulator),
        scheme=scheme,
        endpoint_override=host,
        retry_time_limit=timedelta(seconds=_PATIENCE_SECONDS),  # its own is 15 minutes
    )


def _check(egress: Egress, endpoint: str | None, variable: str, default: str) -> str | None:
    """Holds the service and its proxy to `egress.hosts`. Returns the proxy, if there is one."""
    url = parse_url(endpoint or default, variable)
    egress.check(url.host, variable if endpoint else default)
    proxy = permitted_proxy(egress, os.environ, url)
    return str(proxy) if proxy else None
