"""Draws dashboard.png from `venire demo --view`. It needs Chromium on PATH.

python3 run.py python docs/screenshot.py
pngquant --nofs --strip --force --ext .png docs/dashboard.png
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
WIDTH = 1200


def draw(started: dict[str, str]) -> None:
    """The Overview, down to the end of its first card."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(base_url=started["url"], viewport={"width": WIDTH, "height": 1200})
        page.goto(started["sign_in"], wait_until="commit")
        page.wait_for_url("/")
        bottom = page.evaluate("document.querySelector('.card').getBoundingClientRect().bottom")
        page.set_viewport_size({"width": WIDTH, "height": int(bottom) + 15})
        page.screenshot(path=Path(__file__).with_name("dashboard.png"))


if __name__ == "__main__":
    command = [sys.executable, "-m", "venire", "demo", "--view", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as demo:
        try:
            draw(json.loads(demo.stdout.readline()))
        finally:
            demo.terminate()
