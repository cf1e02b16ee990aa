"""A real LiteLLM proxy and the real Langfuse SDK, set up by the manual's text, feed the daemon."""

import os
import re
import shlex
from pathlib import Path
from string import Template

import anyio
import httpx
import pytest
import yaml
from producers import apps
from producers.upstream import upstream
from serving import TOKENS, in_process, until
from support import judge, settings

from venire.mock import Failure, MockProvider
from venire.service.routes import requests

PYTHON = os.environ.get("VENIRE_PRODUCERS")
MANUAL = Path(__file__).parents[2] / "docs" / "daemon.md"
pytestmark = [
    pytest.mark.asyncio,
    pytest.mark.skipif(not PYTHON, reason="set VENIRE_PRODUCERS, as for test_producers.py"),
]


def recipe(heading, language, url):
    section = MANUAL.read_text().partition(f"\n### {heading}\n")[2].partition("\n### ")[0]
    (block,) = re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)
    assert set(re.findall(r"https?://[^/\s]+", block)) <= {"http://127.0.0.1:8787"}
    return block.replace("http://127.0.0.1:8787", url)


def exported(heading, url):
    words = shlex.split(Template(recipe(heading, "sh", url)).substitute(TOKENS), comments=True)
    return dict(word.split("=", 1) for word in words if word != "export")


async def test_litellm_loses_no_call_to_a_size_limit_or_a_full_backlog(project, monkeypatch):
    monkeypatch.setattr(requests, "MOST_LIST_BYTES", 2**20)  # four calls together would be over it
    provider, ids = MockProvider(Failure(503)), set()
    unpaced = judge(cap=1000)
    config = settings(unpaced, backlog={"max_requests": 10})
    async with in_process(project, config, provider, haste=20) as daemon:
        additions = yaml.safe_load(recipe("LiteLLM", "yaml", daemon.url))
        env = exported("LiteLLM", daemon.url)
        with (
            upstream() as model,
            apps.gateway(PYTHON, project.folder, model, additions, env) as url,
        ):
            key = {"Authorization": "Bearer sk-made-up"}
            async with httpx.AsyncClient(headers=key, timeout=200, trust_env=False) as client:
                for number in range(100):
                    asked = [{"role": "user", "content": f"{number}: " + "Go on. " * 44_000}]
                    body = {"model": "chat-plain", "messages": asked}
                    reply = await client.post(f"{url}/chat/completions", json=body)
                    ids.add(reply.raise_for_status().json()["id"])
            labels = {"door": "requests", "code": "backlog_full"}
            counter = daemon.service.metrics.registry.get_sample_value
            await until(lambda: counter("venire_rejected_total", labels))
            provider.script(True)
            daemon.reload(settings(unpaced))
            with anyio.fail_after(90):
                while len(project.outcomes()) < 100:
                    await anyio.sleep(1)
    assert sorted(o.req_id for o in project.outcomes()) == sorted(ids)
    assert {o.status for o in project.outcomes()} == {"scored"}


LANGFUSE_APP = """
import base64, sys
from play import refuse_the_outside
sys.addaudithook(refuse_the_outside)

from langfuse import get_client
from langfuse.openai import OpenAI

langfuse = get_client()
assert langfuse.auth_check()
image = "data:image/png;base64," + base64.b64encode(b"a picture").decode()
parts = [{"type": "text", "text": "And this?"}, {"type": "image_url", "image_url": {"url": image}}]
for content in ("What is in stock?", parts):
    with langfuse.start_as_current_observation(name="handle") as span:
        asked = [{"role": "user", "content": content}]
        OpenAI().chat.completions.create(model="chat-plain", messages=asked)
        span.score(name="thumb", value=1)
        print(span.trace_id)
langfuse.shutdown()
"""


async def test_the_langfuse_sdk_logs_nothing_and_its_calls_are_judged(project, caplog):
    check = settings({"id": "code-output-nonempty", "sample_rate": 1})
    async with in_process(project, check) as daemon:
        with upstream() as model:
            env = exported("Langfuse SDK", daemon.url) | {
                "PYTHONPATH": str(apps.PLAY.parent),
                "OPENAI_API_KEY": "sk-made-up",
                "OPENAI_BASE_URL": f"{model.url}/model/v1",
            }
            app = await anyio.run_process([PYTHON, "-c", LANGFUSE_APP], env=env, check=False)
        assert (app.returncode, app.stderr.decode()) == (0, "")
        await daemon.drained()
    assert sorted((o.trace_id, o.evaluator, o.value) for o in project.outcomes()) == [
        (it, evaluator, 1)
        for it in sorted(app.stdout.decode().split())
        for evaluator in ("code-output-nonempty", "langfuse/thumb")
    ]
    assert "Rejected" not in caplog.text
