"""The plugin as users meet it: in a pytest process of their own."""

import os
import subprocess
import sys

import pytest
from support import KEY, environment, judge, rows, settings

from venire import SetupError, Venire
from venire.mock import Answer, Failure, MockProvider
from venire.testing import NotRecorded, Replay, recording

SUITE = """
import pytest
from venire import Venire
from venire.testing import assert_passes

venire = Venire()

@pytest.mark.parametrize("city", ["Paris", "paris"])
def test_answer(venire_replay, city):
    assert_passes(venire.judge_sync({"prompt": "Capital of France?", "response": city}))

def test_swallowed(venire_replay):
    try:
        venire.judge_sync({"prompt": "Capital of France?", "response": "Lyon"})
    except Exception:
        pass
"""


def run_pytest(project, *arguments, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error", "-p", "no:asyncio", *arguments]
    environ = os.environ | variables
    done = subprocess.run(command, cwd=project.folder, env=environ, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_an_unrelated_run_loads_the_plugin_and_nothing_else(project):
    (project.folder / "test_other.py").write_text("""
import sys

def test_other():
    ours = {name for name in sys.modules if name.split(".")[0] == "venire"}
    assert ours == {"venire", "venire.testing", "venire.testing.plugin"}
    assert not {"respx", "httpx", "pydantic", "msgspec", "anyio"} & set(sys.modules)
""")
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "1 passed" in run_pytest(project, "-p", "venire", **alone)


def test_record_once_and_replay_with_no_key(project):
    project.configure(settings(judge(self_consistency_k=3)))
    (project.folder / "test_app.py").write_text(SUITE)
    output = run_pytest(project)
    assert "2 failed, 1 passed, 1 error" in output
    assert "Nothing has been recorded yet: run pytest with --venire-record" in output

    real = MockProvider(Answer(True, f"It is right, and here is {KEY}."), key=KEY)
    with real.serve() as url:
        assert "3 passed" in run_pytest(project, "--venire-record", **environment(url))
        assert "3 passed" in run_pytest(project, "--venire-record", **environment(url))
    assert len(real.calls) == 6
    files = list(project.folder.glob("recordings/test_app/*.json"))
    assert len({file.name.lower() for file in files}) == 3
    for text in (file.read_text() for file in files):
        assert "It is right" in text
        assert not any(secret in text for secret in (KEY, "127.0.0.1", "JUDGE_", "France"))
    assert "3 passed" in run_pytest(project)
    assert not project.store.exists()


def test_a_changed_question_is_not_answered_from_the_old_recording(tmp_path):
    file, (record,) = tmp_path / "replies.json", rows(1)
    transport = MockProvider(False).transport()
    with Replay(file, record=True):
        Venire(settings(), environ=environment(), transport=transport).judge_sync(record)
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    with Replay(file):
        assert Venire(settings()).judge_sync(record).passed is False
    with pytest.raises(NotRecorded, match="have changed"), Replay(file):
        Venire(settings(judge(criteria="Is it kind?"))).judge_sync(record)
    file.write_text("<<<<<<< HEAD")
    with pytest.raises(SetupError, match="record again"):
        Replay(file)


def test_a_recording_is_private_and_obeys_capture_reasons(tmp_path):
    file, (record,) = tmp_path / "replies.json", rows(1)
    config = settings() | {"dashboard": {"capture": {"reasons": False}}}
    transport = MockProvider(lambda _: Answer(False, 'It says "SECRET".')).transport()
    with Replay(file, record=True):
        Venire(config, environ=environment(), transport=transport).judge_sync(record)
    assert "SECRET" not in file.read_text() and file.stat().st_mode & 0o777 == 0o600
    with Replay(file):
        assert Venire(config).judge_sync(record).passed is False


def test_the_cap_holds_over_all_the_tests_that_record(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_spent_on_recording", recording.Counter())
    real = MockProvider()
    venire = Venire(settings(judge(cap=0.01)), environ=environment(), transport=real.transport())
    for test in range(4):
        with Replay(tmp_path / f"{test}.json", record=True):
            venire.score(rows(50)).summary_sync()
    assert 0.003 < real.bill.usd <= 0.01


def test_a_refusal_is_recorded_and_a_passing_fault_is_not(tmp_path):
    real = MockProvider()
    real.script(Failure(429, retry_after=0), times=1)
    real.script(Failure("too_long"), containing="<1>")
    venire = Venire(settings(), environ=environment(), transport=real.transport())
    for record in (True, False):
        with Replay(tmp_path / "replies.json", record=record):
            assert [venire.judge_sync(row).cause for row in rows(2)] == [None, "too_long"]
    assert len(real.calls) == 3
