"""phoenix-evals through its own executor, on aiohttp and uvloop, with no progress bar."""

import os

os.environ["OTEL_SDK_DISABLED"] = "true"
os.environ["PHOENIX_TELEMETRY_ENABLED"] = "false"

import pandas
import uvloop
from openai import DefaultAioHttpClient
from peer_job import KEY, MODEL, QUESTION, read_job, report
from phoenix.evals import LLM, async_evaluate_dataframe, create_classifier


async def judge_all(url: str, records: list[dict[str, str]], concurrency: int) -> int:
    async with DefaultAioHttpClient() as client:
        llm = LLM(
            provider="openai",
            model=MODEL,
            base_url=url,
            api_key=KEY,
            initial_per_second_request_rate=1_000_000,  # by default it throttles itself
            async_client_kwargs={"http_client": client},
        )
        judge = create_classifier(
            name="done", prompt_template=QUESTION, llm=llm, choices={"yes": 1, "no": 0}
        )
        results = await async_evaluate_dataframe(
            dataframe=pandas.DataFrame(records),
            evaluators=[judge],
            concurrency=concurrency,
            hide_tqdm_bar=True,
        )
    return int(results["done_score"].notna().sum())


if __name__ == "__main__":
    url, records, concurrency = read_job()
    report(uvloop.run(judge_all(url, records, concurrency)), len(records))
