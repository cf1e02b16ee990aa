import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
DRIVER = Path(__file__).with_name("against_mock.py")
KEYS = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "made-up")

JOURNEYS = {
    "code-checks": ({"VENIRE_OFFLINE": "1"}, [r"nonempty +6 +5 +1 ", r"is-an-order +6 +3 +3 "]),
    "one-judge": (KEYS, ["dry run", r"completion +5 +4 +1 "]),
    "panel": (KEYS, [r"factually-right +4 +3 +1 "]),
    "local-model": ({"LOCAL_URL": "http://127.0.0.1:9/v1"}, [r"reference +3 +2 +1 .*\$0\.00"]),
    "rubric-and-pairwise": (KEYS, [r"tone +3 +2 +1 ", r"3 tie"]),
    "python-api": (KEYS, ["chat-2 fits.* 198 characters", "completion: 67% pass", "more: True"]),
    "github-actions": (KEYS, [r"completion +6 +5 +1 ", "Worse in B: australia"]),
    "pytest-suite": ({}, ["4 passed"]),
    "validation": ({}, [r"(?s)needs more labels.*\): promoted.*20 measured", "seat gpt-6-luna"]),
}


@pytest.mark.parametrize("name", JOURNEYS)
def test_the_readmes_commands_run(name, tmp_path):
    variables, expected = JOURNEYS[name]
    folder = shutil.copytree(EXAMPLES / name, tmp_path / name, ignore=lambda *_: [".venire"])
    output = ""
    for command in re.findall(r"^\$ (.+)", (folder / "README.md").read_text(), re.MULTILINE):
        done = subprocess.run(
            [sys.executable, DRIVER, *shlex.split(command)],
            cwd=folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert not re.search("^warning", done.stderr, re.MULTILINE)
        output += done.stdout
    assert [pattern for pattern in expected if not re.search(pattern, output)] == [], output


def test_every_example_is_listed():
    index = (EXAMPLES / "README.md").read_text()
    folders = [readme.parent.name for readme in EXAMPLES.glob("*/README.md")]
    assert [name for name in folders if f"]({name})" not in index] == []
