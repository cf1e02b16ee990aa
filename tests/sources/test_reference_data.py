"""Public logs and labelled sets. Opt-in: VENIRE_REFERENCE_DATA names their folder."""

import os
from pathlib import Path

import pytest

from venire.core import SetupError
from venire.sources import read_records, read_rows

DATA = Path(os.environ.get("VENIRE_REFERENCE_DATA", ""))
pytestmark = pytest.mark.skipif(Path() == DATA, reason="VENIRE_REFERENCE_DATA is not set")


def logs(*names, **paths):
    return list(read_records([DATA / "logs" / name for name in names], paths))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("langfuse_langgraph.json", "example.com"),
        ("langfuse_openai_agents.json", "sunny"),
        ("langfuse_microsoft_agent.json", "stormy"),
        ("otlp_genai_tempo.json", "two Helm releases"),
    ],
)
def test_an_agent_trace_has_a_tool_step_and_an_answer(name, words):
    step, answer = logs(name)
    assert (step.tool_step, answer.tool_step) == (True, False)
    assert [turn.role for turn in answer.turns[-3:]] == ["user", "assistant", "tool"]
    assert words in answer.response


@pytest.mark.parametrize(
    ("name", "count", "words"),
    [
        ("otlp_openinference_rag.json", 1, "$40.1 billion"),
        ("litellm_standard_payload.json", 1, "hi"),
        ("openai_messages.jsonl", 4, "exercise"),
        ("sharegpt.json", 20, "You too"),
        ("qa_labels.tsv", 60, "washington"),
    ],
)
def test_a_log_has_its_answers(name, count, words):
    records = logs(name)
    assert len(records) == count
    assert all(record.turns and record.response for record in records)
    assert words in records[0].response


@pytest.mark.parametrize(
    "name",
    [
        "langfuse_langgraph.json",
        "langfuse_openai_agents.json",
        "langfuse_microsoft_agent.json",
        "otlp_genai_tempo.json",
        "otlp_openinference_rag.json",
    ],
)
def test_an_agent_trace_is_one_account(name):
    *calls, trace = read_records([DATA / "logs" / name], units=["trace"])
    work = ["retrieval"] if "rag" in name else ["tool_call", "tool_result"]
    told = [step for step in trace.steps if step.kind not in ("system", "prompt")]
    assert [step.kind for step in told] == ["user", *work, "output"]
    assert all(step.text or step.name for step in told)
    assert (trace.refused, trace.response) == (None, calls[-1].response)


def test_the_batch_is_joined():
    records = logs("openai_batch_output.jsonl", "openai_batch_input.jsonl")
    assert [each.response for each in records] == ["Des Moines", "Albany", "Sacramento", "Austin"]


def test_the_stories_need_a_map():
    with pytest.raises(SetupError, match="'Story'"):
        logs("stories.csv")
    stories = [row["story"] for _, row in read_rows(DATA / "logs" / "stories.csv")]
    assert len(stories) == 8
    assert [record.response for record in logs("stories.csv", response="Story")] == stories


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("pointwise_nq301", 1490),
        ("pairwise_llmbar_natural", 100),
        ("pairwise_llmbar_gptinst", 92),
        ("pairwise_faireval", 66),
        ("rubric_recipes", 52),
        ("rubric_dialogues", 223),
    ],
)
def test_a_labelled_set_reads_unchanged(name, count):
    path = DATA / f"{name}.jsonl"
    records = list(read_records([path]))
    assert len(records) == count
    for record, (_, row) in zip(records, read_rows(path), strict=True):
        for field in ("id", "prompt", "response", "response_a", "response_b", "reference"):
            assert getattr(record, field) == row.get(field)
