"""Keeps keys, endpoints and judged text out of messages."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from venire.transports.types import Reply

if TYPE_CHECKING:
    import httpx

_HIDDEN = "[hidden]"
_MOST_CHARACTERS = 500
_SURELY_SECRET = 8  # a shorter one may be part of an ordinary word
_SURELY_QUOTED = 16
_SURELY_NO_WORD = 24
# An upper-case secret can pass for a name, so only what reads like one is ever shown.
_READS_LIKE_A_NAME = re.compile(
    r"([A-Z]{1,12}[0-9]{0,2}_){0,6}(KEY|TOKEN|URL|URI|DSN|ENDPOINT|BASE|HOST|HEADERS|WEBHOOK)"
    r"(_[A-Z0-9]{1,2})?"
)


def shown_variable(name: str, key: str) -> str:
    """How a message may name the variable that was typed under the configuration's `key`."""
    return name if _READS_LIKE_A_NAME.fullmatch(name) else f"the variable that `{key}` names"


class SecretMasker:
    def __init__(
        self, url: "httpx.URL", keys: Iterable[str], tokens: Callable[[], Iterable[str]] = tuple
    ) -> None:
        """`tokens` gives the secrets that change, as they are now."""
        self._tokens = tokens
        secrets = sorted({*keys, url.password, *url.params.values()} - {""}, key=len, reverse=True)
        self._host = re.compile(rf"(?<![a-z0-9]){re.escape(url.host)}(?![a-z0-9])", re.IGNORECASE)
        self._secrets = sorted([*secrets, url.path], key=len, reverse=True)
        self._in_replies = [url.netloc.decode() + url.path, *secrets]

    def add_headers(self, values: Iterable[str]) -> None:
        """A header may hold a key or a plain word, and a judge's reply may use that word."""
        words = {value.split()[-1] for value in values}  # a scheme such as "Bearer" is no secret
        self._secrets = sorted({*self._secrets, *words}, key=len, reverse=True)
        self._in_replies += [word for word in words if len(word) >= _SURELY_NO_WORD]

    def line(self, text: str, sent: str = "") -> str:
        """A server's words as one short line, without secrets or any quotation of `sent`."""
        for secret in (*self._tokens(), *self._secrets):
            if len(secret) >= _SURELY_SECRET:
                text = text.replace(secret, _HIDDEN)
            elif secret.strip("/"):
                text = re.sub(rf"(?<![\w/]){re.escape(secret)}(?!\w)", _HIDDEN, text)
        words = "".join(c if c.isprintable() else " " for c in text).split()
        # Some providers echo a key with only its middle starred out.
        line = " ".join(_HIDDEN if "***" in w or self._host.search(w) else w for w in words)
        if len(line) > _MOST_CHARACTERS:
            line = line[: _MOST_CHARACTERS - 1] + "…"
        return _without_quotes(line, " ".join(sent.split())) if sent else line

    def reply(self, reply: Reply) -> Reply:
        """Some gateways answer with their error, key and all, as the model's text."""
        for secret in (*self._tokens(), *self._in_replies):
            if len(secret) >= _SURELY_SECRET and secret in reply.text:
                reply = replace(reply, text=reply.text.replace(secret, _HIDDEN))
        return replace(reply, detail=self.line(reply.detail)) if reply.detail else reply


def _without_quotes(line: str, sent: str) -> str:
    characters = list(line)
    for start in range(len(line) - _SURELY_QUOTED + 1):
        if line[start : start + _SURELY_QUOTED] in sent:
            characters[start : start + _SURELY_QUOTED] = "\0" * _SURELY_QUOTED
    return re.sub("\0+", _HIDDEN, "".join(characters))
