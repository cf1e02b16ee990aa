from types import SimpleNamespace

import pytest
from clocks import LeapingClock
from support import environment
from tool_mocks import TOOLS, serving

from venire.cli import main, tracing_tools
from venire.mock import MockProvider


@pytest.fixture(params=TOOLS)
def tool(request, monkeypatch):
    """Runs a test once on each tool."""
    with serving(TOOLS[request.param]()) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def provider(monkeypatch):
    mock = MockProvider()
    with mock.serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        yield mock


@pytest.fixture
def venire(project, monkeypatch, capsys):
    """Runs a command in this process. Its waits for a tool take no time, and are in `sleeps`."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(tracing_tools, "CLOCK", clock := LeapingClock(None))

    def run(command):
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code or 0, out=out, err=err, sleeps=clock.sleeps)

    return run
