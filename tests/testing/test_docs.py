"""The Python in the manual runs as it stands."""

import re
from pathlib import Path

import pytest
from support import judge, settings

from venire.testing import Replay, StandIn

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def a_readers_project(project, monkeypatch):
    seat = {"external": "allow", "model": "claude-haiku-4-5", "api_key_env": "ANTHROPIC_API_KEY"}
    project.configure(settings(judge() | {"judge": seat}))
    monkeypatch.chdir(project.folder)


def run_blocks(page):
    names = {"__name__": "reader"}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


def test_the_api_page(venire_mock, capsys):
    run_blocks("python.md")
    assert "judge-task-completion True" in capsys.readouterr().out


def test_the_testing_page(tmp_path):
    page = run_blocks("testing.md")
    with StandIn() as mock:
        page["test_a_rude_answer_fails"](mock)
    with pytest.raises(AssertionError, match="--venire-record"), Replay("none.json") as replay:
        page["test_the_answer_is_good"](replay)
    page["test_the_request"](tmp_path)
