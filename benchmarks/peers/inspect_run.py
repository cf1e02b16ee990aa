"""inspect-ai at its lightest: one generation a sample, aiohttp, uvloop, no sample log."""

import asyncio
import json
import os
import tempfile

os.environ.pop("INSPECT_TELEMETRY", None)

import uvloop
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import TaskState
from openai import DefaultAioHttpClient
from peer_job import KEY, MODEL, QUESTION, read_job, report

FORM = '\n\nReply in JSON: {"reason": "...", "pass": true or false}'


@scorer(metrics=[accuracy()])
def verdict() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        return Score(value=json.loads(state.output.completion)["pass"])

    return score


def judge_all(url: str, records: list[dict[str, str]], concurrency: int) -> int:
    samples = [Sample(QUESTION.format(**record) + FORM) for record in records]
    client = DefaultAioHttpClient()
    model = get_model(
        f"openai/{MODEL}", base_url=url, api_key=KEY, responses_api=False, http_client=client
    )
    with tempfile.TemporaryDirectory() as logs:
        [log] = eval(
            Task(samples, scorer=verdict()),
            model=model,
            max_connections=concurrency,
            max_retries=2,
            fail_on_error=False,
            display="none",
            log_dir=logs,
            log_samples=False,
            log_realtime=False,
            score_display=False,
            ctl_server=False,
        )
    return log.results.completed_samples if log.results else 0


if __name__ == "__main__":
    url, records, concurrency = read_job()
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    report(judge_all(url, records, concurrency), len(records))
