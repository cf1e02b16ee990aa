import subprocess
import sys
import tomllib
from pathlib import Path

from support import rows, settings

from venire.cli import commands
from venire.cli.app import COMMANDS


def venire(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "venire", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def test_the_version_is_the_projects():
    pyproject = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
    assert venire("--version").stdout == f"venire {pyproject['project']['version']}\n"


def test_help_does_not_look_the_version_up():
    done = venire("--help")
    assert "--version" in done.stdout
    assert "importlib.metadata" not in done.stderr


def test_every_command_is_listed():
    modules = Path(commands.__file__).parent.glob("[!_]*.py")
    assert sorted(COMMANDS) == sorted(module.stem for module in modules)


def test_a_plain_score_and_report_do_without_numpy(project):
    project.configure(settings({"id": "code-regex", "params": {"pattern": "1"}, "sample_rate": 1}))
    for arguments in ["score", project.log(rows(20))], ["report"]:
        done = project.run(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert done.returncode == 0 and "venire.store" in done.stderr
        assert "numpy" not in done.stderr
