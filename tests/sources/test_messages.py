import json

import pytest

from venire.judges import ToolCall, Turn
from venire.sources import Skipped, read_records

ARGS = {"city": "東京"}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": json.dumps(ARGS)}}
SYSTEM = {"role": "system", "content": "s"}
USER = {"role": "user", "content": "q"}
ANSWER = {"role": "assistant", "content": "a"}
COMPLETION = {"id": "r1", "model": "m", "created": 1769333400, "choices": [{"message": ANSWER}]}
HISTORY = (
    Turn("system", "s"),
    Turn("user", "q"),
    Turn("assistant", "", (ToolCall("f", ARGS),)),
    Turn("tool", "sunny", name="f"),
)
BASE64 = "iVBORw0KGgo" * 200


def says(role, *parts, key="content"):
    return {"role": role, key: list(parts)}


def serialised(kind, **kwargs):
    return {"lc": 1, "type": "constructor", "id": ["langchain", kind], "kwargs": kwargs}


EXCHANGES = {
    "openai": (
        {
            "messages": [
                SYSTEM,
                USER,
                {"role": "assistant", "content": None, "tool_calls": [CALL]},
                {"role": "tool", "tool_call_id": "c", "content": "sunny"},
            ]
        },
        COMPLETION,
    ),
    "responses": (
        {
            "instructions": "s",
            "input": [
                says("user", {"type": "input_text", "text": "q"}),
                {"type": "reasoning", "summary": [], "encrypted_content": BASE64},
                {"type": "function_call", "call_id": "c", **CALL["function"]},
                {"type": "function_call_output", "call_id": "c", "output": "sunny"},
            ],
        },
        {
            "object": "response",
            "output": [
                {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "hm"}]},
                {"type": "message", **says("assistant", {"type": "output_text", "text": "a"})},
            ],
        },
    ),
    "anthropic": (
        {
            "system": [{"type": "text", "text": "s"}],
            "messages": [
                USER,
                says("assistant", {"type": "tool_use", "id": "c", "name": "f", "input": ARGS}),
                says("user", {"type": "tool_result", "tool_use_id": "c", "content": "sunny"}),
            ],
        },
        {
            "type": "message",
            **says(
                "assistant", {"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "a"}
            ),
        },
    ),
    "gemini": (
        {
            "systemInstruction": {"parts": [{"text": "s"}]},
            "contents": [
                {"parts": [{"text": "q"}]},
                says("model", {"functionCall": {"name": "f", "args": ARGS}}, key="parts"),
                says("user", {"functionResponse": {"name": "f", "response": "sunny"}}, key="parts"),
            ],
        },
        {"candidates": [{"content": {"parts": [{"text": "hm", "thought": True}, {"text": "a"}]}}]},
    ),
    "otel": (
        [
            says("system", {"type": "text", "content": "s"}, key="parts"),
            says("user", {"type": "text", "content": "q"}, key="parts"),
            says("assistant", {"type": "tool_call", "id": "c", **CALL["function"]}, key="parts"),
            says(
                "tool", {"type": "tool_call_response", "id": "c", "response": "sunny"}, key="parts"
            ),
        ],
        [ANSWER | {"finish_reason": "stop"}, ANSWER | {"content": "b", "finish_reason": "stop"}],
    ),
    "langchain": (
        {
            "messages": [
                [
                    serialised("SystemMessage", content="s"),
                    {"type": "human", "data": {"content": "q"}},
                    {
                        "type": "ai",
                        "content": "",
                        "tool_calls": [{"id": "c", "name": "f", "args": ARGS}],
                    },
                    serialised("ToolMessage", content="sunny", tool_call_id="c"),
                ]
            ]
        },
        {"generations": [[{"text": "a", "message": serialised("AIMessageChunk", content="a")}]]},
    ),
    "vercel": (
        [
            SYSTEM,
            USER,
            says("assistant", {"type": "tool-call", "toolName": "f", "input": ARGS}),
            says(
                "tool",
                {
                    "type": "tool-result",
                    "toolName": "f",
                    "output": {"type": "text", "value": "sunny"},
                },
            ),
        ],
        ANSWER,
    ),
    "vercel-ui": (
        [SYSTEM, says("user", {"type": "text", "text": "q"}, key="parts")],
        says(
            "assistant",
            {"type": "step-start"},
            {"type": "tool-f", "state": "output-available", "input": ARGS, "output": "sunny"},
            {"type": "text", "text": "a"},
            key="parts",
        ),
    ),
}


@pytest.mark.parametrize("encode", [lambda value: value, json.dumps], ids=["nested", "in-strings"])
@pytest.mark.parametrize("form", EXCHANGES)
def test_every_form_gives_the_same_transcript(one, form, encode):
    request, response = map(encode, EXCHANGES[form])
    record = one({"request": request, "response": response})
    assert (record.turns, record.response, record.tool_step) == (HISTORY, "a", False)


def test_a_response_body_names_the_record(one):
    record = one({"request": {"model": "alias", "messages": [USER]}, "response": COMPLETION})
    assert (record.id, record.model, record.ts.year) == ("r1", "m", 2026)


def test_a_call_that_only_asks_for_tools_is_a_tool_step(one):
    body = {"choices": [{"message": {"content": None, "tool_calls": [CALL]}}]}
    record = one({"messages": [USER], "response": body})
    assert (record.response, record.tool_calls) == ("", (ToolCall("f", ARGS),))
    assert record.tool_step


@pytest.mark.parametrize(
    ("message", "text"), [({"content": ""}, ""), ({"content": None, "refusal": "No."}, "No.")]
)
def test_an_empty_or_refusing_completion_is_an_answer(one, message, text):
    assert (
        one({"messages": [USER], "response": {"choices": [{"message": message}]}}).response == text
    )


def test_an_error_body_is_a_failed_call(one):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    assert one({"messages": [USER], "response": error}) == Skipped("failed_call")


def test_a_conversation_is_judged_on_its_last_answer(one):
    record = one({"messages": [USER, ANSWER | {"content": "early"}, USER, ANSWER, USER]})
    assert (len(record.turns), record.response) == (3, "a")
    assert one({"messages": [USER]}).response is None
    assert one({"messages": [USER, ANSWER, USER], "response": None}).response is None


@pytest.mark.parametrize("messages", [[USER, ANSWER], [SYSTEM, USER, ANSWER]])
def test_a_response_given_twice_counts_once(one, messages):
    assert one({"messages": messages, "response": "a"}) == one({"messages": messages})


def test_an_unknown_role_is_not_guessed(one):
    assert "unknown role" in one({"messages": [{"role": "narrator", "content": "x"}, ANSWER]}).why


@pytest.mark.parametrize(
    "part",
    [
        f"data:image/png;base64,{BASE64}==",
        "data:image/png;base64,[base64_data truncated: 1.75MB]",
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{BASE64}"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BASE64}},
        {"inlineData": {"mimeType": "image/png", "data": BASE64}},
        {"type": "blob", "modality": "image", "content": BASE64},
        {"type": "file", "mediaType": "image/png", "data": BASE64},
    ],
)
def test_media_becomes_a_placeholder(one, part):
    record = one({"messages": [says("user", "See", part), ANSWER]})
    assert (record.prompt, record.has_media) == ("See\n[image omitted]", True)


def test_data_urls_in_plain_text_and_tool_results_are_replaced(one):
    record = one({"prompt": "q", "response": f"![](data:image/png;base64,{BASE64}) done"})
    assert (record.response, record.has_media) == ("![]([image omitted]) done", True)
    result = {"role": "tool", "content": json.dumps({"screenshot": BASE64})}
    record = one({"messages": [USER, result, ANSWER]})
    assert (record.turns[1].text, record.has_media) == ('{"screenshot":"[file omitted]"}', True)


def test_sharegpt(one):
    said = {
        "human": "q",
        "function_call": json.dumps(CALL["function"]),
        "observation": "x",
        "gpt": "a",
    }
    turns = [{"from": who, "value": text} for who, text in said.items()]
    record = one({"id": 5, "system": "s", "conversations": turns})
    assert (record.id, record.turns[:3], record.response) == ("5", HISTORY[:3], "a")


def test_alpaca(one):
    assert one({"instruction": "Add.", "input": "1 2", "output": "3"}).prompt == "Add.\n\n1 2"


def test_litellm(one):
    payload = {
        "id": "x",
        "call_type": "acompletion",
        "startTime": 1769333400.5,
        "request_tags": ["t"],
        "messages": [USER],
        "response": COMPLETION,
    }
    record = one(payload)
    assert (record.id, record.prompt, record.response, record.tags) == ("x", "q", "a", ("t",))
    assert one(payload | {"status": "failure"}) == Skipped("failed_call")
    assert one(payload | {"call_type": "aembedding"}) == Skipped("not_a_chat")
    redacted = payload | {"messages": [USER | {"content": "redacted-by-litellm"}]}
    assert one(redacted).refused[0] == "incomplete"
    assert one(redacted | {"proxy_server_request": {"messages": [USER]}}) == record


def asked(key, text="q"):
    return {"custom_id": key, "body": {"messages": [USER | {"content": text}]}}


def answered(key, status=200):
    return {"custom_id": key, "response": {"status_code": status, "body": COMPLETION}}


def test_a_batch_job_is_joined_across_files(write):
    results = write([answered("2", 500), answered("1"), answered("9")], "out.jsonl")
    joined, failed, orphan, unanswered = read_records([results, write([*map(asked, "123")])])
    assert (joined.id, joined.prompt, joined.response) == ("1", "q", "a")
    assert failed == Skipped("failed_call")
    assert "input file" in orphan.why
    assert (unanswered.id, unanswered.response) == ("3", None)


def test_a_reused_custom_id_is_not_paired_by_luck(read):
    items = read([asked("1"), asked("1", "other"), answered("1")])
    assert ["used twice" in item.why for item in items] == [True] * 3


def test_an_anthropic_batch_is_joined(read):
    result = {"type": "succeeded", "message": EXCHANGES["anthropic"][1]}
    [record] = read(
        [{"custom_id": 1, "params": {"messages": [USER]}}, {"custom_id": 1, "result": result}]
    )
    assert (record.prompt, record.response) == ("q", "a")


@pytest.mark.parametrize("repeated", [[], [{"role": "user", "content": "And Spain?"}]])
def test_a_prompt_that_follows_its_history_is_shown_once(one, repeated):
    history = [{"role": "user", "content": "France?"}, {"role": "assistant", "content": "Paris."}]
    record = one({"messages": history + repeated, "prompt": "And Spain?", "response": "Madrid."})
    assert [turn.text for turn in record.turns] == ["France?", "Paris.", "And Spain?"]


def test_a_pairs_tool_calls_are_part_of_its_text(one):
    call = {"function": {"name": "find", "arguments": '{"q": 1}'}}
    calling = {"role": "assistant", "content": None, "tool_calls": [call]}
    record = one({"prompt": "Go", "response_a": calling, "response_b": "No."})
    assert (record.response_a, record.response_b) == ('[tool call] find({"q":1})', "No.")


def test_a_result_that_is_wrapped_twice_is_shown_bare(one):
    wrapped = json.dumps({"type": "function_result", "call_id": "c", "result": "23°C"})
    result = {"role": "tool", "parts": [{"type": "tool_call_response", "response": wrapped}]}
    assert one({"messages": [result], "response": "Mild."}).turns[0].text == "23°C"


def test_a_preview_spells_out_the_turns(project):
    call = {"id": "c", "function": {"name": "find", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "One\ntwo"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Found"},
    ]
    log = project.log([{"messages": messages, "response": "Done."}])
    shown = project.run("score", log, "--preview", 1).stdout
    assert "    user: One\n        two\n    assistant: find({})\n    tool find: Found\n" in shown
