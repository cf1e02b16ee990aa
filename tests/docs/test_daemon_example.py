import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from support import wait_for

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "daemon"
DRIVER = Path(__file__).with_name("against_mock.py")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "daemon", ignore=lambda *_: [".venire"])


@contextmanager
def started(command, folder, **variables):
    arguments = [sys.executable, DRIVER, *command, "--host", "127.0.0.1", "--port", "0"]
    env = {k: v for k, v in os.environ.items() if not re.fullmatch("VENIRE_.*_TOKEN", k)}
    env |= {"ANTHROPIC_API_KEY": "made-up", **variables}
    with subprocess.Popen(arguments, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        try:
            yield process.stdout.readline().decode().split()[-1]
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.skipif(not shutil.which("curl"), reason="the example uses curl")
def test_the_readmes_commands_run(folder):
    serve, token, send, ask = re.findall(r"^\$ (.+)", (folder / "README.md").read_text(), re.M)
    with started(shlex.split(serve), folder) as url:

        def run(command):
            script = f"{token}; {command}".replace("http://127.0.0.1:8787", url)
            return json.loads(subprocess.check_output(["sh", "-c", script], cwd=folder))

        assert run(send)["accepted"] == 3
        wait_for(lambda: run(ask)["outcomes"])
        assert [outcome["req_id"] for outcome in run(ask)["outcomes"]] == ["chat-2"]


def test_the_units_command_starts_and_writes_only_its_state(folder, tmp_path):
    (line,) = re.findall(
        "^ExecStart=/opt/venire/bin/(.+)", (folder / "venire.service").read_text(), re.M
    )
    line = line.replace("/etc/venire", str(folder)).replace("/var/lib", str(tmp_path))
    with started(shlex.split(line), tmp_path, VENIRE_ADMIN_TOKEN="made-up") as url:
        assert httpx.get(f"{url}/readyz").status_code == 200
    assert not (folder / ".venire").exists()


def test_the_images_command_starts_and_its_sources_exist(folder):
    recipe = (folder / "Dockerfile").read_text()
    copied = " ".join(re.findall(r"^COPY (?!--from)(.+) \S+$", recipe, re.M)).split()
    assert [name for name in copied if not (ROOT / name).exists()] == []
    with started(json.loads(re.search("^CMD (.+)", recipe, re.M)[1]), folder) as url:
        assert httpx.get(f"{url}/healthz").status_code == 200
