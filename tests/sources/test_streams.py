"""A streamed reply reads as the same reply unstreamed. The vendors' SDKs vouch for the events."""

import json

import pytest
from anthropic.types import RawMessageStreamEvent
from google.genai.types import GenerateContentResponse
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from venire.judges import ToolCall
from venire.sources import Skipped


def chunk(delta, finish=None, index=0):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    head = {"id": "r1", "object": "chat.completion.chunk", "created": 1769333400, "model": "m"}
    return head | {"choices": [choice]}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def gemini(part, **more):
    candidate = {"content": {"role": "model", "parts": [part]}, **more}
    return {"responseId": "r1", "modelVersion": "m", "candidates": [candidate]}


def responses(kind, *output):
    options = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    body = {"id": "r1", "object": "response", "created_at": 1769333400, "model": "m", **options}
    return {"type": kind, "sequence_number": 0, "response": body | {"output": list(output)}}


def bedrock(index, delta):
    return {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}


USAGE = {"input_tokens": 1, "output_tokens": 1}
START = {"id": "r1", "type": "message", "role": "assistant", "model": "m", "content": []}
TEXT = {"type": "output_text", "text": "Ask\u2028me: ok?", "annotations": []}
STREAMS = {
    "openai": [
        chunk({"role": "assistant", "reasoning_content": "hm"}),
        chunk({"content": "Ask\u2028"}),
        chunk({"content": "Another choice"}, index=1),
        chunk({"content": "me: ok?"}),
        chunk({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f"}}]}),
        chunk({"tool_calls": [{"index": 0, "function": {"arguments": '{"x"'}}]}),
        chunk({"tool_calls": [{"index": 0, "function": {"arguments": ": 1}"}}]}),
        chunk({}, "tool_calls"),
    ],
    "responses": [
        responses("response.created"),
        responses(
            "response.completed",
            START | {"status": "completed", "content": [TEXT]},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"x": 1}'},
        ),
    ],
    "anthropic": [
        {"type": "message_start", "message": START | {"usage": USAGE}},
        *block(
            0,
            {"type": "thinking", "thinking": "", "signature": ""},
            {"type": "thinking_delta", "thinking": "hm"},
        ),
        *block(
            1,
            {"type": "text", "text": ""},
            *({"type": "text_delta", "text": text} for text in ("Ask\u2028", "me: ok?")),
        ),
        *block(
            2,
            {"type": "tool_use", "id": "c", "name": "f", "input": {}},
            *({"type": "input_json_delta", "partial_json": text} for text in ('{"x"', ": 1}")),
        ),
        {"type": "message_stop"},
    ],
    "gemini": [
        gemini({"text": "hm", "thought": True}),
        gemini({"text": "Ask\u2028"}),
        gemini({"text": "me: ok?"}),
        gemini({"functionCall": {"name": "f", "args": {"x": 1}}}, finishReason="STOP"),
    ],
    "bedrock": [
        {"messageStart": {"role": "assistant"}},
        bedrock(0, {"reasoningContent": {"text": "hm"}}),
        bedrock(1, {"text": "Ask\u2028"}),
        bedrock(1, {"text": "me: ok?"}),
        {"contentBlockStart": {"contentBlockIndex": 2, "start": {"toolUse": {"name": "f"}}}},
        bedrock(2, {"toolUse": {"input": '{"x": 1}'}}),
        {"messageStop": {"stopReason": "tool_use"}},
    ],
}
SDK_TYPES = {
    "openai": ChatCompletionChunk,
    "responses": ResponseStreamEvent,
    "anthropic": RawMessageStreamEvent,
    "gemini": GenerateContentResponse,
}


def sse(events):
    return "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)


LOGGED = {
    "list": lambda events: events,
    "json": json.dumps,
    "python": repr,
    "sse": sse,
    "sse-named": lambda events: ": hi\r\n" + sse(events).replace("data:", "event: e\r\ndata:"),
    "sse-lines": lambda events: [sse([event]) for event in events],
    "json-lines": lambda events: "\n".join(map(json.dumps, events)),
    "http": lambda events: {"status_code": 200, "body": sse(events)},
}


@pytest.mark.parametrize("vendor", SDK_TYPES)
def test_the_events_are_the_vendors_own(vendor):
    events = TypeAdapter(list[SDK_TYPES[vendor]]).validate_python(STREAMS[vendor])
    assert len(events) == len(STREAMS[vendor])


@pytest.mark.parametrize("logged", LOGGED.values(), ids=LOGGED)
@pytest.mark.parametrize("vendor", STREAMS)
def test_a_stream_is_read_whole_or_not_at_all(one, vendor, logged):
    def read(events):
        return one({"prompt": "q", "response": logged(events)})

    record = read(STREAMS[vendor])
    assert (record.response, record.refused) == ("Ask\u2028me: ok?", None)
    assert record.tool_calls == (ToolCall("f", {"x": 1}),)
    assert vendor == "bedrock" or (record.response_id, record.model) == ("r1", "m")
    assert read(STREAMS[vendor][:-1]).refused[0] == "incomplete"
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    assert read([*STREAMS[vendor][:-1], error]) == Skipped("failed_call")


def test_the_pieces_of_a_streamed_text_are_joined(one):
    request = {"messages": [{"role": "user", "content": "q"}]}
    assert one({"request": request | {"stream": True}, "response": ["a", "b"]}).response == "ab"
    assert one({"request": request, "response": ["a", "b"]}).response == '["a","b"]'


def test_a_stream_that_lost_its_middle_is_incomplete(one):
    text = sse(STREAMS["openai"]).replace('"me: ok?"}', '"me') + "data: [DONE]\n\n"
    assert one({"prompt": "q", "response": text}).refused[0] == "incomplete"
