"""Encrypts text that has to wait in a temporary file before it can be redacted.

The key lives only in this process, so nothing can read the file's blocks afterwards. The cipher
is the standard library's SHAKE128 as a keystream, since a package with AES would add 16 MB to every
install. It needs no authentication tag: the files are private and have no name.
"""

import io
import os
from hashlib import shake_128
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_KEY = os.urandom(32)
_NONCE_BYTES = 16
_BLOCK = 2**16
_SEALED_BLOCK = _NONCE_BYTES + _BLOCK


def seal(data: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + _xor_keystream(nonce, data)


def unseal(sealed: bytes) -> bytes:
    return _xor_keystream(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:])


def _xor_keystream(nonce: bytes, data: bytes) -> bytes:
    keystream = shake_128(_KEY + nonce).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(keystream)).to_bytes(len(data))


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
