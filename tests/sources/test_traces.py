import json
from base64 import b64encode
from itertools import permutations

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from venire.judges import ToolCall, Turn
from venire.sources import Reader, Skipped
from venire.sources.tracing import calls as traces
from venire.sources.tracing.protobuf import events_in, spans_in

TRACE = "ab" * 16
NANOS = 1769333400 * 10**9
ASKED = [{"role": "user", "parts": [{"type": "text", "content": "q"}]}]
ANSWERED = [{"role": "assistant", "parts": [{"type": "text", "content": "a"}]}]
CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
CONTENT = {"gen_ai.input.messages": ASKED, "gen_ai.output.messages": ANSWERED}
DETAILS = "gen_ai.client.inference.operation.details"

CONVENTIONS = {
    "gen_ai": CHAT | CONTENT,
    "gen_ai-as-text": CHAT | {key: json.dumps(value) for key, value in CONTENT.items()},
    "openllmetry": {
        "gen_ai.request.model": "m",
        "gen_ai.prompt.0.role": "user",
        "gen_ai.prompt.0.content": "q",
        "gen_ai.completion.0.content": "a",
        "gen_ai.completion.1.content": "another choice",
    },
    "openinference": {
        "openinference.span.kind": "LLM",
        "llm.model_name": "m",
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.contents.0.message_content.type": "text",
        "llm.input_messages.0.message.contents.0.message_content.text": "q",
        "llm.output_messages.0.message.content": "a",
    },
    "langfuse": {
        "langfuse.observation.type": "generation",
        "langfuse.observation.model.name": "m",
        "langfuse.observation.input": json.dumps(ASKED),
        "langfuse.observation.output": "a",
    },
    "vercel": {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.model.id": "m",
        "ai.prompt.messages": json.dumps(ASKED),
        "ai.response.text": "a",
    },
}


def wrapped(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [*map(wrapped, value)]}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def pairs(attributes):
    return [{"key": key, "value": wrapped(value)} for key, value in attributes.items()]


def sid(number):
    return f"{number:016x}"


def span(number, attributes, parent=0, **more):
    ids = {"traceId": TRACE, "spanId": sid(number), "parentSpanId": sid(parent)}
    timing = {"name": f"s{number}", "startTimeUnixNano": str(NANOS + number * 1000)}
    return ids | timing | {"attributes": pairs(attributes)} | more


def export(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def event(name, body=None, attributes=None, at=0):
    return {
        "traceId": TRACE,
        "spanId": sid(1),
        "timeUnixNano": str(NANOS + at),
        "eventName": name,
        "body": wrapped(body or {}),
        "attributes": pairs(attributes or {}),
    }


def logs(*events):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": list(events)}]}]}


@pytest.mark.parametrize("attributes", CONVENTIONS.values(), ids=CONVENTIONS)
def test_every_convention_gives_the_same_record(one, attributes):
    record = one(export(span(1, attributes)))
    assert (record.turns, record.response, record.model) == ((Turn("user", "q"),), "a", "m")
    assert (record.id, record.trace_id, record.span_id) == (sid(1), TRACE, sid(1))
    assert (record.name, record.ts.year) == ("s1", 2026)


ODD = {"tag.tags": ["a", 0, "", {"b": 1}], "gen_ai.response.id": 7, "gen_ai.request.model": ""}
SPANS = {name: [span(1, attributes)] for name, attributes in CONVENTIONS.items()} | {
    "odd-values": [span(1, CONTENT | ODD)],
    "failed": [span(1, CHAT, status={"code": 2})],
    "events": [span(1, CHAT, events=[{"name": DETAILS, "attributes": pairs(CONTENT)}])],
    "wrapped": [span(3, CONTENT, parent=2), span(2, {}, parent=1), span(1, CHAT | CONTENT)],
}


def packed(entry):
    ids = entry.keys() & {"traceId", "spanId", "parentSpanId"}
    return entry | {key: b64encode(bytes.fromhex(entry[key])).decode() for key in ids}


@pytest.mark.parametrize("spans", SPANS.values(), ids=SPANS)
def test_protobuf_is_read_as_json_is(one, spans):
    found = spans_in(ParseDict(export(*map(packed, spans)), TracesData()).resource_spans)
    assert list(Reader().read_parsed(("", each) for each in found)) == [one(export(*spans))]


def test_a_batch_too_large_for_memory_reads_the_same(read, monkeypatch):
    other = {"traceId": "0a" * 16}
    spans = [span(2, CONTENT, parent=1), span(3, CONTENT, **other), span(1, CHAT | CONTENT)]
    records = read([export(*spans)])
    monkeypatch.setattr(traces, "_MAX_UNWRITTEN_BYTES", 1000)
    assert [record.name for record in records] == ["s3", "s2"]
    assert read([export(*spans)]) == records


def test_base64_ids_become_hex(one):
    assert one(export(packed(span(1, CONTENT)))) == one(export(span(1, CONTENT)))


def test_the_request_id_beats_the_response_id(one):
    attributes = CONTENT | {"gen_ai.response.id": "response"}
    assert one(export(span(1, attributes))).id == "response"
    assert one(export(span(1, attributes | {"tokentriage.request.id": "mine"}))).id == "mine"


def test_a_wrapper_and_its_child_count_once_on_any_lines(read):
    spans = [
        span(1, CHAT | CONTENT | {"tokentriage.request.id": "mine"}),
        span(2, {}, parent=1),
        span(3, CONVENTIONS["openllmetry"], parent=2),
    ]
    for order in permutations(spans):
        [record] = read([export(each) for each in order])
        assert (record.id, record.name) == ("mine", "s3")


def test_a_wrapper_is_kept_when_only_it_has_the_content(one):
    assert one(export(span(1, CHAT | CONTENT), span(2, CHAT, parent=1))).name == "s1"


def test_equal_calls_side_by_side_are_two_and_an_agent_is_none(read):
    agent = span(1, CONTENT | {"gen_ai.operation.name": "invoke_agent"})
    records = read([export(agent, span(2, CONTENT, parent=1), span(3, CONTENT, parent=1))])
    assert [record.name for record in records] == ["s2", "s3"]


def test_a_different_call_below_a_call_is_its_own(read):
    inner = {"gen_ai.prompt": "other", "gen_ai.completion": "b"}
    assert len(read([export(span(1, CONTENT), span(2, inner, parent=1))])) == 2


def test_a_reader_knows_a_wrapper_that_comes_in_a_later_request():
    reader = Reader()
    spans = [span(3, CONTENT, parent=2), span(2, {}, parent=1), span(1, CONTENT)]
    assert [len(list(reader.read(export(each), ""))) for each in spans] == [1, 0, 0]


def test_a_reader_forgets_the_oldest_spans(monkeypatch):
    monkeypatch.setattr(traces, "_MAX_REMEMBERED", 1)
    reader = Reader()
    spans = [span(2, CONTENT, parent=1), span(4, CONTENT, parent=3), span(1, CONTENT)]
    assert [len(list(reader.read(export(each), ""))) for each in spans] == [1, 1, 1]


def test_a_call_without_content_has_no_response(one):
    document = export(span(1, CHAT | {"gen_ai.completion.0.role": "assistant"}))
    assert one(document).response is None


def test_a_failed_span_is_skipped(one):
    assert one(export(span(1, CHAT, status={"code": 2}))) == Skipped("failed_call")


def test_a_tool_step_lends_its_question_to_the_next_call(read):
    call = [{"role": "assistant", "parts": [{"type": "tool_call", "name": "f", "arguments": "{}"}]}]
    result = [{"role": "tool", "parts": [{"type": "tool_call_response", "response": "r"}]}]
    first = span(1, CONTENT | {"gen_ai.output.messages": call})
    step, answer = read([export(span(2, CONTENT | {"gen_ai.input.messages": result}), first)])
    assert (step.tool_step, answer.tool_step) == (True, False)
    assert answer.turns == (
        Turn("user", "q"),
        Turn("assistant", "", (ToolCall("f", {}),)),
        Turn("tool", "r", name="f"),
    )


MESSAGE_EVENTS = [
    event("gen_ai.user.message", {"content": "q"}),
    event("gen_ai.choice", {"index": 0, "message": {"content": "a"}}, at=1),
    event("gen_ai.choice", {"index": 1, "message": {"content": "b"}}, at=2),
]


@pytest.mark.parametrize("events", [MESSAGE_EVENTS, [event(DETAILS, attributes=CONTENT)]])
def test_content_in_log_events_joins_its_span(read, events):
    [record] = read([export(span(1, CHAT | {"gen_ai.response.id": "r"})), logs(*events)])
    assert (record.id, record.prompt, record.response) == ("r", "q", "a")
    assert (record.model, record.name, record.span_id) == ("m", "s1", sid(1))


@pytest.mark.parametrize("events", [MESSAGE_EVENTS, [event(DETAILS, attributes=CONTENT)]])
def test_protobuf_events_are_read_as_json_is(one, events):
    found = events_in(ParseDict(logs(*map(packed, events)), LogsData()).resource_logs)
    assert list(Reader().read_parsed(("", each) for each in found)) == [one(logs(*events))]


def test_message_events_may_come_in_several_requests_and_again():
    reader = Reader()
    asked, answer, _ = MESSAGE_EVENTS
    assert list(reader.read(logs(asked), "")) == []
    for again in (logs(answer), logs(answer), logs(asked, answer)):
        [record] = reader.read(again, "")
        assert (record.id, record.turns, record.response) == (sid(1), (Turn("user", "q"),), "a")
    assert list(reader.read(export(span(1, CHAT)), "")) == []


def test_content_in_a_spans_own_events(one):
    events = [{"name": DETAILS, "attributes": pairs(CONTENT)}]
    assert one(export(span(1, CHAT, events=events))).response == "a"


def test_a_map_reads_a_spans_attributes(one):
    record = one(
        export(span(1, {"app.in": "q", "app.out": "a"})), prompt="app.in", response="app.out"
    )
    assert (record.prompt, record.response) == ("q", "a")


def test_tempo_and_jaeger_agree_with_otlp(one):
    attributes = CONVENTIONS["openllmetry"]
    tempo = {"batches": [{"instrumentationLibrarySpans": [{"spans": [span(1, attributes)]}]}]}
    jaeger = {
        "traceID": TRACE,
        "spanID": "1",
        "operationName": "s1",
        "startTime": NANOS // 1000 + 1,
        "tags": [{"key": key, "value": value} for key, value in attributes.items()],
    }
    expected = one(export(span(1, attributes)))
    assert one(tempo) == one({"data": [{"traceID": TRACE, "spans": [jaeger]}]}) == expected


def test_langfuse_gives_generations_whole_or_row_by_row(read):
    shared = {"traceId": "t", "input": json.dumps(ASKED), "output": "a"}
    rows = [shared | {"id": "1", "type": "AGENT"}, shared | {"id": "2", "type": "GENERATION"}]
    [record] = read(rows)
    assert (record.id, record.trace_id, record.prompt, record.response) == ("2", "t", "q", "a")
    [tagged] = read([{"trace": {"id": "t", "tags": ["x"]}, "observations": rows}])
    assert (tagged.id, tagged.tags) == ("2", ("x",))
