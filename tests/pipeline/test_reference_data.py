"""Opt-in: recorded judges of public labelled data, replayed through the whole pipeline."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest
from support import JUDGE, judge, panel, settings

from venire.mock import MockProvider
from venire.sources import read_records

DATA = os.environ.get("VENIRE_REFERENCE_DATA")
needs_data = pytest.mark.skipif(not DATA, reason="set VENIRE_REFERENCE_DATA")


def load(name):
    return [json.loads(line) for line in Path(DATA, name).read_text().splitlines()]


def by_rendered_text(evaluator, name):
    """Each call's text, mapped to the row and the slot that it asks about."""
    pairs = zip(load(name), read_records([Path(DATA, name)]), strict=True)
    return {
        ask.call.text: (row, slot)
        for row, record in pairs
        for slot, ask in evaluator.judge.asks(record).items()
    }


@needs_data
@pytest.mark.asyncio
async def test_nq301s_recorded_judges_as_a_panel(project):
    name = "pointwise_nq301.jsonl"
    seats = {"gpt-4": "gpt-4", "claude-x": "text-davinci-003", "gemini-x": "bem"}
    config = settings(panel(models=seats, method="reference"))
    asked = by_rendered_text(project.plan(config).evaluators[0], name)

    def replay(request):
        verdict = asked[request.text][0]["recorded_verdict"][seats[request.model]]
        return {"pass": True, "fail": False, None: "I cannot tell."}[verdict]

    summary = await project.score(MockProvider(replay), read_records([Path(DATA, name)]), config)
    labels = {row["id"]: row["label"] for row in load(name)}
    table = Counter((labels[o.req_id], o.passed) for o in project.last_outcomes)
    cells = [("pass", True), ("pass", False), ("fail", True), ("fail", False)]
    assert [table[cell] for cell in cells] == [665, 151, 66, 606]
    assert (summary.evaluators[JUDGE].scored, summary.evaluators[JUDGE].failed) == (1488, 2)


@needs_data
@pytest.mark.asyncio
@pytest.mark.parametrize("name", ["llmbar_natural", "llmbar_gptinst", "faireval"])
async def test_recorded_pairwise_judges_give_the_published_counts(project, name):
    name = f"pairwise_{name}.jsonl"
    expected = json.loads(Path(DATA, "expected.json").read_text())[name]["judges"]
    labels = {row["id"]: row["label"] for row in load(name)}
    for recorded, figures in expected.items():
        config = settings(judge(cap=100, method="pairwise", model=f"claude-{recorded}"))
        asked = by_rendered_text(project.plan(config).evaluators[0], name)

        def replay(request, recorded=recorded, asked=asked):
            row, slot = asked[request.text]
            winner = row["recorded"][recorded][slot.order]["winner"]
            return "Neither." if winner is None else "AB"[slot.order.index(winner)]

        await project.score(MockProvider(replay), read_records([Path(DATA, name)]), config)
        decided = [o for o in project.last_outcomes if o.status == "scored"]
        assert len(decided) == figures["consistent_only"]["kept"]
        assert sum(o.winner == labels[o.req_id] for o in decided) == figures["correct_both"]
