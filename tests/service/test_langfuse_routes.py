"""tests/producers/test_recipes.py has the SDK itself."""

import pytest
from otlp_exports import CALL, CONTENT, LABELS, TRACE, span
from serving import in_process
from support import settings

pytestmark = pytest.mark.asyncio

KEYS = ("pk-any", "ingest-token")
TRACES = "/api/public/otel/v1/traces"


async def test_the_secret_key_is_the_ingest_token(project):
    _, export = span(CALL, LABELS | CONTENT)
    async with in_process(project) as daemon:
        for path in (TRACES, "/api/public/media", "/api/public/scores"):
            for key, status in (("mistyped", 401), ("read-token", 403)):
                reply = await daemon.client.post(path, json=export, auth=("pk-any", key))
                assert reply.status_code == status
        assert (await daemon.client.post(TRACES, json=export, auth=KEYS)).json() == {}
        await daemon.drained()
    assert [(o.req_id, o.status) for o in project.outcomes()] == [("resp-1", "scored")]


async def test_its_other_calls_succeed_and_dropped_scores_are_counted(project):
    async with in_process(project) as daemon:
        client = daemon.client
        assert (await client.get("/api/public/projects", auth=KEYS)).json()["data"]
        offer = await client.post("/api/public/media", json={"sha256Hash": "a+/" * 14}, auth=KEYS)
        assert offer.json() == {"mediaId": "a-_" * 7 + "a", "uploadUrl": None}
        assert (await client.post("/api/public/media", json=[], auth=KEYS)).status_code == 400
        assert (await client.post("/api/public/scores", json=[{}, {}], auth=KEYS)).is_success
        assert 'result="langfuse_score"} 2.0' in (await client.get("/metrics")).text


async def test_its_scores_are_kept_as_reported_outcomes(project):
    on_trace = {"traceId": TRACE, "timestamp": "2026-01-31T09:30:00Z"}
    scores = [
        on_trace | {"name": "thumb", "value": 1.0, "comment": "From ann@example.com"},
        on_trace | {"name": "stars", "value": 4.0, "observationId": CALL},
        {"name": "check", "value": "correct", "sessionId": "s1"},
        on_trace | {"name": "fix", "value": "Say it better.", "dataType": "CORRECTION"},
    ]
    async with in_process(project, settings(redact=True)) as daemon:
        await daemon.client.post(TRACES, json=span(CALL, LABELS | CONTENT)[1], auth=KEYS)
        await daemon.drained()
        for _ in range(2):
            await daemon.client.post("/api/public/scores", json=scores, auth=KEYS)
    kept = project.outcomes("source != 'venire'")
    assert [(o.evaluator, o.req_id, o.value, o.score, o.passed, o.basis) for o in kept] == [
        ("langfuse/thumb", TRACE, 1, None, None, "reported"),
        ("langfuse/stars", "resp-1", None, 4, None, "reported"),
        ("langfuse/check", "s1", None, None, True, "reported"),
    ]
    assert kept[0].ts.day == 31 and kept[0].reason.startswith("From [REDACTED_EMAIL_")
