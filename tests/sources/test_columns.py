"""Which column holds what, in users' own rows."""

import json

import numpy as np
import pandas as pd
import pytest

from venire.core import SetupError
from venire.judges import Turn
from venire.sources import read_records
from venire.sources.formats import documents

QA = {"question": "And Peru?", "response": "Lima."}
PASSAGES = ["Peru's capital\nis Lima.", 'It is "dry".']
ASKED, SAID = {"role": "user", "content": "Chile?"}, {"role": "assistant", "content": "Santiago."}
NEW = {"role": "user", "content": "And Peru?"}


@pytest.mark.parametrize(
    "history",
    [
        [ASKED, SAID],
        [ASKED, SAID, NEW],
        [ASKED, SAID, NEW, {"role": "assistant", "content": "Lima."}],
        repr([ASKED, SAID]),
        [["Chile?", "Santiago."]],
        "[('human', 'Chile?'), ('ai', 'Santiago.')]",
        "[HumanMessage(content='Chile?'), AIMessage(content='Santiago.')]",
        [{"answer": "Santiago.", "question": "Chile?"}],
        [{"role": "USER", "message": "Chile?"}, {"role": "CHATBOT", "message": "Santiago."}],
        "Human: Chile?\nAI: Santiago.",
    ],
)
def test_the_history_comes_between_the_system_prompt_and_the_question(one, history):
    record = one(QA | {"chat_history": history, "system_prompt": "Be brief."})
    assert record.turns == (
        Turn("system", "Be brief."),
        Turn("user", "Chile?"),
        Turn("assistant", "Santiago."),
        Turn("user", "And Peru?"),
    )
    assert (record.prompt, record.response) == ("And Peru?", "Lima.")


def test_an_empty_history_changes_nothing_and_a_repeated_question_is_kept(one):
    assert one(QA | {"history": []}) == one(QA | {"history": "[]"}) == one(QA)
    assert len(one(QA | {"history": [NEW, SAID]}).turns) == 3


@pytest.mark.parametrize(
    "more",
    [
        {"documents": PASSAGES},
        {"retrieved_docs": [{"text": text, "score": 0.5} for text in PASSAGES]},
        {"source_documents": [{"page_content": text, "metadata": {}} for text in PASSAGES]},
        {"context": ["What should have been found."], "retrieval_context": PASSAGES},
        {"context": PASSAGES, "retrieval_context": None},
        {"context": None, "contexts": PASSAGES},
    ],
)
def test_the_context_is_what_was_retrieved(read, more):
    rows = [QA | more]
    [record] = read(rows)
    assert record.context == "\n\n".join(PASSAGES)
    assert read(pd.DataFrame(rows).to_csv(), "log.csv") == [record]


def test_deepevals_cells_are_split_at_bars(read):
    [record] = read("input,actual_output,retrieval_context,context\nq,a,One.|Two.,\n", "a.csv")
    assert record.context == "One.\n\nTwo."


@pytest.mark.parametrize("as_cell", [list, np.array, lambda items: np.array(items, dtype=object)])
def test_a_list_that_pandas_wrote_is_a_list(read, as_cell):
    lists = {"contexts": PASSAGES, "reference": ["Lima", "Lima, Peru"], "tags": ["a", "b's"]}
    frame = pd.DataFrame([QA | {key: as_cell(items) for key, items in lists.items()}])
    assert read(frame.to_csv(), "log.csv") == read([QA | lists])


@pytest.mark.parametrize("more", [{}, {"model": "m", "tags": ["a"]}])
def test_a_frame_that_pandas_saved_by_column_gives_its_rows(read, more):
    rows = [{"prompt": f"q{n}", "response": f"a{n}"} | more for n in range(4)]
    frame = pd.DataFrame(rows)[1:]
    assert read(frame.to_json(), "log.json") == read(rows[1:])
    renamed = frame.rename(columns={"response": "said"})
    assert read(renamed.to_json(), "log.json", response="said") == read(rows[1:])


def test_objects_that_share_their_keys_are_still_one_record(read):
    row = {key: {"lang": "en", "text": key} for key in ("input", "output", "context", "reference")}
    [record] = read([row], prompt="input.text", response="output.text")
    assert record.response == "output"


def test_messages_that_pandas_wrote_are_messages(read):
    rows = [{"messages": [ASKED, SAID | {"tool_calls": None}]}]
    assert read(pd.DataFrame(rows).to_csv(), "log.csv") == read(rows)


@pytest.mark.parametrize("other", ["model_answer", "reply", "generation", "GPT4 Response"])
def test_a_plain_answer_beside_a_likely_response_is_ambiguous(read, other):
    rows = [{"question": "q", "answer": "right", other: "said"}]
    with pytest.raises(SetupError, match=f"'answer', '{other}' could each be the response"):
        read(rows)
    assert read(rows, response=other)[0].response == "said"
    assert read(rows, response="answer")[0].response == "right"


@pytest.mark.parametrize("other", ["correct_answer", "expected_output", "response_time"])
def test_a_plain_answer_is_otherwise_the_response(one, other):
    assert one({"question": "q", "answer": "said", other: "x"}).response == "said"


def test_a_plain_answer_beside_an_answered_conversation_is_ambiguous(read):
    rows = [{"messages": [ASKED, SAID], "answer": "Santiago de Chile"}]
    with pytest.raises(SetupError, match="'answer' and the last message"):
        read(rows)
    assert read(rows, reference="answer")[0].response == "Santiago."
    assert read([{"messages": [ASKED], "answer": "Lima."}])[0].response == "Lima."


SUITE = {"name": "capitals", "run": {"cases": [QA | {"id": n} for n in range(60)]}}


def test_a_list_inside_a_document_is_named_by_the_error_and_read_by_a_map(read):
    with pytest.raises(SetupError, match=r"--map rows=run\.cases"):
        read([SUITE])
    with pytest.raises(SetupError, match=r"rows=cases names no list.*--map rows=run\.cases"):
        read([SUITE], rows="cases")
    assert read([SUITE], rows="run.cases") == read(SUITE["run"]["cases"])


def test_the_document_around_a_mapped_list_may_be_larger_than_a_record(read, monkeypatch):
    monkeypatch.setattr(documents, "MAX_RECORD_BYTES", 500)
    monkeypatch.setattr(documents, "_CHUNK", 64)
    text = json.dumps(SUITE, indent=1)
    assert read(text, "a.json", rows="run.cases") == read(SUITE["run"]["cases"])
    assert "--map rows=PATH" in read(text, "a.json")[0].why


def test_unused_columns_are_named_once(project):
    log = project.log([QA | {"notes": "x", "llm": "m"}] * 3 + [QA | {"late": 1}])
    result = project.run("score", log, "--preview", 9, "--map", "model=llm")
    assert result.stderr.count("not used") == 1
    assert "Columns not used: 'notes', 'late'." in result.stderr


def test_a_tracers_own_keys_are_not_unused_columns(write):
    named = []
    row = {"id": "g", "traceId": "t", "type": "GENERATION", "input": "q", "output": "a", "cost": 1}
    assert len(list(read_records([write([row, QA])], on_unused=named.append))) == 2
    assert named == []
