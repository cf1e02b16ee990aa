"""Seeded histories of faults, cut-off runs and midnights. VENIRE_BATCH_SEEDS runs more."""

import os
import random
from collections import Counter

import anyio
import pytest
from batching import MODELS, by_text, left_at_provider, mock, result, stored_batches
from support import panel, rows, seat, settings

from venire.budget import to_usd
from venire.budget.ledger import DAY
from venire.mock import Answer, Failure

STEPS = ("upload", "create", "list", "get", "results", "delete")


@pytest.mark.asyncio
@pytest.mark.parametrize("seed", range(int(os.environ.get("VENIRE_BATCH_SEEDS", 3))))
async def test_no_history_pays_twice_or_passes_the_cap(project, seed):
    chance = random.Random(seed)
    cap = chance.choice([0.03, 0.2])
    models = [MODELS["anthropic"], MODELS["openai"], MODELS["gemini"]]
    if chance.random() < 0.3:
        models[chance.randrange(3)] = seat("llama3.1:8b", provider="openai-compatible")
    config = settings(panel(cap, models=models, early_stop=chance.random() < 0.5))

    def answer(request):
        if request.batch and chance.random() < 0.1:
            return Failure(chance.choice(["expired", 500]))
        return Answer(by_text(request), reasoning_tokens=chance.randrange(400))

    provider = mock(answer, seconds=chance.choice([0, 100, 2000]))
    handle, countdown = provider.handle, 0

    def cut_off(incoming):
        nonlocal countdown
        is_live = incoming.path.endswith("/chat/completions")
        countdown -= not is_live
        if countdown == 0:
            run.cancel()
        return handle(incoming)

    provider.handle = cut_off
    records = rows(25) + [row | {"id": "copy" + row["id"]} for row in rows(5)]
    for attempt in range(40):
        troubled = attempt < 6
        countdown = chance.randrange(1, 40) if troubled else -1
        for _ in range(3 * troubled):
            failure = Failure(chance.choice(["disconnect", 500, 429]))
            after = failure.kind != 429 and chance.random() < 0.5
            provider.batches.fail(chance.choice(STEPS), failure, after=after)
        summary = None
        with anyio.CancelScope() as run:
            summary = await project.score(provider, records, config, batch=True)
        if summary and result(summary).scored == 30 and not stored_batches(project):
            break
        provider.clock.offset += chance.choice([0, 3600, DAY])
    assert result(summary).scored == 30
    paid = Counter((call.model, call.text) for call in provider.calls if call.usd)
    assert max(paid.values()) == 1
    days = project.spend(provider.clock)
    assert all(to_usd(day.used) <= cap for day in days)
    assert to_usd(sum(day.spent for day in days)) == pytest.approx(float(provider.bill.usd))
    assert left_at_provider(provider) == []
