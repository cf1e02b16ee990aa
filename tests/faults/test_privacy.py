"""Nothing leaves without consent, and secrets and bodies turn up nowhere."""

import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest
from serving import as_command
from support import JUDGE, environment, judge, rows, settings, wait_for

from venire.cli import commands
from venire.mock import Answer, Failure, MockProvider

CHECK = {"id": "code-output-nonempty", "sample_rate": 1}
EVIDENCE = {
    "drift": {"detectors": ["psi-window-v1"]},
    "calibration": {"quality": {"enabled": True, "confidence": 0.9}},
}
EVERY_COMMAND = [
    "init -c other.yaml",
    "schema",
    "demo",
    "advise --oracle rubric --graders sample --systems paired",
    "check",
    "check --live",
    "score log.jsonl --dry-run",
    "score log.jsonl --out out.jsonl",
    "score more.jsonl --batch --json",
    "score --stored",
    "compare log.jsonl more.jsonl",
    "batches --collect",
    "label labels.jsonl",
    "validate",
    f"tune {JUDGE} log.jsonl --out tuned.yaml",
    f"failures {JUDGE}",
    "calibrate",
    "drift",
    "report",
    "report --html report.html",
    "view log.jsonl --port 0",
    "outcomes",
    "runs",
    "spend",
    "store export export.jsonl --bodies",
    "store import export.jsonl",
    "pull phoenix --out pulled.jsonl",
    "purge --id r0",
    "serve --port 0",
]


def write_inputs(project, marker=""):
    for name, start in (("log.jsonl", 0), ("more.jsonl", 100)):
        project.log([r | {"response": r["response"] + marker} for r in rows(30, start)], name)
    project.log([{"id": f"r{n}", "label": "pass"} for n in range(30)], "labels.jsonl")


def run_watched(project, command, env):
    """Gives the exit status, and all that was printed."""
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("watch_sockets.py"), *command.split()],
        cwd=project.folder,
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        output = ""
        if "--port" in command:
            while "http://" not in output and (line := process.stdout.readline()):
                output += line
            process.terminate()
        output += process.stdout.read()
    assert "Traceback" not in output and "unexpected" not in output, (command, output)
    return process.returncode, output


def test_the_list_has_every_command():
    names = {module.name for module in pkgutil.iter_modules(commands.__path__)}
    assert names == {command.split()[0] for command in EVERY_COMMAND}


def test_without_consent_no_command_reaches_out(project):
    project.configure(settings(CHECK | {"id": JUDGE, "use": CHECK["id"]}, **EVIDENCE))
    write_inputs(project)
    for command in EVERY_COMMAND:
        status, output = run_watched(project, command, environment())
        assert "OUTBOUND" not in output, command
        assert status == (2 if command.startswith(("label", "tune", "pull")) else 0), (
            command,
            output,
        )


def test_a_judge_that_lacks_consent_is_never_called(project):
    write_inputs(project)
    with MockProvider().serve() as url:
        for consent, called in ((True, False), ("allow", True)):
            evaluator = judge()
            evaluator["judge"]["external"] = consent
            project.configure(settings(evaluator))
            for command in ("score log.jsonl", "check --live"):
                assert ("OUTBOUND" in run_watched(project, command, environment(url))[1]) == called


KEY, PLACE, BODY = "canary-key-5b1e", "canary-place-77aa", "canary-body-c93d"


def gossip(provider, url, *, of_bodies):
    """A provider that repeats what it should not, in each way that it can."""
    words = f"Trouble with {KEY} at {url}" + f" about {BODY}" * of_bodies
    provider.script(Failure(400, message=words), containing="<3>")
    provider.script(Failure(500, message=words), containing="<4>", times=1)
    provider.script(Answer(text=words), containing="<5>")
    provider.script(Answer(text=words, stop="refused"), containing="<6>")
    provider.script(Answer(False, words), containing="<7>")
    provider.script(Failure(400, message=words), containing="<103>")
    provider.script(Answer(text=words), containing="<105>")
    return words


def assert_nowhere(secrets, project, outputs):
    inputs = ("log.jsonl", "more.jsonl")
    files = [f for f in project.folder.rglob("*") if f.is_file() and f.name not in inputs]
    texts = outputs | {file.name: file.read_text("latin-1") for file in files}
    assert [(s, where) for where, text in texts.items() for s in secrets if s in text] == []


def test_no_command_shows_or_stores_a_key_an_endpoint_or_a_body(project):
    project.configure(settings(judge(), **EVIDENCE))
    write_inputs(project, BODY)
    provider = MockProvider()
    with provider.serve() as origin:
        url = f"{origin}/v1/messages?tenant={PLACE}"
        words = gossip(provider, url, of_bodies=False)
        env = {"JUDGE_KEY": KEY, "JUDGE_URL": url}
        outputs = {command: run_watched(project, command, env)[1] for command in EVERY_COMMAND}
        provider.script(Failure("bad_key", message=words))
        outputs["stopped"] = run_watched(project, "score log.jsonl --retry-failed", env)[1]
    assert "Trouble with" in outputs["stopped"]
    assert any(call.batch and BODY in call.text for call in provider.calls)
    assert_nowhere([KEY, PLACE, origin, BODY], project, outputs)


@pytest.mark.parametrize("reasons", [True, False])
def test_the_daemon_logs_counts_and_keeps_none_of_them(project, reasons):
    project.configure(settings() | {"dashboard": {"capture": {"reasons": reasons}}})
    write_inputs(project, BODY)
    provider = MockProvider()
    with provider.serve() as origin:
        url = f"{origin}/v1/messages?tenant={PLACE}"
        words = gossip(provider, url, of_bodies=True)
        provider.script(Failure("bad_key", message=words), containing="<9>", times=1)
        with as_command(project, url=url, env={"JUDGE_KEY": KEY}) as daemon:
            body = (project.folder / "log.jsonl").read_text() + json.dumps({"prompt": [BODY]})[:-3]
            outputs = {"intake": daemon.client.post("/v1/requests", content=body).text}
            wait_for(lambda: len(daemon.client.get("/v1/outcomes").json()["outcomes"]) == 30)
            outputs |= {path: daemon.client.get(path).text for path in ("/metrics", "/readyz")}
            outcomes = daemon.client.get("/v1/outcomes", params={"evaluator": JUDGE}).text
            assert daemon.stop() == 0
    assert "evaluator_stopped" in [line["action"] for line in daemon.log()]
    assert_nowhere([KEY, PLACE, origin], project, outputs | {"outcomes": outcomes})
    if reasons:  # a reason may quote the text, so the store may
        assert BODY not in str(outputs) + daemon.log_file.read_text()
    else:
        assert_nowhere([BODY], project, outputs | {"outcomes": outcomes})
