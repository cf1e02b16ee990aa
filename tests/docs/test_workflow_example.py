import os
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from reporting import venire

from venire.mock import MockProvider
from venire.transports.pool import ClientPool

EXAMPLE = Path(__file__).parents[2] / "examples/github-actions"


def test_its_steps_run_and_a_rerun_from_the_cache_is_free(project, monkeypatch):
    provider, summary = MockProvider(), project.folder / "summary"
    provider.script(False, containing="Sydney")
    monkeypatch.setattr(ClientPool, "_connections_to", lambda *_: provider.transport())
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    monkeypatch.chdir(project.folder)
    steps = yaml.safe_load((EXAMPLE / "workflow.yml").read_text())["jobs"]["judge"]["steps"]
    (cached,) = {it["with"]["path"] for it in steps if "/cache/" in it.get("uses", "")}
    commands = [it["run"] for it in steps if it.get("run", "").startswith("venire ")]
    for _ in range(2):
        for path in project.folder.iterdir():
            if path.name != cached:
                path.unlink()
        for name in "venire.yaml", "baseline.jsonl":
            shutil.copy(EXAMPLE / name, project.folder)
        runpy.run_path(str(EXAMPLE / "answer.py"))
        for command in commands:
            ran = venire(project, *shlex.split(os.path.expandvars(command))[1:])
            assert ran.returncode == 0, ran.stderr
        assert len(provider.calls) == 7
        assert "Response in B: Sydney." in summary.read_text("utf-8")


def test_it_passes_actionlint():
    program = os.environ.get("VENIRE_ACTIONLINT") or pytest.skip("set VENIRE_ACTIONLINT")
    done = subprocess.run([program, EXAMPLE / "workflow.yml"], capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
