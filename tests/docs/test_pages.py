"""Follows the README and each page of the manual as a reader would."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import rows, write_log

ROOT = Path(__file__).parents[2]
DRIVER = Path(__file__).with_name("against_mock.py")
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WALK_THROUGHS = {"ci", "watch", "judge"}  # test_walk_throughs.py follows these
FREE_PORT = ("--port", "0")
SETTINGS_BEFORE = r"```yaml\n([^`]*)```\n\n```console\n\$ "


def commands_of(page):
    return re.findall(r"^\$ (.+)", page.read_text("utf-8"), re.MULTILINE)


def run(command, folder):
    arguments = [sys.executable, DRIVER, *shlex.split(command)]
    serves = bool({"serve", "view", "--view"} & set(arguments))
    with subprocess.Popen(
        [*arguments, *FREE_PORT] if serves else arguments,
        cwd=folder,
        env=os.environ | {"ANTHROPIC_API_KEY": "made-up"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        if serves:
            assert any("http://127.0.0.1:" in line for line in process.stdout), command
            process.terminate()
        output = process.communicate()[0]
    assert process.returncode == 0, f"$ {command}\n{output}"


def add_settings(config, text):
    settings = yaml.safe_load(config.read_text())
    for key, block in yaml.safe_load(text).items():
        settings[key] = settings.get(key, {}) | block
    config.write_text(yaml.safe_dump(settings))


def fill_in(sheet):
    with sheet.open(encoding="utf-8-sig", newline="") as stream:
        table = list(csv.DictReader(stream))
    with sheet.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, table[0])
        writer.writeheader()
        writer.writerows(row | {"label": "pass"} for row in table)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if commands_of(page) and page.stem not in WALK_THROUGHS],
    ids=lambda page: page.stem,
)
def test_the_commands_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=lambda *_: [".venv"])
    for name, start in (("log", 0), ("a", 100), ("b", 100), ("earlier", 200)):
        write_log(tmp_path / f"{name}.jsonl", rows(40, start))
    commands = commands_of(page)
    if "venire init" not in commands:  # the page takes the first steps for granted
        commands = ["venire init", "venire score earlier.jsonl", *commands]
    for command in commands:
        if settings := re.search(SETTINGS_BEFORE + re.escape(command), page.read_text("utf-8")):
            add_settings(tmp_path / "venire.yaml", settings[1])
        run(command, tmp_path)
        if "--export" in command:
            fill_in(tmp_path / "sheet.csv")


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("examples/*/README.md")]:
        for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_architecture_page_names_real_files():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    paths = re.findall(r"`((?:worker|budget|judges|transports|tests)/[\w./]*)`", page)
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / path).exists()] == []
