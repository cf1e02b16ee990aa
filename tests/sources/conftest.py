import json

import pytest

from venire.sources import Reader, read_records


@pytest.fixture
def write(tmp_path):
    """Writes bytes, text, or a list of objects as JSON Lines."""

    def write(content, name="log.jsonl"):
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    return lambda content, name="log.jsonl", **paths: list(
        read_records([write(content, name)], paths)
    )


@pytest.fixture
def one():
    """The only item in a document."""

    def one(document, **paths):
        [item] = Reader(paths).read(document, "here")
        return item

    return one
