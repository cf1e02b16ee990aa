import asyncio

from venire import Record, Venire

CONFIG = {
    "evals": {
        "evaluators": [
            {"id": "fits-a-text-message", "sample_rate": 1, "params": {"most": 160}},
            {
                "id": "judge-task-completion",
                "sample_rate": 1,
                "max_usd_per_day": 0.5,
                "judge": {
                    "external": "allow",
                    "model": "claude-haiku-4-5",
                    "api_key_env": "ANTHROPIC_API_KEY",
                },
            },
        ]
    }
}

CHATS = [
    ("When do you open on Sunday?", "At ten."),
    ("Is there parking?", "Yes, behind the shop. " * 9),
    ("Do you repair tyres?", "Our newsletter comes out on Fridays."),
]


def fits(record: Record, most: int) -> tuple[bool, str]:
    length = len(record.response)
    return length <= most, f"{length} characters"


async def traffic():
    """Stands for a queue, a database or a log that you follow."""
    for number, (question, answer) in enumerate(CHATS, 1):
        yield {"id": f"chat-{number}", "prompt": question, "response": answer}


async def main() -> None:
    venire = Venire(CONFIG, checks={"fits-a-text-message": fits})

    run = venire.score(traffic())
    async for outcome in run:
        if not outcome.passed:
            print(outcome.req_id, outcome.evaluator, outcome.cause or "fail", outcome.reason)
    for name, result in (await run.summary()).evaluators.items():
        if result.interval:
            low, high = result.interval
            print(f"{name}: {result.pass_rate:.0%} pass ({low:.0%} to {high:.0%})")

    record = {"prompt": "Do you sell helmets?", "response": "Yes, from 30 euros."}
    outcome = await venire.judge(record, "judge-task-completion")
    print("One more:", outcome.passed, outcome.reason)


asyncio.run(main())
