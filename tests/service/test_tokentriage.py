"""The `tokentriage` SDK itself, against the /tt/ routes."""

from functools import partial

import anyio
import pytest
from serving import in_process
from support import judge, rows, settings
from tokentriage import ledger, management

from venire.evidence.judge_version import judges_of
from venire.evidence.labels.gold import gold_set
from venire.store.evidence.labels import stored_labels

pytestmark = pytest.mark.asyncio

OPEN = {"outcomes": {"api_enabled": True}}
SCORES = [{"metric": "faithful", "value": 0.8, "pass": True}, {"metric": "stars", "value": 4}]


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TOKENTRIAGE_ADMIN_TOKEN", "ingest-token")


async def sdk(daemon, function, *arguments):
    return await anyio.to_thread.run_sync(partial(function, *arguments, admin_url=daemon.url))


async def test_outcomes(project, caplog):
    async with in_process(project, settings(**OPEN)) as daemon:
        ack = await sdk(daemon, ledger.outcomes, "r0", SCORES, "judge", "ragas", "2")
    assert (ack.accepted, ack.refused, ack.results[0].basis) == (1, 1, "reported")
    assert ack.results[1].refusal.code == "invalid_field"
    assert [(o.evaluator, o.value, o.passed) for o in project.outcomes()] == [("ragas", 0.8, True)]
    assert "Rejected" not in caplog.text  # its probe is no lost body


async def test_feedback_is_gold_for_the_judge_that_asks_about_satisfaction(project):
    asks = judge(id="happy", criteria="Was the user happy?") | {"user_satisfaction": True}
    config = settings(judge(), asks, validation={"gold_sources": ["feedback"]}, **OPEN)
    async with in_process(project, config) as daemon:
        await daemon.post(rows(2))
        await daemon.drained()
        for req_id, is_ok in (("r0", True), ("r1", True), ("r1", False)):
            ack = await sdk(daemon, ledger.feedback, req_id, is_ok, "A note.")
        service = daemon.service
        labels = await service.reader.read(lambda db: stored_labels(db, "happy"))
        notes = await service.reader.read(lambda db: db.query("SELECT note FROM labels"))
        validation = service.config.settings.evals.validation
        gold = [
            await service.reader.read(gold_set, it, validation)
            for it in judges_of(service.config.plan)
        ]
    assert (ack.accepted, ack.req_id, ack.verdict, ack.source) == (True, "r1", "down", "api")
    assert {it.req_id: (it.source, it.passed) for it in labels} == {
        "r0": ("feedback", True),
        "r1": ("feedback", False),
    }
    assert notes == [("A note.",)] * 2
    assert [len(it.rows) for it in gold] == [0, 2]


async def test_the_management_client(project):
    def submit(admin_url):
        client = management.Client(admin_url=admin_url)
        named = {"req_id": "r0", "source": "judge", "evaluator": "ragas", "eval_ver": "2"}
        items = [named | {"metric": it["metric"], "value": it["value"]} for it in SCORES]
        return (
            client.outcomes.create(body={"outcomes": items}),
            client.feedback.create(body={"req_id": "r0", "verdict": "up"}),
        )

    async with in_process(project, settings(**OPEN)) as daemon:
        outcomes, feedback = await sdk(daemon, submit)
        labels = await daemon.service.reader.read(stored_labels, "satisfied")
    assert (outcomes.accepted, outcomes.refused, feedback.feedback.verdict) == (1, 1, "up")
    assert [(it.req_id, it.passed) for it in labels] == [("r0", True)]


async def test_errors_reach_its_user(project, monkeypatch):
    async with in_process(project) as daemon:
        with pytest.raises(ledger.LedgerError, match=r"evals\.outcomes\.api_enabled"):
            await sdk(daemon, ledger.outcomes, "r0", SCORES, "judge", "ragas", "2")
        with pytest.raises(ledger.LedgerError, match="no feedback endpoint"):
            await sdk(daemon, ledger.feedback, "r0", True)
        daemon.reload(settings(**OPEN))
        for body in ([], {"req_id": "r0", "verdict": ["up"]}, {"verdict": "up"}):
            assert (await daemon.client.post("/tt/api/v1/feedback", json=body)).status_code == 400
        monkeypatch.setenv("TOKENTRIAGE_ADMIN_TOKEN", "mistyped")
        with pytest.raises(ledger.AdminAuthRequired, match="rejected the token"):
            await sdk(daemon, ledger.feedback, "r0", True)
