"""Encrypts text that has to wait in a temporary file before it can be redacted.

The key lives only in this process, so nothing can read the file's blocks afterwards.
"""

import io
import os
from functools import cache
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_KEY = os.urandom(32)
_NONCE_BYTES = 12
_BLOCK = 2**16
_SEALED_BLOCK = _NONCE_BYTES + _BLOCK + 16  # it ends with a tag


def seal(data: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _cipher().encrypt(nonce, data, None)


def unseal(sealed: bytes) -> bytes:
    return _cipher().decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)


@cache
def _cipher() -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # most runs never need it

    return AESGCM(_KEY)


class SealedSpool:
    """Bytes in memory up to a size, and beyond it sealed in a private file that has no name."""

    def __init__(self, in_memory: int) -> None:
        self.size = 0
        self._in_memory = in_memory
        self._file: IO[bytes] | None = None
        self._filed = 0  # the bytes in the file, in whole blocks
        self._rest = bytearray()

    def write(self, data: "ReadableBuffer") -> None:
        self._rest += data
        self.size = self._filed + len(self._rest)
        while self.size > self._in_memory and len(self._rest) >= _BLOCK:
            self._file = self._file or TemporaryFile()  # noqa: SIM115
            self._file.seek(0, os.SEEK_END)
            self._file.write(seal(bytes(self._rest[:_BLOCK])))
            del self._rest[:_BLOCK]
            self._filed += _BLOCK

    def read(self) -> bytes:
        return b"".join([*map(self.block_at, range(0, self._filed, _BLOCK)), self._rest])

    def block_at(self, position: int) -> bytes:
        """Some of the bytes from there on. None are left if it is empty."""
        if self._file is None or position >= self._filed:
            return bytes(self._rest[position - self._filed : position - self._filed + _BLOCK])
        block, offset = divmod(position, _BLOCK)
        self._file.seek(block * _SEALED_BLOCK)
        return unseal(self._file.read(_SEALED_BLOCK))[offset:]

    def open(self) -> io.BufferedReader:
        """A stream from the start. Closing it leaves the spool open."""
        return io.BufferedReader(_SpoolReader(self), _BLOCK)

    def close(self) -> None:
        if self._file:
            self._file.close()


class _SpoolReader(io.RawIOBase):
    def __init__(self, spool: SealedSpool) -> None:
        self._spool = spool
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._spool.size)[whence]
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        target = memoryview(buffer)
        data = self._spool.block_at(self._position)[: len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)
