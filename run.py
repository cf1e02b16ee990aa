"""Run a command in this checkout's environment, setting that up first if need be.

python3 run.py venire demo
python3 run.py pytest
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
TOOLS = ROOT / ".tools"
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PINS = ROOT / "requirements-dev.txt"
SOURCES = ("transports", "budget", "judges", "worker")


def fingerprint() -> str:
    """The install links each source file, so a new file needs it as much as a new pin does."""
    files = sorted(
        str(path)
        for folder in SOURCES
        for path in (ROOT / folder).rglob("*")
        if "__pycache__" not in path.parts
    )
    settings = PINS.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    return hashlib.sha256(settings + "\n".join(files).encode()).hexdigest()


def install() -> None:
    def run(*command: object) -> None:
        environment = {**os.environ, "PYTHONPATH": str(TOOLS)}
        if subprocess.call([sys.executable, "-m", *map(str, command)], cwd=ROOT, env=environment):
            sys.exit("The set-up failed; the installer's message is above.")

    print("Setting up .venv ...", file=sys.stderr)
    if not (TOOLS / "uv").exists():
        run("pip", "install", "--quiet", "--target", TOOLS, "uv")
    run("uv", "venv", "--quiet", "--allow-existing", "--python", sys.executable, VENV)
    pip_install = ("uv", "pip", "install", "--quiet", "--python", VENV)
    run(*pip_install, "--compile-bytecode", "--requirement", PINS)
    # Strict mode lays the four folders out as one package, which mypy needs.
    link = ("--no-deps", "--no-build-isolation", "--reinstall", "-C", "editable_mode=strict")
    run(*pip_install, *link, "--editable", ROOT)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 (this file is the first thing an old Python meets)
        sys.exit("Venire needs Python 3.11 or later.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    stamp, wanted = VENV / "fingerprint", fingerprint()
    if not stamp.exists() or stamp.read_text() != wanted:
        install()
        stamp.write_text(wanted)
    os.environ["PATH"] = f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"
    # Many containers set this. Each command would then compile the checkout anew, at twice the CPU.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    try:
        os.execvp(sys.argv[1], sys.argv[1:])
    except FileNotFoundError:
        sys.exit(f"There is no command named {sys.argv[1]}. Try: python3 run.py venire demo")


if __name__ == "__main__":
    main()
