"""A judge is shown what the model was sent and what it answered, or nothing."""

import json

import pytest
from msgspec.structs import replace
from openai.types.chat import ChatCompletion
from support import judge, settings

from venire.judges import Tool, ToolCall, Turn
from venire.mock import MockProvider
from venire.sources import Skipped
from venire.sources.decoding import (
    Alternatives,
    Decoded,
    Media,
    Reasoning,
    Text,
    ToolUse,
    decode_response,
)

USER = {"role": "user", "content": "Tallest tree?"}
ANSWER = {"role": "assistant", "content": "A redwood."}
CALL = {"id": "c", "type": "function", "function": {"name": "look", "arguments": '{"q": "oak"}'}}
LOOK = (ToolCall("look", {"q": "oak"}),)
BODY = {
    "id": "chatcmpl-7",
    "object": "chat.completion",
    "created": 1769333400,
    "model": "m",
    "choices": [{"index": 0, "finish_reason": "stop", "message": ANSWER}],
}
FAILED = Skipped("failed_call")


@pytest.fixture
def answered(one):
    return lambda response, prompt="Tallest tree?": one({"prompt": prompt, "response": response})


def test_a_value_becomes_typed_parts():
    content = [
        {"type": "thinking", "thinking": "hm"},
        {"type": "text", "text": "See"},
        {"type": "image", "source": {}},
    ]
    other = {"role": "assistant", "content": "No."}
    body = {
        "choices": [{"message": {"content": content, "tool_calls": [CALL]}}, {"message": other}]
    }
    [message] = decode_response(body, Decoded()).messages
    assert message.parts == [
        Reasoning("hm"),
        Text("See"),
        Media("image"),
        ToolUse("look", {"q": "oak"}, "c"),
        Alternatives([other]),
    ]


WRAPPED = {
    "message": json.dumps(ANSWER),
    "message-twice": json.dumps(json.dumps(ANSWER)),
    "blocks": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "A redwood."}],
    "choices": [ANSWER, ANSWER | {"content": "An oak."}],
    "choice-list": [BODY["choices"][0], {"message": ANSWER | {"content": "An oak."}}],
    "gemini-parts": [{"text": "hm", "thought": True}, {"text": "A redwood."}],
    "deltas": [{"role": "assistant"}, {"content": "A red"}, {"content": "wood."}],
    "no-role": {"content": "A redwood.", "tool_calls": None},
    "langfuse": {"completion": "A redwood.", "reasoning": "hm"},
    "python-dict": repr(BODY),
    "python-dict-as-json": json.dumps(repr(BODY)),
    "python-infinities": repr(BODY | {"logprobs": [float("-inf"), float("inf")]}),
    "sdk-object": repr(ChatCompletion(**BODY)),
    "sdk-message": repr(ChatCompletion(**BODY).choices[0].message),
    "langchain-str": "content='A redwood.' additional_kwargs={} response_metadata={'n': -1}",
    "langchain-repr": "AIMessage(content='A redwood.', additional_kwargs={})",
    "http": {"status_code": 200, "body": json.dumps(BODY)},
    "completion": {"choices": [{"text": "A redwood.", "finish_reason": "stop"}]},
    "ollama": {"model": "m", "response": "A redwood.", "done": True, "eval_count": 3},
    "escaped": '"A r\\u0065dwood."',
    "bedrock": {
        "output": {
            "message": {
                "role": "assistant",
                "content": [{"reasoningContent": {"reasoningText": {}}}, {"text": "A redwood."}],
            }
        }
    },
}


@pytest.mark.parametrize("response", WRAPPED.values(), ids=WRAPPED)
def test_the_answer_is_taken_out_of_its_wrapping(answered, response):
    record = answered(response)
    assert (record.response, record.refused) == ("A redwood.", None)


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "redwood", "metres": 115}',
        '{"type": "tree", "content": "wood", "role": "shade"}',
        '{"error": "no such tree"}',
        '{"response": "Hi", "done": true}',
        '{"note": "it ends with </think>\\n"}',
        '[{"type": "conifer", "text": "tall"}]',
        '{"name": "redwood", "role": "sha',
        "['oak', 'elm']",
        "Tree(name='oak')",
        "data: the plural of datum",
        "Error handling comes first.",
        "Close the block with `</think>`.",
        "Models write <think> and then </think>\nbefore they answer.",
        "The log said redacted-by-litellm, and [REDACTED] too.",
        "None",
        "<reasoning>Tall.</reasoning>\n<answer>redwood</answer>",
    ],
)
def test_an_answer_that_only_looks_wrapped_stays_as_it_is(one, text):
    for row in ({"prompt": "Go"}, {"messages": [USER]}):
        record = one(row | {"response": text})
        assert (record.response, record.refused) == (text, None)


@pytest.mark.parametrize("value", [ANSWER, {"error": {"message": "Not found", "code": 404}}])
def test_json_that_the_prompt_asked_for_is_the_answer(answered, value):
    text = json.dumps(value)
    assert answered(text, "Write a message or an error as JSON.").response == text
    assert answered(text, "Name a tree, in JSON.") == (
        FAILED if "error" in value else answered("A redwood.", "Name a tree, in JSON.")
    )


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>\nAn oak? No.\n</think>\n\nA redwood.", "A redwood."),
        ("An oak? No.\n</think>\nA redwood.", "A redwood."),
        (" <thinking>An oak?</thinking>A redwood.", "A redwood."),
        ("<think>An oak?</think>\n<think>No.</think>A redwood.", "A redwood."),
        ("<reasoning>An oak?</reasoning>A redwood.", "A redwood."),
        ("[THINK]An oak?[/THINK]A redwood.", "A redwood."),
        ("analysisAn oak?assistantfinalA redwood.", "A redwood."),
        (
            "<|channel|>analysis<|message|>An oak?<|end|><|start|>assistant"
            "<|channel|>final<|message|>A redwood.<|return|>",
            "A redwood.",
        ),
        ("<think>A redwood, unless", ""),
        ("<|channel|>analysis<|message|>A redwood, unless", ""),
    ],
)
def test_reasoning_in_the_text_is_left_out(one, answered, text, answer):
    assert answered(text).response == answer
    assert one({"messages": [USER, ANSWER | {"content": text}]}).response == answer
    assert answered("a", text).prompt == text


@pytest.mark.parametrize(
    "response",
    [
        [CALL],
        {"tool_calls": [CALL]},
        [{"functionCall": {"name": "look", "args": {"q": "oak"}}}],
        [{"id": "call_1", **CALL["function"]}],
        json.dumps([{"toolCallId": "c", "toolName": "look", "args": {"q": "oak"}}]),
        json.dumps([{"type": "tool_use", "id": "c", "name": "look", "input": {"q": "oak"}}]),
        {"role": "assistant", "content": "None", "tool_calls": [CALL]},
    ],
)
def test_bare_tool_calls_are_a_step(answered, response):
    record = answered(response)
    assert (record.response, record.tool_calls, record.tool_step) == ("", LOOK, True)


def test_a_tools_name_as_a_role_marks_its_result(one):
    step = {"role": "assistant", "tool_calls": [CALL]}
    record = one({"messages": [USER, step, {"role": "look", "content": "115 m"}, ANSWER]})
    assert record.turns[-1] == Turn("tool", "115 m", name="look")


@pytest.mark.parametrize(
    "response",
    [
        {"error": {"message": "Busy", "code": 503, "metadata": {}}, "user_id": "u"},
        {"id": None, "choices": None, "error": {"message": "Busy", "code": 503}},
        json.dumps([{"error": {"code": 429, "message": "Slow", "status": "RESOURCE_EXHAUSTED"}}]),
        {"object": "error", "message": "Too long", "code": 400},
        '{"error": "Rate limit reached"}',
        {"error": "No such model"},
        json.dumps({"error": {"message": "Bad key", "type": "invalid_request_error"}}, indent=4),
        {"__type": "ThrottlingException", "message": "Slow down"},
        "<html><head><title>502 Bad Gateway</title></head></html>",
        {"choices": [{"finish_reason": "error", "message": {"content": "A red"}}]},
        {"object": "response", "status": "failed", "output": []},
        {"status_code": 502, "body": "<html>Bad gateway</html>"},
        [ANSWER | {"finish_reason": "error"}],
        "Error code: 429 - {'error': {'message': 'Slow down'}}",
    ],
)
def test_an_error_is_never_an_answer(answered, response):
    assert answered(response) == FAILED


@pytest.mark.parametrize(
    ("more", "failed"),
    [
        ({"response": "", "error": "401"}, True),
        ({"response": None, "status": "failed"}, True),
        ({"response": "Bad Gateway", "status_code": 502}, True),
        ({"response": "A red", "Status": "ERROR"}, True),
        ({"response": "An oak.", "status": "failed", "error": "expected a redwood"}, False),
        ({"response": "", "status": 200, "error": None}, False),
    ],
)
def test_a_row_may_say_that_its_call_failed(one, more, failed):
    assert (one({"prompt": "q"} | more) == FAILED) is failed


LOST = [
    "redacted-by-litellm",
    "__REDACTED__",
    "[REDACTED]",
    "<truncated due to size exceeding limit>",
    "<fully masked due to failed mask function>",
    "A... (litellm_truncated skipped 90 chars. Truncation is a DB storage safeguard.) ...wood",
    "A...truncated by litellm, this logger does not support large content",
]


@pytest.mark.parametrize("text", LOST)
def test_a_mark_of_loss_anywhere_makes_a_record_incomplete(one, text):
    pair = {"prompt": "q", "response": "a"}
    rows = [
        *(pair | {field: text} for field in ("prompt", "response", "context", "reference")),
        {"messages": [{"role": "system", "content": text}, USER, ANSWER]},
        {"messages": [USER, {"role": "tool", "content": text}, ANSWER]},
        {"messages": [USER, ANSWER], "prompt": text, "response": "a"},
        {"prompt": "q", "response_a": "a", "response_b": text},
    ]
    assert [one(row).refused[0] for row in rows] == ["incomplete"] * len(rows)


def test_a_general_note_of_truncation_counts_only_in_the_answer(answered):
    assert answered("A red... [truncated]").refused[0] == "incomplete"
    assert answered("a", "Sum up this page... [truncated]").refused is None


@pytest.mark.parametrize("encode", [json.dumps, repr, lambda v: json.dumps(json.dumps(v))])
def test_a_structure_that_stops_short_is_incomplete(answered, encode):
    assert answered(encode(BODY)[:-20]).refused[0] == "incomplete"
    assert answered("a", encode([USER, ANSWER, USER])[:-9]).refused[0] == "incomplete"


def test_a_part_without_its_text_is_incomplete(one):
    blank = {"role": "user", "parts": [{"type": "text"}]}
    assert one({"messages": [blank, ANSWER]}).refused[0] == "incomplete"


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "q", "response": json.dumps({"upstream": BODY})},
        {"prompt": "q", "response": repr(f"data: {json.dumps(BODY)}".encode())},
        {"prompt": {"payload": {"turns": [USER]}}, "response": "a"},
        {"prompt": "q", "response": {"said": "a", "usage": {"total_tokens": 3}}},
        {"prompt": {"model": "m", "max_tokens": 9, "utterance": "q"}, "response": "a"},
        {"messages": [USER, ANSWER | {"content": [{"type": "hologram", "frames": 3}]}]},
        {"prompt": "q", "response": 'data: {"bit": "a"}\n\ndata: {"bit": "b"}\n\n'},
        {"prompt": "q", "response": "a", "chat_history": [{"who": 1, "what": "hi"}]},
    ],
)
def test_an_unknown_structure_is_refused_with_a_cure(one, row):
    cause, reason = one(row).refused
    assert cause == "not_understood"
    assert "--map" in reason


def test_an_incomplete_record_is_refused_and_never_sent(project):
    provider = MockProvider()
    log = project.log([{"id": 1, "prompt": "q", "response": "__REDACTED__"}])
    with provider.serve() as url:
        project.configure(settings({"id": "code-output-nonempty", "sample_rate": 1}, judge()))
        result = project.run("score", log, "--json", url=url)
    verdicts = json.loads(result.stdout)["evaluators"].values()
    assert [(each["scored"], each["causes"]) for each in verdicts] == [(0, {"incomplete": 1})] * 2
    assert (result.returncode, provider.calls) == (1, [])


def test_an_incomplete_record_does_not_share_the_hash_of_its_text(answered):
    record = answered("__REDACTED__")
    assert record.content_hash() != replace(record, refused=None).content_hash()


SCHEMA = {"type": "object"}
FUNCTION = {"name": "look", "description": "Finds", "parameters": SCHEMA}


@pytest.mark.parametrize(
    "tools",
    [
        [{"type": "function", "function": FUNCTION}],
        [{"type": "function", **FUNCTION}],
        [{"name": "look", "description": "Finds", "input_schema": SCHEMA}],
        [{"functionDeclarations": [FUNCTION]}],
        json.dumps([FUNCTION]),
    ],
)
def test_tool_definitions_are_kept_outside_the_hash(one, tools):
    bare = one({"messages": [USER, ANSWER]})
    for row in (
        {"messages": [USER, ANSWER], "tools": tools},
        {"request": {"messages": [USER], "tools": tools}, "response": ANSWER},
    ):
        record = one(row)
        assert (record.tools, record.id) == ((Tool("look", "Finds", SCHEMA),), bare.id)


@pytest.mark.parametrize(
    "row",
    [
        {"response": BODY},
        {"response": "a", "response_id": "chatcmpl-7"},
        {"response": {"responseId": "chatcmpl-7", "candidates": [{"finishReason": "STOP"}]}},
        {"response": ANSWER | {"id": "run-1", "response_metadata": {"id": "chatcmpl-7"}}},
    ],
)
def test_the_providers_id_is_kept_beside_the_rows_own(one, row):
    record = one({"id": "mine", "prompt": "q"} | row)
    assert (record.id, record.response_id) == ("mine", "chatcmpl-7")
