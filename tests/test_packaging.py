"""The built package. VENIRE_TEST_INSTALLS=1 also installs it, which needs a package index."""

import ast
import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

DISTRIBUTIONS = {
    "re2": "google-re2",
    "azure": "azure-identity",
    "dateutil": "python-dateutil",
    "google": "protobuf",
    "grpc": "grpcio",
    "opentelemetry": "opentelemetry-proto",
    "yaml": "pyyaml",
}
ROOT = Path(__file__).parents[1]
FOLDERS = {"worker": "venire"} | {n: f"venire/{n}" for n in ("transports", "budget", "judges")}
UV = (sys.executable, "-m", "uv")


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    copy = tmp_path_factory.mktemp("checkout")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    """Built from the source archive, so that this is checked too."""
    out = tmp_path_factory.mktemp("dist")
    build = ("build", "--no-build-isolation", "--offline", "--python", sys.executable)
    built = run(*UV, *build, "--out-dir", out, cwd=checkout)
    assert "Warning" not in built.stderr
    return next(out.glob("*.whl"))


def test_the_wheel_holds_every_source_file_and_nothing_else(checkout, wheel):
    sources = {
        f"{package}/{file.relative_to(checkout / folder).as_posix()}"
        for folder, package in FOLDERS.items()
        for file in (checkout / folder).rglob("*")
        if file.is_file()
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == sources


def test_the_dependencies_are_exactly_what_the_source_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = {Requirement(line).name for line in project["dependencies"]}
    extras = project["optional-dependencies"].values()
    optional = {Requirement(line).name for lines in extras for line in lines}
    imported = set()
    for file in (file for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported.add(getattr(node, "module", node.names[0].name).partition(".")[0])
    outside = imported - sys.stdlib_module_names - {"venire", "_typeshed"}
    used = {DISTRIBUTIONS.get(name, name.replace("_", "-")) for name in outside}
    loaded_for_us = {"httptools", "uvloop"}  # by uvicorn and anyio
    used.add("googleapis-common-protos")  # `google.rpc`, beside protobuf's `google.protobuf`
    assert used - optional == required - loaded_for_us


def from_wheel(checkout, wheel, folder):
    return [wheel]


def from_git(checkout, wheel, folder):
    repository = shutil.copytree(checkout, folder / "repository")
    who = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], [*who, "commit", "-m", "Venire"]):
        run("git", *step, cwd=repository)
    return [f"venire @ git+{repository.as_uri()}"]


def offline(checkout, wheel, folder):
    run(*UV, "venv", "--seed", "--python", sys.executable, "online", cwd=folder)
    run(folder / "online/bin/pip", "wheel", "--wheel-dir", "wheels", wheel, cwd=folder)
    return ["--no-index", "--find-links", "wheels", "venire"]


@pytest.mark.skipif(not os.environ.get("VENIRE_TEST_INSTALLS"), reason="set VENIRE_TEST_INSTALLS")
@pytest.mark.parametrize("source", [from_wheel, from_git, offline])
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_plain_install_runs_the_main_job(checkout, wheel, tmp_path, installer, source):
    wanted = source(checkout, wheel, tmp_path)
    run(*UV, "venv", "--seed", "--python", sys.executable, "venv", cwd=tmp_path)
    bin = tmp_path / "venv" / "bin"
    if installer == "pip":
        run(bin / "pip", "install", *wanted, cwd=tmp_path)
    else:
        run(*UV, "pip", "install", "--python", bin / "python", *wanted, cwd=tmp_path)
    summary = json.loads(run(bin / "venire", "demo", "--json", cwd=tmp_path).stdout)
    assert [each["scored"] for each in summary["evaluators"].values()] == [summary["read"]] * 2
    every_command = "import venire.service.server, venire.transports.http.connections, venire.api"
    run(bin / "python", "-c", every_command, cwd=tmp_path)
