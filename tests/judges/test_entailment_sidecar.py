"""Opt-in: VENIRE_ENTAILMENT_SIDECAR is a Python with the example's requirements, or its URL."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from support import PANEL, panel, settings, wait_for

from venire.mock import MockProvider

EXAMPLE = Path(__file__).parents[2] / "examples" / "sidecar"
SIDECAR = os.environ.get("VENIRE_ENTAILMENT_SIDECAR", "")
pytestmark = [
    pytest.mark.skipif(not SIDECAR, reason="set VENIRE_ENTAILMENT_SIDECAR"),
    pytest.mark.timeout(900),
]


@pytest.fixture(scope="module")
def nli_url():
    if SIDECAR.startswith("http"):
        yield SIDECAR
        return
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_up():
        assert server.poll() is None, "the sidecar did not start"
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([SIDECAR, EXAMPLE / "entailment.py", "--port", str(port)]) as server:
        try:
            wait_for(is_up, 600)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def score(project, nli_url, log, config=EXAMPLE / "venire.yaml", **more):
    command = ("score", log, "-c", config, "--store", project.store, "--concurrency", 2)
    run = project.run(*command, "--out", "-", env={"NLI_URL": nli_url}, **more)
    return {row["req_id"]: row for row in map(json.loads, run.stdout.splitlines())}


def test_the_example_tells_supported_answers_from_the_rest(project, nli_url):
    outcomes = score(project, nli_url, EXAMPLE / "answers.jsonl")
    assert {name: row["pass"] for name, row in outcomes.items()} == {
        **dict.fromkeys(("supported", "from-a-tool", "same-answer"), True),
        **dict.fromkeys(("wrong-number", "one-invented-claim", "other-answer"), False),
    }
    assert "courier" in outcomes["one-invented-claim"]["reason"]
    print({name: round(row["value"], 3) for name, row in outcomes.items()})


def test_long_odd_and_incomplete_records(project, nli_url):
    fact = "The shop closes at six."
    filler = " ".join(f"Aisle {n} has tools." for n in range(120))
    records = [
        {"id": "late", "context": f"{filler} {fact}", "response": fact},
        {"id": "markup", "context": f"<s>Sale!</s> {fact}", "response": fact},
        {"id": "endless", "context": fact, "response": "and so on " * 500},
        {"id": "bare", "prompt": "When?", "response": fact},
    ]
    outcomes = score(project, nli_url, project.log(records)).values()
    assert [row["cause"] or row["pass"] for row in outcomes] == [
        *(True, True, "too_long", "provider_error")
    ]


def test_it_casts_the_deciding_vote_on_a_panel(project, nli_url):
    members = [*PANEL[:2], {"sidecar_endpoint_env": "NLI_URL", "timeout": "5m"}]
    project.configure(settings(panel(models=members, method="reference")))
    with MockProvider(lambda request: request.model == PANEL[0]).serve() as url:
        outcomes = score(project, nli_url, EXAMPLE / "answers.jsonl", "venire.yaml", url=url)
    assert (outcomes["same-answer"]["pass"], outcomes["other-answer"]["pass"]) == (True, False)
