import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import venire
import venire.testing


@pytest.mark.parametrize("package", [venire, venire.testing])
def test_type_checkers_and_the_runtime_see_the_same_names(package):
    tree = ast.parse(Path(package.__file__).read_text())
    block = next(node for node in tree.body if isinstance(node, ast.If))
    typed = {alias.name: node.module for node in block.body for alias in node.names}
    for name, module in typed.items():
        assert getattr(package, name) is getattr(import_module(module), name)
    assert sorted(typed) == sorted(package.__all__)
    assert all(getattr(package, name).__name__ == name for name in package.__all__)
    assert not hasattr(package, "Absent")


@pytest.mark.parametrize(("package", "page"), [(venire, "python"), (venire.testing, "testing")])
def test_every_name_is_documented(package, page):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    assert [name for name in package.__all__ if not re.search(rf"`[^`\n]*\b{name}\b", text)] == []


def test_importing_loads_nothing_and_using_changes_nothing(tmp_path):
    script = """
import sys
import venire
assert [name for name in sys.modules if name.startswith("venire.")] == []

import asyncio, gc, logging, signal, threading, warnings
warnings.filterwarnings("ignore", ".*get_event_loop_policy")
def state():
    return (
        logging.root.handlers[:], logging.root.level, logging.getLogger("venire").handlers[:],
        asyncio.get_event_loop_policy(), asyncio.run, signal.getsignal(signal.SIGINT),
        gc.get_threshold(), gc.get_freeze_count(), sys.excepthook,
    )
before = state()
from venire import *
judge = Venire({"evals": {"evaluators": [{"id": "code-output-nonempty", "sample_rate": 1}]}})
assert threading.active_count() == 1
assert judge.judge_sync({"response": "Yes"}).passed
assert state() == before
assert judge.score([{"response": "Yes"}]).summary_sync().read == 1
assert not {"aiohttp", "openpyxl", "pandas", "polars", "pyarrow"} & set(sys.modules)
"""
    command = [sys.executable, "-W", "error", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
