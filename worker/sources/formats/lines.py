"""JSON Lines."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

from venire.sources.gaps import unreadable_line
from venire.sources.items import BadInput, Parsed
from venire.sources.parsing import MAX_RECORD_BYTES, parse_json


def read_lines(
    stream: BinaryIO, name: str, parse: Callable[[bytes], object] = parse_json
) -> Iterator[Parsed]:
    read_line = partial(stream.readline, MAX_RECORD_BYTES + 1)
    for number, line in enumerate(iter(read_line, b""), 1):
        try:
            yield f"{name}:{number}", parse(line)
        except BadInput as error:
            if len(line) > MAX_RECORD_BYTES:
                yield unreadable_line(f"{name}:{number}", error, line)
                while line and not line.endswith(b"\n"):
                    line = stream.readline(2**20)
            elif line.strip(b" \t\r\n\x1a\xef\xbb\xbf"):
                yield unreadable_line(f"{name}:{number}", error, line)
