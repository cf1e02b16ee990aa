"""What real producers were seen to do (see tests/producers), in inputs small enough to read."""

import json

import pytest
from otlp_exports import CHAT, CONTENT, LABELS, event, pairs, said

from venire.judges import Turn
from venire.sources import Reader
from venire.sources.items import FAILED_CALL

SECOND = 10**9
ASKS = {"role": "assistant", "parts": [{"type": "tool_call", "name": "stock", "arguments": {}}]}
RESULT = {"role": "tool", "parts": [{"type": "tool_call_response", "response": "7"}]}
SEQUEL = {"llm.invocation_parameters": '{"previous_response_id": "resp_1"}'}
BODY = {"object": "response", "output": [{"role": "assistant", "content": "No."}]}


def span(attributes, *, id=1, trace=1, parent=0, start=0, **more):
    flags = [key for key in attributes if attributes[key] is True]
    texts = pairs({key: attributes[key] for key in attributes if key not in flags})
    return {
        "traceId": f"{trace:032}",
        "spanId": f"{id:016}",
        "parentSpanId": f"{parent:016}",
        "startTimeUnixNano": str(1_800_000_000 * SECOND + start),
        "attributes": texts + [{"key": key, "value": {"boolValue": True}} for key in flags],
        **more,
    }


def read(*spans, units=None):
    export = {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}
    return list(Reader({}, units).read(export, "here"))


def causes(records):
    return [record.refused and record.refused[0] for record in records]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "incomplete"),
        ({"conversation": "conv_1"}, "incomplete"),
        ({"conversation": {"id": "conv_1"}}, "incomplete"),
        ({"previous_response_id": None, "conversation": None}, None),
    ],
)
def test_history_that_the_provider_holds_is_missed(one, more, cause):
    request = {"model": "m", "input": "And in red?"}
    logged = {"call_type": "aresponses", "startTime": 1e9, "messages": "And in red?"}
    rows = [
        {"request": request | more, "response": BODY},
        {"request": request, "response": BODY | more},
        logged | {"response": BODY, "model_parameters": more},
    ]
    assert causes(map(one, rows)) == [cause] * 3


@pytest.mark.parametrize(
    "spans",
    [
        [span(CHAT | CONTENT | SEQUEL)],
        [span(CHAT | CONTENT | {"langfuse.observation.metadata.previous_response_id": '"resp_1"'})],
        [span(CHAT | CONTENT | SEQUEL), span(CHAT | CONTENT, id=2, parent=1)],
        [
            span(CHAT | CONTENT),
            span(
                {"llm.None.previous_response_id": "resp_1"},
                id=2,
                parent=1,
                name="raw_gen_ai_request",
            ),
        ],
        [span(CHAT | CONTENT | {"gen_ai.input.messages": json.dumps([RESULT])})],
    ],
)
def test_a_span_that_lacks_its_history_is_refused(spans):
    assert causes(read(*spans)) == ["incomplete"]


def test_a_trace_or_a_session_supplies_the_history():
    asks = span(CHAT | CONTENT | {"gen_ai.output.messages": json.dumps([ASKS])})
    after = CHAT | CONTENT | SEQUEL | {"gen_ai.input.messages": json.dumps([RESULT])}
    _, answer = read(asks, span(after, id=2, start=SECOND))
    assert ([turn.role for turn in answer.turns], answer.refused) == (
        ["user", "assistant", "tool"],
        None,
    )
    first = CHAT | CONTENT | {"session.id": "s"}
    second = first | SEQUEL | {"gen_ai.input.messages": said("user", "Sure?")}
    items = read(span(first), span(second, trace=2, start=SECOND), units=["session"])
    [session] = [it for it in items if it.unit == "session"]
    assert ([turn.text for turn in session.turns], session.refused) == (
        ["Why?", "Because.", "Sure?"],
        None,
    )


@pytest.mark.parametrize(("finish", "cause"), [("", "incomplete"), ("stop", None)])
def test_a_stream_that_never_finished_is_refused(finish, cause):
    answer = json.dumps([{"role": "assistant", "content": "Bec", "finish_reason": finish}])
    more = {"gen_ai.is_streaming": True, "gen_ai.output.messages": answer}
    assert causes(read(span(CHAT | CONTENT | more))) == [cause]


@pytest.mark.parametrize(
    ("version", "name", "more", "cause"),
    [
        ("5.4.0", "OpenAI-generation", {}, "incomplete"),
        ("5.4.0", "OpenAI-generation", {"metadata.finish_reason": '"stop"'}, None),
        ("5.4.0", "OpenAI-generation", {"usage_details": "{}"}, None),
        ("5.4.0", "ChatOpenAI", {}, None),  # LangChain's handler logs no finish reason
        ("3.9.0", "OpenAI-generation", {}, None),  # nor did this version
    ],
)
def test_a_stream_that_langfuse_did_not_see_end_is_refused(version, name, more, cause):
    logged = {"type": "generation", "input": "Why?", "output": "Bec", "completion_start_time": "1"}
    call = span({f"langfuse.observation.{key}": it for key, it in (logged | more).items()})
    scope = {"scope": {"version": version}, "spans": [call | {"name": name}]}
    export = {"resourceSpans": [{"scopeSpans": [scope]}]}
    assert causes(Reader().read(export, "here")) == [cause]


@pytest.mark.parametrize("role", ["narrator", "", None])
def test_messages_of_an_unknown_role_are_never_judged_as_json(role):
    asked, answered = ({f"gen_ai.{it}.messages": said(role, "Hi.")} for it in ("input", "output"))
    assert causes(read(span(CHAT | CONTENT | asked))) == ["not_understood"]
    assert [it.response for it in read(span(CHAT | CONTENT | answered))] == ["Hi."]


def test_a_choice_event_that_ends_in_an_error_is_a_failed_call():
    asked = event("gen_ai.user.message", {"content": "Why?"})
    choice = event("gen_ai.choice", {"finish_reason": "error", "message": {"content": "Bec"}})
    assert list(Reader().read([asked[1], choice[1]], "here")) == [FAILED_CALL]


def test_items_that_litellm_blanks_are_refused():
    messages = json.dumps(json.loads(said("user", "Why?")) + json.loads(said("user", "")))
    more = {"llm.request.type": "aresponses", "gen_ai.input.messages": messages}
    [record] = read(span(CHAT | CONTENT | more))
    assert "generic_api" in record.refused[1]


def test_an_answer_dropped_at_the_attribute_limit_names_the_limit():
    asked = {"openinference.span.kind": "LLM", "llm.input_messages.0.message.role": "user"}
    asked["input.value"] = json.dumps([{"role": "user", "content": "Why?"}])
    [record] = read(span(asked, droppedAttributesCount=8))
    assert "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT" in record.refused[1]


@pytest.mark.parametrize(
    "key", ["langfuse.observation.output", "ai.response.text", "gen_ai.completion.0.content"]
)
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("a" * 1024, "incomplete"),
        ("a" * 4000, "incomplete"),
        ("a" * 1025, None),
        ("a" * 1023 + ".", None),
    ],
    ids=["1024", "4000", "not round", "a whole sentence"],
)
def test_an_answer_cut_without_a_mark(key, answer, cause):
    asked = {"gen_ai.input.messages": said("user", "Why?")}
    assert causes(read(span(CHAT | asked | {key: answer}))) == [cause]


def test_cut_items_of_a_response_are_not_the_answer():
    items = '[{"id": "rs_f89f99c73f5b40a7846d", "summary": [{"text": "Let me th'
    more = {"gen_ai.input.messages": said("user", "Why?"), "langfuse.observation.output": items}
    assert causes(read(span(CHAT | more))) == ["incomplete"]


def test_thinking_logged_as_a_message_leaves_no_blank_turn(one):
    texts = [("user", "Why?"), ("assistant", "<think>Hm.</think>"), ("assistant", "So.")]
    messages = [{"role": role, "content": text} for role, text in [*texts, ("user", "Sure?")]]
    record = one({"messages": messages, "response": "Yes."})
    assert record.turns == (Turn("user", "Why?"), Turn("assistant", "So."), Turn("user", "Sure?"))


@pytest.mark.parametrize(
    ("outer", "start", "count"),
    [
        (CHAT | CONTENT, -SECOND // 100, 1),
        (CHAT | CONTENT, -5 * SECOND, 2),
        (CHAT | CONTENT | {"gen_ai.input.messages": said("user", "How?")}, -SECOND // 100, 2),
        (CHAT | CONTENT | {"gen_ai.response.id": "resp-2"}, -SECOND // 100, 2),
    ],
)
def test_a_span_without_a_response_id_repeats_one_that_began_with_it(outer, start, count):
    assert len(read(span(LABELS | CONTENT), span(outer, id=2, trace=2, start=start))) == count
