"""autoevals at its quickest: the OpenAI client on aiohttp, under uvloop."""

import asyncio

import uvloop
from autoevals import LLMClassifier
from openai import AsyncOpenAI, DefaultAioHttpClient
from peer_job import KEY, MODEL, QUESTION, read_job, report


async def judge_all(url: str, records: list[dict[str, str]], concurrency: int) -> int:
    waiting = iter(records)

    async def work(judge: LLMClassifier) -> int:
        judged = 0
        for record in waiting:
            result = await judge.eval_async(input=record["prompt"], output=record["response"])
            judged += result.score is not None
        return judged

    async with AsyncOpenAI(base_url=url, api_key=KEY, http_client=DefaultAioHttpClient()) as client:
        # Three braces, so that the text is not escaped as HTML.
        template = QUESTION.format(prompt="{{{input}}}", response="{{{output}}}")
        judge = LLMClassifier("done", template, {"yes": 1, "no": 0}, model=MODEL, client=client)
        return sum(await asyncio.gather(*(work(judge) for _ in range(concurrency))))


if __name__ == "__main__":
    url, records, concurrency = read_job()
    report(uvloop.run(judge_all(url, records, concurrency)), len(records))
