"""Traces and sessions as they are read."""

import json
import random

import pytest
from agent_runs import asks, call, call_by_call, chat, observation, result, run, said, user

from venire.judges import Record
from venire.sources import Reader, grouping, last_calls, read_records, scratch


def read(rows, unit="call", **mapping):
    items = Reader(mapping, [unit]).read(rows, "log")
    return [it for it in items if isinstance(it, Record) and it.unit == unit]


def told(record):
    return [
        f"{'  ' * s.depth}{s.kind}{'!' * s.failed} {s.name or ''}:{s.text}" for s in record.steps
    ]


def otlp(*spans):
    """Each span is its id, its parent's, its attributes and any other fields."""
    encoded = [
        {
            "traceId": "ab" * 16,
            "spanId": name,
            "parentSpanId": parent,
            "name": name,
            "startTimeUnixNano": str(1_800_000_000 * 10**9 + n * 10**6),
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in values.items()],
            **dict(*more),
        }
        for n, (name, parent, values, *more) in enumerate(spans)
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": encoded}]}]}


def chat_span(sent, answer):
    messages = {"gen_ai.input.messages": sent, "gen_ai.output.messages": [answer]}
    return {"gen_ai.operation.name": "chat"} | {k: json.dumps(v) for k, v in messages.items()}


def test_a_trace_tells_each_step_once():
    (trace,) = read(run("t", sessionId="s", metadata={"plan": {"tier": "pro"}}), "trace")
    assert told(trace) == [
        "user :Where is order t?",
        "tool_call lookup:",
        "tool_result lookup:sent",
        "output :It was sent.",
    ]
    assert (trace.id, trace.session, trace.agent) == ("t", "s", "support")
    assert (trace.prompt, trace.response) == ("Where is order t?", "It was sent.")
    assert trace.metadata == {"plan.tier": "pro"}


def test_a_stuck_trace_shows_its_errors_and_that_it_gave_nothing():
    (trace,) = read(run("t", stuck=True), "trace")
    tries = ["tool_call lookup:", "tool_result! lookup:Error: timed out"]
    last = ["tool_call lookup:", "tool_result! lookup:timed out"]
    assert told(trace)[1:] == [*tries, *last, "no_output :"]
    assert (trace.response, trace.tool_step, trace.unfinished) == ("", False, False)


@pytest.mark.parametrize("unit", ["call", "trace", "session"])
def test_spans_may_come_in_any_order_twice_and_from_disk(unit, monkeypatch):
    spans = [
        span
        for n in range(6)
        for span in run(f"t{n}", stuck=n % 3 == 0, start=20 * n, sessionId=f"s{n % 2}")
    ]
    expected = read(spans, unit)
    assert len(expected) == {"call": 12, "trace": 6, "session": 2}[unit]
    monkeypatch.setattr(scratch, "_MAX_UNWRITTEN_BYTES", 1000)
    for seed in range(5):
        mixed = random.Random(seed).sample(spans * 2, 2 * len(spans))
        assert read(mixed, unit) == expected


def test_a_sub_agent_is_nested_and_its_answer_is_not_the_runs():
    question, delegate = [user("Plan a trip")], asks("research", topic="trains")
    spans = [
        observation("t", "planner", "AGENT", 0),
        call("t", "a", 1, question, delegate, "planner"),
        observation("t", "research", "TOOL", 2, "planner", output="Take the 9:10."),
        observation("t", "researcher", "AGENT", 3, "research"),
        call("t", "b", 4, [user("Find trains")], said("Take the 9:10."), "researcher"),
    ]
    assert told(read(spans, "trace")[0]) == [
        "user :Plan a trip",
        "tool_call research:",
        "  agent researcher:",
        "  prompt :Find trains",
        "  assistant :Take the 9:10.",
        "tool_result research:Take the 9:10.",
        "no_output :",
    ]
    assert [(it.agent, it.tool_step) for it in read(spans)] == [
        ("planner", False),
        ("researcher", False),
    ]


def test_what_the_run_gave_back_is_its_output_even_if_the_model_said_more():
    (trace,) = read(run("t", output="Sorry, I cannot say."), "trace")
    assert told(trace)[-2:] == ["assistant :It was sent.", "output :Sorry, I cannot say."]


def test_a_failed_call_is_an_error_and_a_failed_side_request_is_not():
    failed = {"status": {"code": 2, "message": "overloaded"}}
    export = otlp(
        ("a1", "", {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "s"}),
        ("b1", "a1", {"http.route": "/cache"}, {"status": {"code": 2}}),
        ("c1", "a1", chat_span([user("Hello")], said("")), failed),
    )
    (trace,) = read(export, "trace")
    assert told(trace) == ["user :Hello", "error! c1:overloaded", "no_output :"]
    assert trace.session == "s"


def test_a_trace_without_its_text_is_refused():
    (trace,) = read(otlp(("c1", "", {"gen_ai.operation.name": "chat"})), "trace")
    assert trace.refused[0] == "incomplete"


STEP = [user("Where?")], asks("lookup")


@pytest.mark.parametrize(
    ("around", "parent", "is_step", "unfinished"),
    [
        ([], None, True, False),
        ([observation("t", "p", "SPAN", 0)], "p", True, False),
        ([observation("t", "p", "AGENT", 0)], "p", False, False),
        ([call("t", "first", 0, [user("Route this")], said("orders"))], None, False, False),
        ([], "p", False, True),
        ([observation("t", "p", "AGENT", 0, endTime=None)], "p", False, True),
    ],
    ids=["lone", "in a span", "in an agent", "one of several", "parent missing", "parent open"],
)
def test_a_last_call_that_asks_for_tools(around, parent, is_step, unfinished):
    spans = [*around, call("t", "last", 5, *STEP, parent)]
    last = read(spans)[-1]
    assert (last.tool_step, last.unfinished) == (is_step, unfinished)
    assert last.content_hash() == read([call("t", "last", 5, *STEP)])[0].content_hash()


def test_a_call_gets_the_documents_that_were_retrieved_before_it():
    def retriever(*documents):
        texts = {f"retrieval.documents.{n}.document.content": it for n, it in enumerate(documents)}
        return {"openinference.span.kind": "RETRIEVER", **texts}

    export = otlp(
        ("a1", "", {}),
        ("b1", "a1", chat_span([user("Rewrite: returns?")], said("return policy"))),
        ("c1", "a1", retriever("30 days.", "Keep the receipt.")),
        ("d1", "c1", retriever("30 days.", "Keep the receipt.", "We sell kettles.")),
        ("e1", "a1", chat_span([user("Returns?")], said("90 days."))),
        ("f1", "a1", retriever("Too late.")),
    )
    assert [(it.retrieved, it.context) for it in read(export)] == [
        (None, None),
        ("30 days.\n\nKeep the receipt.", None),
    ]


def test_turns_that_are_logged_alone_make_one_session_and_may_repeat():
    turns = [("Book a table.", "For two?"), ("Yes.", "On Friday?"), ("Yes.", "Booked.")]
    rows = [
        {"ts": f"2027-01-01T10:0{n}:00Z", "sessionId": "s", "input": asked, "output": answer}
        for n, (asked, answer) in enumerate(turns)
    ]
    (session,) = read(rows[::-1], "session")
    assert [step.text for step in session.steps] == [text for turn in turns for text in turn]
    assert (session.id, session.response) == ("s", "Booked.")


def test_a_session_is_the_same_as_one_row_as_calls_and_as_traces():
    messages = chat("Ann", 4)
    (whole,) = read([{"messages": messages}], "session")
    assert len(whole.steps) == len(messages)
    rows = call_by_call("s", messages)
    answers = [row for row in rows if row["response"]["content"]]
    traces = [
        call(f"t{n}", "llm", n, row["request"], row["response"], sessionId="s")
        for n, row in enumerate(rows)
    ]
    for log in (rows, answers, traces):
        (session,) = read(random.Random(1).sample(log, len(log)), "session")
        assert told(session) == told(whole)


def test_a_session_of_agent_runs_repeats_no_history():
    first = run("a", sessionId="s")
    history = [user("Where is order a?"), said("It was sent.")]
    second = run("b", stuck=True, start=30, history=history, sessionId="s")
    (session,) = read(first + second, "session")
    assert [s.text for s in session.steps if s.kind in ("user", "assistant")] == [
        "Where is order a?",
        "It was sent.",
        "Where is order b?",
    ]
    assert session.steps[-1].kind == "no_output"
    assert [s.earlier for s in read(second, "trace")[0].steps[:3]] == [True, True, False]


@pytest.mark.parametrize("last", [user("That is wrong."), result("transferred")])
def test_a_session_runs_to_its_last_turn_whoever_spoke_it(last):
    messages = [user("Cancel it."), asks("transfer") | {"content": "Done."}]
    before, after = (read([{"messages": it}], "session")[0] for it in (messages, [*messages, last]))
    assert after.steps[-1].text == last["content"]
    assert after.content_hash() != before.content_hash()


def test_rows_with_a_trace_id_make_one_trace():
    rows = [row | {"trace_id": "t"} for row in call_by_call("s", chat("Ann", 1))]
    (trace,) = read(rows, "trace")
    assert (trace.id, told(trace)[-1]) == ("t", "output :Ann hears 0")


@pytest.mark.parametrize("blank", ["", None, "None", "0" * 32])
def test_rows_with_a_blank_for_an_id_are_not_joined(blank):
    row = {"prompt": "a", "response": "b", "session_id": blank, "trace_id": blank}
    assert len({it.id for it in read([row, row], "session")}) == 2


def test_a_session_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(grouping, "MAX_UNIT_BYTES", 10_000)
    (session,) = read(call_by_call("s", chat("Ann", 5)), "session")
    assert session.refused[0] == "too_long"


def test_metadata_comes_from_an_object_a_mapped_column_and_attributes():
    row = {"prompt": "a", "response": "b", "Region": "EU", "metadata": '{"thread_id": 7}'}
    (record,) = read([row], **{"metadata.Area": "Region"})
    assert (record.metadata, record.session) == ({"thread_id": 7, "Area": "EU"}, "7")
    root = {"app.plan": "pro", "metadata": '{"team": "x"}', "url.full": "https://example.com"}
    (record,) = read(otlp(("a1", "", root), ("b1", "a1", chat_span([user("a")], said("b")))))
    assert record.metadata == {"team": "x", "app.plan": "pro"}


def turn(second, prompt, **more):
    return {"session_id": "s", "ts": f"2027-01-01T00:00:0{second}Z", "prompt": prompt, **more}


def units_in(path, unit):
    items = read_records([path], units=[unit])
    return [it for it in items if isinstance(it, Record) and it.unit == unit]


def test_a_failed_row_is_told_in_its_session():
    rows = [turn(2, "Cancel it.", response=None, error="timed out"), turn(1, "Hi", response="Yes?")]
    [session] = read(rows, "session")
    assert told(session) == ["user :Hi", "assistant :Yes?", "user :Cancel it.", "error! :timed out"]
    assert session.content_hash() != read(rows[1:], "session")[0].content_hash()
    assert len(read(rows)) == 1


@pytest.mark.parametrize(
    "broken", [json.dumps(turn(2, "More?", response="No."))[:-9], json.dumps(turn("x", "More?"))]
)
def test_a_session_with_an_unreadable_row_is_refused(write, broken):
    whole = [turn(1, "Hi", response="Yes?"), turn(1, "Hi", response="Yes?", session_id="t")]
    path = write("\n".join([*map(json.dumps, whole), broken, '{"session_id": "u", "pro']))
    found = {it.id: it.refused and it.refused[0] for it in units_in(path, "session")}
    assert found == {"s": "incomplete", "t": None}


def test_a_trace_with_an_unreadable_span_is_refused(write):
    lines = [*map(json.dumps, run("a")), *map(json.dumps, run("b"))]
    lines[-1] = lines[-1][:-5]
    found = {
        it.id: it.refused and it.refused[0] for it in units_in(write("\n".join(lines)), "trace")
    }
    assert found == {"a": None, "b": "incomplete"}


@pytest.mark.parametrize("order", [1, -1])
def test_the_last_row_of_a_trace_is_its_answer_even_if_it_asks_for_tools(order, monkeypatch):
    monkeypatch.setattr(last_calls, "_BATCH", 1)
    answers = {
        "stuck": [asks("find", n=1), asks("find", n=2)],
        "done": [asks("find"), said("Here.")],
        "lone": [asks("find")],
    }
    rows = [
        turn(n, "Find it.", id=f"{trace}{n}", trace_id=trace, response=answer)
        for trace, some in answers.items()
        for n, answer in enumerate(some)
    ]
    calls = read(rows[::order])
    assert len(calls) == 5
    assert {it.id for it in calls if not it.tool_step} == {"stuck1", "done1"}


@pytest.mark.parametrize(
    ("events", "text"),
    [
        ([], "out of stock"),
        (
            [
                {
                    "name": "exception",
                    "attributes": [{"key": "exception.message", "value": {"stringValue": "boom"}}],
                }
            ],
            "boom",
        ),
    ],
)
def test_a_failed_tool_without_a_status_message_keeps_its_own_words(events, text):
    tool = {"openinference.span.kind": "TOOL", "output.value": "out of stock"}
    export = otlp(
        ("01", "", {}),
        ("02", "01", tool, {"status": {"code": 2}, "events": events}),
        ("03", "01", chat_span([user("Buy it.")], said("I could not."))),
    )
    assert f"tool_result! 02:{text}" in told(read(export, "trace")[0])


def test_a_pydantic_ai_run_whose_only_call_fails_has_its_question_and_its_model():
    def message(role, text):
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    messages = [message("user", "Hello"), message("assistant", "Hi"), message("user", "Refund me")]
    agent = {"gen_ai.operation.name": "invoke_agent"}
    agent["pydantic_ai.all_messages"] = json.dumps(messages)
    asked = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-6-luna"}
    failed = {"status": {"code": 2, "message": "down"}}
    export = otlp(("a1", "", agent, failed), ("c1", "a1", asked, failed))
    root = export["resourceSpans"][0]["scopeSpans"][0]["spans"][0]
    root["attributes"].append({"key": "pydantic_ai.new_message_index", "value": {"intValue": "2"}})
    (trace,) = read(export, "trace")
    assert told(trace) == ["user :Refund me", "error! c1:down", "no_output :"]
    assert trace.model == "gpt-6-luna"


@pytest.mark.parametrize("unit", ["trace", "session"])
def test_a_failed_openinference_call_counts_against_the_model_that_was_asked(unit):
    asked = {"openinference.span.kind": "LLM", "input.value": "Refund me"}
    asked["llm.invocation_parameters"] = '{"model": "gpt-6-luna"}'
    (whole,) = read(otlp(("c1", "", asked, {"status": {"code": 2, "message": "down"}})), unit)
    assert (whole.model, whole.response) == ("gpt-6-luna", "")


def test_a_context_that_each_call_repeats_is_told_once():
    rows = call_by_call("s", chat("s", 2))
    rows = [row | {"context": text} for row, text in zip(rows, "AABB", strict=True)]
    (session,) = read(rows, "session")
    assert [step.text for step in session.steps if step.kind == "retrieval"] == ["A", "B"]


def test_a_handoff_is_one_tool_call():
    asked = asks("transfer_to_billing")
    export = otlp(
        ("01", "", {}),
        ("02", "01", chat_span([user("Refund.")], asked)),
        ("03", "01", {"openinference.span.kind": "TOOL"}, {"name": "handoff to billing"}),
        ("04", "01", chat_span([user("Refund."), asked, result("billing")], said("Done."))),
    )
    assert told(read(export, "trace")[0])[1:-1] == [
        "tool_call transfer_to_billing:",
        "tool_result transfer_to_billing:billing",
    ]
