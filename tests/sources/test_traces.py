import json
from base64 import b64encode
from itertools import permutations

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from venire.judges import Tool, ToolCall, Turn
from venire.sources import Reader, Skipped, scratch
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
    monkeypatch.setattr(scratch, "_MAX_UNWRITTEN_BYTES", 1000)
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


def indexed(prefix, messages):
    middle = ".message" if prefix.startswith("llm") else ""
    return {
        f"{prefix}.{index}{middle}.{key}": value
        for index, message in enumerate(messages)
        for key, value in message.items()
    }


def openinference(messages, *answers):
    answers = [{"role": "assistant", "content": text} for text in answers]
    body = {"id": "r", "choices": [{"message": answer} for answer in answers]}
    return {
        "openinference.span.kind": "LLM",
        "input.value": json.dumps({"messages": messages}),
        "input.mime_type": "application/json",
        "output.value": json.dumps(body),
        "output.mime_type": "application/json",
        **indexed("llm.input_messages", messages),
        **indexed("llm.output_messages", answers),
    }


LONG = [{"role": ("user", "assistant")[n % 2], "content": f"turn {n}"} for n in range(81)]


def without(attributes, *keys):
    return {key: value for key, value in attributes.items() if key not in keys}


@pytest.mark.parametrize("limit", [127, 128, 129, 130, 165, 167, 168])
@pytest.mark.parametrize("says_so", [True, False])
def test_a_chat_past_the_attribute_limit_is_taken_from_its_whole_copy(one, limit, says_so):
    attributes = openinference(LONG, "a")
    kept = dict(list(attributes.items())[:limit])
    dropped = {"droppedAttributesCount": len(attributes) - limit} if says_so else {}
    record = one(export(span(1, kept, **dropped)))
    if limit < 168 or says_so:
        assert record == one(export(span(1, attributes)))
    assert (len(record.turns), record.prompt, record.response) == (81, "turn 80", "a")


def test_a_chat_past_the_attribute_limit_with_no_whole_copy_is_incomplete(one):
    newest_dropped = list(without(openinference(LONG, "a"), "input.value").items())[:128]
    whole = indexed("gen_ai.prompt", LONG) | {"gen_ai.completion.0.content": "a"}
    for kept in (newest_dropped, list(whole.items())[-128:], list(whole.items())[1:]):
        cause, reason = one(export(span(1, dict(kept), droppedAttributesCount=9))).refused
        assert (cause, "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in reason) == ("incomplete", True)
    assert one(export(span(1, whole, droppedAttributesCount=2))).refused is None


def test_attributes_cut_to_a_length_are_incomplete_unless_one_copy_is_whole(one):
    def cut(attributes):
        return one(export(span(1, {key: value[:50] for key, value in attributes.items()})))

    assert cut(CONVENTIONS["gen_ai-as-text"]).refused[0] == "incomplete"
    assert cut(openinference([{"role": "user", "content": "q" * 60}], "a")).refused
    assert cut(openinference(LONG[:1], "a" * 60)).refused
    record = cut(openinference(LONG[:3], "a"))
    assert (record.prompt, record.response, record.refused) == ("turn 2", "a", None)


def test_redacted_text_is_taken_from_another_span_of_the_call(one):
    hidden = {"gen_ai.prompt": "redacted-by-litellm", "gen_ai.completion": "redacted-by-litellm"}
    named = {"gen_ai.response.id": "r"}
    assert one(export(span(1, hidden))).refused[0] == "incomplete"
    assert one(export(span(1, hidden), span(2, hidden, parent=1))).refused[0] == "incomplete"
    for spans in (
        [span(1, CONTENT), span(2, hidden, parent=1)],
        [span(1, hidden), span(2, CONTENT, parent=1)],
        [span(1, hidden | named), span(2, CONTENT | named, traceId="cd" * 16)],
    ):
        record = one(export(*spans))
        assert (record.prompt, record.response, record.refused) == ("q", "a", None)


def test_of_several_choices_the_first_is_judged(one):
    attributes = openinference(LONG[:1], "a", "b")
    assert one(export(span(1, attributes))).response == "a"
    assert one(export(span(1, without(attributes, "output.value")))).response == "a"


@pytest.mark.parametrize("other_trace", [TRACE, "cd" * 16])
def test_two_instrumentors_give_one_record(one, other_trace):
    attributes = openinference(LONG[:1], "a")
    result = {"generations": [[{"text": "a", "generation_info": {}}]], "llm_output": {"id": "r"}}
    first = span(1, attributes)
    second = span(2, attributes | {"output.value": json.dumps(result)}, traceId=other_trace)
    record = one(export(first, second))
    assert (record.id, record.response_id) == (sid(1), "r")
    reader = Reader()
    counts = [len(list(reader.read(export(each), ""))) for each in (first, second, first)]
    assert counts == [1, 0, 1]  # an exporter's retry must not be lost


def test_a_server_that_repeats_one_response_id_loses_no_call(read):
    spans = [span(n, openinference([LONG[2 * n]], "a")) for n in (1, 2)]
    assert len(read([export(*spans)])) == 2


def test_litellms_route_for_anthropic_is_a_call(one):
    assert one(export(span(1, CONTENT | {"gen_ai.operation.name": "anthropic_messages"}))).response


@pytest.mark.parametrize(
    ("name", "is_step"), [("final_result", False), ("book", False), ("f", True)]
)
def test_a_call_to_an_output_tool_is_an_answer(one, name, is_step):
    call = [
        {"role": "assistant", "parts": [{"type": "tool_call", "name": name, "arguments": "{}"}]}
    ]
    parameters = json.dumps({"output_tools": [{"name": "book"}]})
    attributes = CONTENT | {"gen_ai.output.messages": call, "model_request_parameters": parameters}
    assert one(export(span(1, attributes))).tool_step is is_step


@pytest.mark.parametrize(
    "tools",
    [
        {"gen_ai.tool.definitions": json.dumps([{"type": "function", "name": "f"}])},
        {"llm.tools.0.tool.json_schema": json.dumps({"function": {"name": "f"}})},
        {"llm.request.functions.0.name": "f"},
        {"ai.prompt.tools": [json.dumps({"type": "function", "name": "f"})]},
    ],
)
def test_the_tools_on_offer_are_kept(one, tools):
    assert one(export(span(1, CONTENT | tools))).tools == (Tool("f"),)


def generation(name, **more):
    return {"id": name, "traceId": "t", "type": "GENERATION", **more}


def test_langfuses_json_strings_are_text(read):
    encoded = {"input": json.dumps("Grüße?"), "output": json.dumps(json.dumps('"Hallo"\nda'))}
    [record] = read([generation("g", **encoded)])
    assert (record.prompt, record.response) == ("Grüße?", '"Hallo"\nda')
    [row] = read('id,timestamp,bookmarked,input,output,ideal\nt,,false,Hi,"""Ho""",Ha\n', "a.csv")
    assert (row.id, row.prompt, row.response, row.reference) == ("t", "Hi", "Ho", "Ha")


def test_a_langfuse_trace_lends_its_text_to_a_generation_that_has_none(read):
    trace = {"id": "t", "input": "q", "output": "a"}
    [record] = read([{"trace": trace, "observations": [generation("g")]}])
    assert (record.id, record.prompt, record.response) == ("g", "q", "a")
    several = [generation("1", input="plan", output="steps"), generation("2")]
    assert [r.response for r in read([{"trace": trace, "observations": several}])] == [
        "steps",
        None,
    ]


def test_a_child_that_prints_none_for_a_tool_step_is_the_same_call(read):
    step = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
    asked = {"messages": ["role='user' content='q' name=None"]}
    child = generation("2", parentObservationId="1", input="user: q", output="None")
    [record] = read([generation("1", input=asked, output=step), child])
    assert (record.prompt, record.response, record.tool_step) == ("q", "", True)
    assert read([child])[0].response == "None"
