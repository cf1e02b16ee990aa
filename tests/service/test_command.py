import json
import os
import random
import signal
import socket
import threading
from collections import Counter
from contextlib import suppress

import httpx
import pytest
from serving import TOKENS, as_command
from support import JUDGE, KEY, judge, rows, settings, wait_for

from venire.mock import Failure, MockProvider
from venire.store import Store
from venire.store.daemon.queue import backlogs

KILLS = 20 if os.environ.get("VENIRE_LONG") else 2


def post(daemon, records):
    return daemon.client.post("/v1/requests", json={"requests": records}).raise_for_status()


def actions(daemon):
    return [line["action"] for line in daemon.log()]


def waiting(project):
    with Store(project.store) as store, store.reading() as db:
        return sum(backlogs(db).values())


def test_the_made_token_is_private_and_kept(project):
    project.configure()
    file, none = project.store.with_name("admin-token"), dict.fromkeys(TOKENS, "")
    tokens = set()
    for _ in range(2):
        with as_command(project, env=none) as daemon:
            tokens.add(token := file.read_text().strip())
            assert daemon.url.startswith("http://127.0.0.1:")
            assert daemon.client.get("/metrics").status_code == 401
            headers = {"Authorization": f"Bearer {token}"}
            assert daemon.client.get("/metrics", headers=headers).status_code == 200
            assert token not in daemon.log_file.read_text()
    assert (len(tokens), file.stat().st_mode & 0o777) == (1, 0o600)


def test_what_keeps_it_from_starting_is_named(project):
    project.configure()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = project.run("serve", "--port", taken.getsockname()[1])
    keyless = project.run("serve", "--port", 0, env={"JUDGE_KEY": ""})
    assert (busy.returncode, keyless.returncode, keyless.stdout) == (2, 2, "")
    assert "--port" in busy.stderr
    assert "JUDGE_KEY" in keyless.stderr


def test_sighup_reloads_and_sigterm_keeps_the_calls_in_flight(project):
    provider = MockProvider(latency=0.5)
    project.configure(settings(judge(rate=0)))
    with provider.serve() as url, as_command(project, "--concurrency", 4, url=url) as daemon:
        project.configure(settings(judge(rate=1)))
        daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "reloaded" in actions(daemon))
        assert "venire_reload_refused 0.0" in daemon.client.get("/metrics").text
        (project.folder / "venire.yaml").write_text("evals: {evaluators: [{id: x}]}")
        daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "reload_refused" in actions(daemon))
        assert "venire_reload_refused 1.0" in daemon.client.get("/metrics").text
        post(daemon, rows(200))
        wait_for(lambda: provider.in_flight)
        assert daemon.stop() == 0
    assert 0 < len(project.outcomes()) == len(provider.calls) == 200 - waiting(project)
    assert [day.forfeited + day.held for day in project.spend()] == [0]
    assert daemon.log()[-1]["backlog"] == waiting(project) > 0


def test_after_a_clean_stop_no_file_or_log_holds_judged_text(project):
    chance = random.Random(1)
    provider = MockProvider(latency=lambda _: chance.random() / 50)
    provider.script(Failure("no_credit"), model="gpt-6-luna")
    stuck = judge(id="stuck", model="gpt-6-luna", criteria="Polite?") | {"where": {"tags": ["x"]}}
    project.configure(settings(judge(cap=100), stuck))

    def record(n):
        word = "STILL-WAITING " if n % 9 == 0 else "CONFIDENTIAL "
        size = chance.choice([1, 3, 10, 30, 100, 500])
        tags = ["x"] if n % 9 == 0 else []
        return {"id": f"r{n}", "prompt": word, "response": f"{n} {word * size}", "tags": tags}

    # Another program has the store open, so SQLite does not remove its log by itself.
    with provider.serve() as url, as_command(project, url=url) as daemon, Store(project.store):
        for start in range(0, 1800, 100):
            post(daemon, [record(n) for n in range(start, start + 100)])
        wait_for(lambda: waiting(project) == 200)
        assert daemon.stop() == 0
        kept = b"".join(file.read_bytes() for file in project.store.parent.iterdir())
    assert b"STILL-WAITING" in kept
    assert b"CONFIDENTIAL" not in kept
    assert "evaluator_stopped" in actions(daemon)
    for secret in ("CONFIDENTIAL", "STILL-WAITING", KEY, url, "admin-token"):
        assert secret not in daemon.log_file.read_text()


@pytest.mark.timeout(900)
def test_kill_9_under_load_loses_nothing_doubles_nothing_and_keeps_the_cap(project):
    """VENIRE_LONG=1 kills it 20 times."""
    provider, cap = MockProvider(latency=0.02), KILLS / 8
    check = {"id": "code-output-nonempty", "sample_rate": 1}
    project.configure(settings(judge(cap=cap), check, pacing={"enabled": False}))
    log, chance = project.folder / "app.jsonl", random.Random(KILLS)
    accepted = []

    def send(daemon):
        with suppress(httpx.TransportError), log.open("a") as stream:
            while True:
                batch = rows(20, len(accepted))  # an unanswered batch is sent again
                post(daemon, batch[:15])
                print(*map(json.dumps, batch[15:]), sep="\n", file=stream, flush=True)
                accepted.extend(row["id"] for row in batch)

    with provider.serve() as url:
        for _ in range(KILLS):
            with as_command(project, "--follow", log, url=url) as daemon:
                enough = len(accepted) + chance.randrange(400, 800)
                sender = threading.Thread(target=send, args=[daemon])
                sender.start()
                wait_for(lambda enough=enough: len(accepted) > enough)
                daemon.process.kill()
                sender.join()
        with as_command(project, "--follow", log, url=url) as daemon:
            last = rows(20, len(accepted))
            post(daemon, last[:15])
            with log.open("a") as stream:
                print(*map(json.dumps, last[15:]), sep="\n", file=stream)
            accepted.extend(row["id"] for row in last)
            wait_for(
                lambda: not waiting(project) and len(project.outcomes()) >= 2 * len(accepted), 300
            )
            assert daemon.stop() == 0
    outcomes = project.outcomes()
    expected = Counter((name, each) for name in accepted for each in (JUDGE, check["id"]))
    assert Counter((o.req_id, o.evaluator) for o in outcomes) == expected
    fates = Counter(o.cause or o.status for o in outcomes if o.evaluator == JUDGE)
    assert fates.keys() == {"scored", "budget"}
    assert 0 < provider.bill.usd <= project.used_usd() <= cap
    print(f"{len(accepted)} accepted, {dict(fates)}, billed {provider.bill.usd} of {cap}")


def test_captured_traffic_can_be_scored_again_by_a_new_judge(project):
    provider, capture = MockProvider(), {"capture": {"request": True, "response": True}}
    project.configure(settings() | {"dashboard": capture})
    with provider.serve() as url:
        with as_command(project, url=url) as daemon:
            post(daemon, rows(5))
            wait_for(lambda: not waiting(project))
            assert daemon.stop() == 0
        project.configure(settings(judge(model="gpt-6-luna")) | {"dashboard": capture})
        again = project.run("score", "--stored", "--json", url=url)
    assert json.loads(again.stdout)["evaluators"][JUDGE]["scored"] == 5


def test_a_second_signal_gives_up_a_call_that_hangs(project):
    provider = MockProvider(Failure("hang"))
    project.configure()
    with provider.serve() as url, as_command(project, url=url) as daemon:
        post(daemon, rows(1))
        wait_for(lambda: provider.in_flight)
        daemon.process.terminate()
        wait_for(lambda: "stopping" in actions(daemon))
        daemon.process.send_signal(signal.SIGINT)
        assert daemon.process.wait(15) == 0
    assert "error" not in {line["level"] for line in daemon.log()}
    assert waiting(project) == 1
    assert project.used_usd() >= provider.bill.usd > 0


def test_a_sighup_before_the_first_import_waits_for_the_start(project):
    project.configure()
    (project.folder / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "sys.addaudithook(lambda event, details: event == 'import' and details[0] == 'typer'"
        " and os.kill(os.getpid(), signal.SIGHUP))\n"
    )
    with as_command(project, env={"PYTHONPATH": str(project.folder)}) as daemon:
        wait_for(lambda: "reloaded" in actions(daemon))
        assert daemon.stop() == 0
