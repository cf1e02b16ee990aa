"""The pytest plugin. Every run loads it, so it imports nothing until a fixture is asked for."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from venire.testing import Replay, StandIn


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("venire").addoption(
        "--venire-record",
        action="store_true",
        help="Let the venire_replay fixture call the real judges for replies that it lacks.",
    )


@pytest.fixture
def venire_mock() -> Iterator[StandIn]:
    """Stands in for every provider that Venire would call, with a temporary store."""
    from venire.testing import StandIn

    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def venire_replay(request: pytest.FixtureRequest) -> Iterator[Replay]:
    """Plays back real judges' replies. Record them with --venire-record."""
    from venire.testing.recording import Replay, file_name

    test = request.node.nodeid.partition("::")[2]
    path = request.path.parent / "recordings" / request.path.stem / file_name(test)
    failed_before = request.session.testsfailed
    with Replay(path, record=request.config.getoption("venire_record")) as replay:
        yield replay
        if request.session.testsfailed > failed_before:
            replay.missed.clear()  # the test has failed with that error already
