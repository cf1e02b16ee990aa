"""Opt-in: a llama.cpp server with the key `test-key` and the model `smollm2`."""

import json
import os
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from support import JUDGE, judge, panel, rows, seat, settings

from venire.mock import Answer, MockProvider

SERVER = os.environ.get("VENIRE_REAL_SERVER")
DATA = os.environ.get("VENIRE_REFERENCE_DATA")
pytestmark = pytest.mark.skipif(not SERVER, reason="set VENIRE_REAL_SERVER")


@pytest.fixture
def relay():
    """Passes calls on unchanged, and adds up the tokens that the server reports."""
    tokens = Counter()

    class Relay(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            headers = self.headers.items()
            reply = httpx.post(SERVER + self.path, content=body, headers=headers, timeout=200)
            tokens.update({k: n for k, n in reply.json()["usage"].items() if isinstance(n, int)})
            self.send_response(reply.status_code)
            self.send_header("content-length", str(len(reply.content)))
            self.end_headers()
            self.wfile.write(reply.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", tokens
        server.shutdown()


def smollm(**block):
    return judge(model="smollm2", timeout="200s", **block)


def score(project, url, records, evaluator):
    project.configure(settings(evaluator))
    command = ("score", project.log(records), "--json", "--concurrency", "2")
    run = project.run(*command, url=url, env={"JUDGE_KEY": "test-key"})
    return [*json.loads(run.stdout)["evaluators"].values()][-1]


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
def test_recorded_tokens_match_the_servers(project, relay, path):
    url, tokens = relay
    records = rows(8)
    if DATA:
        lines = Path(DATA, "pointwise_nq301.jsonl").read_text().splitlines()
        records = [json.loads(line) for line in lines[:8]]
    result = score(project, url + path, records, smollm(max_output_tokens=200))
    (day,) = project.spend()
    inputs = ("prompt_tokens", "input_tokens", "cache_read_input_tokens")
    assert day.input_tokens == sum(tokens[name] for name in inputs) > 0
    assert day.output_tokens == tokens["completion_tokens"] + tokens["output_tokens"] > 0
    assert (day.calls, day.forfeited, result["stopped"]) == (8, 0, None)
    # The model is too small always to give a verdict, but nothing else may go wrong.
    assert set(result["causes"]) <= {"truncated", "unreadable_reply"}
    print(path, dict(tokens), result["scored"], result["causes"])


# The server answers to any name, so one model can take every seat.
SEATS = [seat(name, family=name, timeout="200s") for name in ("one", "two", "three")]
STAGES = [
    {"id": "exact", "use": "code-exact-match", "settles": "pass"},
    {"id": "model", "judge": smollm(method="reference")["judge"]},
]
METHODS = {  # not `claims`: the model is too small to do more than copy the reply's form
    "bool": smollm(),
    "reference": smollm(method="reference"),
    "pairwise": smollm(method="pairwise"),
    "rubric": smollm(method="pointwise-rubric", rubric={"id": "helpfulness"}),
    "prompt": smollm(
        prompt="Pass {{ response }} if it answers {{ prompt }} as {{ reference }} does.",
        examples=[{"prompt": "2+2?", "response": "5", "reference": "4", "label": "fail"}],
    ),
    "yes-fails": smollm(criteria="Is the response rude?", yes_fails=True),
    "checklist": smollm(
        method="checklist", criteria={"right": "It is right.", "kind": "It is kind."}
    ),
    "classify": smollm(method="classify", categories={"city": "Names a city.", "other": "Else."}),
    "samples": smollm(self_consistency_k=3),
    "panel": panel(models=SEATS, method="reference", early_stop=True),
    "cascade": {"id": JUDGE, "sample_rate": 1, "max_usd_per_day": 1, "cascade": {"stages": STAGES}},
}


@pytest.mark.parametrize("method", METHODS)
def test_each_method_gets_verdicts(project, method):
    pair = {"response_a": "Paris.", "response_b": "Rome.", "reference": "Paris"}
    records = [
        {"id": str(n), "prompt": f"{n}. What is the capital of France?", "response": "Paris."}
        | pair
        for n in range(4)
    ]
    result = score(project, SERVER + "/v1/chat/completions", records, METHODS[method])
    assert result["scored"] + result["abstained"] > 0
    assert set(result["causes"]) <= {"truncated", "flipped", "seat_failed"}
    print(method, result["scored"], result["causes"])


def test_themes_are_proposed_and_fails_sorted_into_them(project):
    reasons = [
        "It gives the wrong refund.",
        "It is rude to the customer.",
        "It ignores the question.",
    ]
    provider = MockProvider()
    for n, reason in enumerate(reasons):
        provider.script(Answer(False, reason), containing=f"<{n}>")
    project.configure(settings(smollm()))
    with provider.serve() as url:  # the model is too small to give reasons worth reading
        project.run("score", project.log(rows(3)), url=url + "/v1/chat/completions")
    command = "failures", JUDGE, "--themes", "--json", "--concurrency", "2"
    run = project.run(*command, url=f"{SERVER}/v1/chat/completions", env={"JUDGE_KEY": "test-key"})
    found = json.loads(run.stdout)["themes"]
    assert found, run.stderr
    assert sum(it["n"] for it in found["themes"]) + sum(found["unsorted"].values()) == 3
    assert set(found["unsorted"]) <= {"truncated", "unreadable_reply"}
    print(found)
