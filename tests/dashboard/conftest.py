import json
import re
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright
from serving import TOKENS

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# Each window would load the address bar's own pages, which doubles Chromium's CPU time.
UNSEEN = "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,PreloadTopChromeWebUI"
# Our list takes the place of Playwright's, so it repeats these.
PLAYWRIGHTS = (
    "AimEnabled,AvoidUnnecessaryBeforeUnloadCheckSync,DestroyProfileOnBrowserClose,HttpsUpgrades,"
    "HttpsFirstBalancedModeAutoEnable,LensOverlay,MediaRouter,NetworkTimeServiceQuerying,"
    "OptimizationHints,PaintHolding,PreconnectToSearch,ThirdPartyStoragePartitioning"
)
CHEAP = [
    "--disable-gpu",
    f"--disable-features={UNSEEN},SpareRendererForSitePerProcess,RenderDocument,{PLAYWRIGHTS}",
]
PATIENCE = 60_000


@pytest.fixture
def view(project):
    """Starts `venire view`, with no provider's key. Returns what it printed."""
    with ExitStack() as stack:

        def start(*arguments, env=TOKENS, command=("view",)):
            no_key = {"JUDGE_KEY": "", "JUDGE_URL": ""}
            process = project.start(*command, "--json", *arguments, env=env | no_key)
            stack.enter_context(process)
            stack.callback(process.kill)
            line = process.stdout.readline()
            assert line, process.stderr.read()
            return json.loads(line) | {"process": process}

        yield start


@pytest.fixture
def visitor():
    """An HTTP client that behaves as a page of the dashboard does."""
    with ExitStack() as stack:

        def visit(url, role="admin"):
            client = httpx.Client(base_url=url, headers={"Origin": url}, timeout=60, verify=False)
            stack.callback(client.close)
            if role:
                assert client.post("/sign-in", data={"token": f"{role}-token"}).status_code == 303
            return client

        yield visit


# Not for the session: while Playwright runs, no other event loop can.
@pytest.fixture(scope="module")
def browser(chromium):
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET + CHEAP)


@pytest.fixture
def page(browser):
    """A test fails if its pages ask a second origin for anything, or break their own policy."""
    context = browser.new_context()
    context.set_default_timeout(PATIENCE)
    origins, complaints = set(), []
    context.on("request", lambda it: origins.add(re.match(r"\w+:(//[^/]*)?", it.url)[0]))
    context.on("console", lambda it: "Policy" in it.text and complaints.append(it.text))
    context.on("weberror", lambda it: complaints.append(it.error))
    context.on("dialog", lambda it: (complaints.append(it.message), it.dismiss()))
    yield context.new_page()
    context.close()
    assert len(origins) == 1, origins
    assert not complaints
