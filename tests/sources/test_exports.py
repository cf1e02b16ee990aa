"""The exports of tracing and evaluation tools, and the clouds' invocation logs."""

import csv
import io
import json
import zipfile

import pytest
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from venire.core import SetupError
from venire.judges import ToolCall, Turn
from venire.sources import CutOff, Reader, Skipped, Unreadable, read_records
from venire.sources.schemas import langsmith, mlflow, phoenix

QUESTION, ANSWER = "Which planet's the largest?", 'Júpiter.\nIt is "huge".'
ASKED = [{"role": "user", "content": QUESTION}]
SAID = {"role": "assistant", "content": ANSWER}
COMPLETION = {"object": "chat.completion", "choices": [{"message": SAID}]}
TIME = "2026-05-06T07:08:09"


def table(rows, spell):
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}))
    writer.writeheader()
    for row in rows:
        writer.writerow({k: spell(v) if isinstance(v, dict | list) else v for k, v in row.items()})
    return text.getvalue()


def by_column(rows):
    keys = {key: None for row in rows for key in row}
    return json.dumps({key: {n: row.get(key) for n, row in enumerate(rows)} for key in keys})


SAVED = {
    "lines": lambda rows: (rows, "a.jsonl"),
    "array": lambda rows: (json.dumps(rows, indent=1), "a.json"),
    "wrapped": lambda rows: (json.dumps({"data": rows, "next_cursor": None}), "a.json"),
    "csv": lambda rows: (table(rows, json.dumps), "a.csv"),
    "pandas-csv": lambda rows: (table(rows, repr), "a.csv"),
    "pandas-json": lambda rows: (by_column(rows), "a.json"),
}


def run(name, run_type, inputs, outputs, parent="top", **more):
    metadata = {"ls_model_name": "m", "thread_id": "chat-7"}
    ids = {"id": name, "trace_id": "top", "parent_run_id": parent, "session_id": "project"}
    texts = {"inputs": inputs, "outputs": outputs, "extra": {"metadata": metadata}}
    return ids | texts | {"name": name, "run_type": run_type, "start_time": TIME} | more


RUNS = [
    run("top", "chain", {"question": QUESTION}, {"output": f"Well: {ANSWER}"}, None),
    run("find", "retriever", {"query": "planets"}, {"documents": []}),
    run("weigh", "tool", {"input": "Mars"}, {"output": "light"}),
    run("call", "llm", {"messages": ASKED, "model": "m"}, COMPLETION),
]


def phoenix_span(name, kind, attributes, parent="aa"):
    ids = {"context": {"trace_id": "cc", "span_id": name}, "parent_id": parent}
    return ids | {"name": name, "span_kind": kind, "start_time": TIME, "attributes": attributes}


def phoenix_row(span):
    row = {key: span[key] for key in span if key not in ("context", "attributes")}
    for holder in ("context", "attributes"):
        row |= {f"{holder}.{key}": value for key, value in span[holder].items()}
    return row


ROOT = phoenix_span(
    "aa", "AGENT", {"input.value": QUESTION, "output.value": "Big.", "session.id": "chat-7"}, None
)
INDEXED = {
    "llm.model_name": "m",
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.content": QUESTION,
    "llm.output_messages.0.message.role": "assistant",
    "llm.output_messages.0.message.content": ANSWER,
}
LISTED = {
    "llm.model_name": "m",
    "llm.input_messages": [{"message.role": "user", "message.content": QUESTION}],
    "llm.output_messages": [{"message.role": "assistant", "message.content": ANSWER}],
}
NESTED = {
    "model_name": "m",
    "input_messages": [{"message": ASKED[0]}],
    "output_messages": [{"message": SAID}],
}


def mlflow_span(name, kind, inputs, outputs, parent="aa"):
    values = {"spanType": kind, "spanInputs": inputs, "spanOutputs": outputs}
    values |= {"traceRequestId": "tr-1", "llm.model": "m"}
    attributes = {f"mlflow.{key}": json.dumps(value) for key, value in values.items()}
    return {"span_id": name, "parent_span_id": parent, "name": name, "attributes": attributes}


INFO = {"trace_id": "tr-1", "state": "OK", "trace_metadata": {"mlflow.trace.session": "chat-7"}}
SPANS = [
    mlflow_span("aa", "AGENT", {"q": QUESTION}, "Big.", None),
    mlflow_span("bb", "TOOL", {"planet": "Mars"}, "light"),
    mlflow_span("cc", "CHAT_MODEL", {"messages": ASKED}, COMPLETION),
]
TRACE = {"info": INFO, "data": {"spans": SPANS}}
PREVIEWS = {"request": "Which pla...", "response": "Júp..."}

INVOCATION = {
    "schemaType": "ModelInvocationLog",
    "timestamp": TIME,
    "requestId": "call",
    "modelId": "arn:aws:bedrock:eu-west-1:1:inference-profile/m",
    "input": {"inputBodyJson": {"messages": [{"role": "user", "content": [{"text": QUESTION}]}]}},
    "output": {"outputBodyJson": {"output": {"message": SAID | {"content": [{"text": ANSWER}]}}}},
}
EVENT = {"timestamp": 1778051289000, "message": json.dumps(INVOCATION)}


def gemini(text, **more):
    return {"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}} | more]}


VERTEX = {"logging_time": "2026-05-06 07:08:09.5 UTC", "model": "publishers/google/models/m"}
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": QUESTION}]}]}
CHUNKS = [gemini(ANSWER[:4]), gemini(ANSWER[4:], finishReason="STOP")]
RESULT = {
    "prompt": {"raw": json.dumps(ASKED), "label": "{{q}}"},
    "provider": {"id": "openai:chat:m"},
    "response": {"output": ANSWER},
    "vars": {"q": QUESTION, "answer": "Jupiter"},
    "success": False,
    "error": 'Expected output to contain "Jupiter"',
}
SAMPLE = {
    "id": 4,
    "epoch": 2,
    "input": "Unformatted",
    "target": "Jupiter",
    "messages": [{"role": "user", "content": "attachment://f0"}, SAID],
    "output": {"model": "m", "choices": [{"message": SAID}]},
    "attachments": {"f0": QUESTION},
}
CASE = {"input": QUESTION, "actualOutput": ANSWER, "model": "m", "success": True}

EXPORTS = {
    "langsmith": RUNS,
    "langsmith-nested": [RUNS[0] | {"child_runs": RUNS[1:]}],
    "langsmith-roots": [RUNS[0] | {"outputs": {"answer": ANSWER}}],
    "langsmith-updates": [
        {"operation": "patch", "id": "call", "inputs": None, "outputs": COMPLETION},
        RUNS[3] | {"operation": "post", "outputs": {}},
    ],
    "phoenix": [ROOT, phoenix_span("bb", "LLM", INDEXED)],
    "phoenix-nested": [ROOT, phoenix_span("bb", "LLM", {"llm": NESTED})],
    "phoenix-frame": [phoenix_row(ROOT), phoenix_row(phoenix_span("bb", "LLM", LISTED))],
    "mlflow": [TRACE],
    "mlflow-frame": [INFO | PREVIEWS | {"trace": json.dumps(TRACE)}],
    "mlflow-old-frame": [INFO | PREVIEWS | {"trace": "Trace(request_id=tr-1)", "spans": SPANS}],
    "bedrock": [INVOCATION],
    "bedrock-event": [EVENT],
    "bedrock-events": [{"events": [{"message": "Permissions are correctly set."}, EVENT], "n": 2}],
    "vertex": [VERTEX | {"full_request": CONTENTS, "full_response": gemini(ANSWER)}],
    "vertex-stream": [
        VERTEX
        | {
            "request_payload": [json.dumps(CONTENTS)],
            "response_payload": [*map(json.dumps, CHUNKS)],
        }
    ],
    "promptfoo": [RESULT],
    "inspect": [SAMPLE],
    "deepeval-chat": [{"turns": [*ASKED, SAID], "scenario": "Homework", "model": "m"}],
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("export", EXPORTS)
def test_an_export_gives_its_one_call_however_it_is_saved(read, export, saved):
    rows = EXPORTS[export]
    [record] = read(*SAVED[saved](rows))
    assert (record.turns, record.response) == ((Turn("user", QUESTION),), ANSWER)
    assert (record.model, record.refused) == ("m", None)


@pytest.mark.parametrize(
    "document",
    [
        {"evalId": "e", "results": {"version": 3, "results": [RESULT, RESULT]}},
        {"eval": {}, "plan": {}, "stats": {}, "results": {}, "samples": [SAMPLE, SAMPLE]},
        {"testRunData": {"testCases": [CASE, CASE], "conversationalTestCases": []}},
        {"test_results": [CASE, CASE]},
    ],
)
def test_a_result_file_gives_each_of_its_results(read, document):
    records = read(json.dumps(document, indent=2), "results.json")
    assert [(it.prompt, it.response, it.model) for it in records] == [(QUESTION, ANSWER, "m")] * 2


def test_spans_keep_their_parents_kinds_and_sessions():
    def read(schema, rows):
        spans = [span for row in rows for span in schema.SCHEMA.read(row)]
        return [(span.parent_id, span.kind, span.session) for span in spans]

    assert read(langsmith, RUNS[1:3]) == [("top", "retriever", "chat-7"), ("top", "tool", "chat-7")]
    assert read(mlflow, [TRACE])[:2] == [("", "agent", "chat-7"), ("aa", "tool", "chat-7")]
    tool = phoenix_span("bb", "TOOL", {})
    assert read(phoenix, [ROOT, tool]) == [("", "agent", "chat-7"), ("aa", "tool", None)]


@pytest.mark.parametrize(
    "row",
    [
        RUNS[3] | {"error": "Timeout()", "outputs": None},
        phoenix_span("bb", "LLM", INDEXED) | {"status_code": "ERROR"},
        {"info": INFO, "data": {"spans": [SPANS[2] | {"status": {"code": "STATUS_CODE_ERROR"}}]}},
        INVOCATION | {"errorCode": "ValidationException"},
        VERTEX
        | {"full_request": CONTENTS, "full_response": {"error": {"code": 429, "message": ""}}},
        RESULT | {"response": {"error": "API error: 500"}},
        SAMPLE | {"error": {"message": "Boom"}, "output": {"model": "", "choices": []}},
    ],
)
def test_a_failed_call_is_skipped(one, row):
    assert one(row) == Skipped("failed_call")


@pytest.mark.parametrize(
    ("row", "cause", "cure"),
    [
        (RUNS[3] | {"inputs": {}}, "incomplete", "hid"),
        (RUNS[3] | {"outputs": None}, "incomplete", "again"),
        (RUNS[0] | {"outputs": {"plan": "a", "draft": "b"}}, "not_understood", "response=PATH"),
        (RUNS[0] | {"inputs": {"question": "a", "notes": "b"}}, "not_understood", "prompt=PATH"),
        (RUNS[0] | {"outputs": '{"answer": "Júp'}, "incomplete", "limit"),
        (INVOCATION | {"input": {"inputBodyS3Path": "s3://b/k"}}, "incomplete", "S3"),
        (INVOCATION | {"output": {"outputBodyJson": {"new": "a"}}}, "not_understood", "--map"),
        (VERTEX | {"full_request": CONTENTS, "full_response": CHUNKS[:1]}, "incomplete", "stream"),
        (RESULT | {"response": {"output": "Thinking: a\n\nb"}}, "not_understood", "showThinking"),
        (SAMPLE | {"attachments": {}}, "incomplete", "cut"),
    ],
)
def test_what_is_not_whole_or_not_understood_is_refused(one, row, cause, cure):
    refused = one(row).refused
    assert refused[0] == cause
    assert cure in refused[1]


def test_names_inside_a_cells_json_are_no_header(read):
    entry = INVOCATION | {"fields": ["a", "id", "date", "b"]}
    [record] = read(table([{"@timestamp": TIME, "@message": entry}], json.dumps), "insights.csv")
    assert record.response == ANSWER


def test_a_trace_of_runs_has_its_tools_and_its_roots_own_output():
    *_, trace = Reader({}, ["trace"]).read(RUNS, "here")
    assert (trace.unit, trace.session, trace.response) == ("trace", "chat-7", f"Well: {ANSWER}")
    assert [step.text for step in trace.steps if step.kind == "tool_result"] == ["light"]


def test_an_exports_headings_may_be_written_as_words(read):
    rows = [{key.replace("_", " ").title(): row[key] for key in row} for row in RUNS]
    [record] = read(table(rows, repr), "runs.csv")
    assert (record.id, record.response) == ("call", ANSWER)


def test_map_names_the_text_of_a_run(one):
    root = RUNS[0] | {"outputs": {"plan": "a", "draft": "b"}}
    assert one(root, response="outputs.draft").response == "b"


def test_a_patch_without_its_post_is_unreadable(one):
    item = one({"operation": "patch", "id": "call", "outputs": COMPLETION})
    assert type(item) is Unreadable
    assert "without its post" in item.why


def test_bedrocks_embeddings_and_large_bodies_are_no_records(write, tmp_path):
    write([INVOCATION | {"modelId": "amazon.titan-embed-text-v2:0"}])
    write([{"messages": [*ASKED, SAID, *ASKED]}], f"data/{'0' * 36}_input.json")
    assert list(read_records([tmp_path])) == [Skipped("not_a_chat")]


def test_an_export_without_its_text_stops_the_run_unless_it_is_mapped(read):
    with pytest.raises(SetupError, match="to_json"):
        read([INFO | PREVIEWS | {"spans": []}])
    text = "question,answer,[echo] {{question}},Grader Reason\nq,right,said,fine\n"
    with pytest.raises(SetupError, match="-o FILE"):
        read(text, "a.csv")
    assert (
        read("question,said,Grader Reason\nq,a,fine\n", "a.csv", response="said")[0].response == "a"
    )


def test_inspects_archive_is_refused_with_the_command_that_converts_it(read):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr("_journal/start.json", "{}")
    with pytest.raises(SetupError, match="inspect log convert"):
        read(data.getvalue(), "a.eval")


def test_an_inspect_agent_keeps_its_tool_calls_and_its_submitted_answer(one):
    call = {"id": "c", "function": "weigh", "arguments": {"planet": "Mars"}, "type": "function"}
    thought = [{"type": "reasoning", "reasoning": "Hm."}]
    last = {"id": "z", "role": "assistant", "content": "Done."}
    messages = [
        *ASKED,
        {"role": "assistant", "content": thought, "tool_calls": [call]},
        {"role": "tool", "content": "light", "function": "weigh", "tool_call_id": "c"},
        last,
    ]
    output = {"choices": [{"message": last}], "completion": "Jupiter"}
    record = one(SAMPLE | {"messages": messages, "output": output})
    assert [turn.text for turn in record.turns] == [QUESTION, "", "light"]
    assert record.turns[1].tool_calls == (ToolCall("weigh", {"planet": "Mars"}),)
    assert (record.response, record.reference, record.case) == ("Jupiter", "Jupiter", "4")


@pytest.mark.parametrize("saved", ["lines", "csv", "pandas-csv"])
def test_deepevals_tools_are_read_with_what_they_returned(read, saved):
    call = {"name": "weigh", "input_parameters": {"planet": "Mars"}}
    case = {"input": QUESTION, "actual_output": ANSWER, "retrieval_context": ["Gas."]}
    rows = [case | {"tools_called": [each]} for each in (call, call | {"output": "light"})]
    bare, answered = read(*SAVED[saved](rows))
    assert (
        bare.tool_calls == answered.turns[1].tool_calls == (ToolCall("weigh", {"planet": "Mars"}),)
    )
    assert (answered.turns[2].text, answered.tool_calls) == ("light", ())
    assert (answered.prompt, answered.response, answered.context) == (QUESTION, ANSWER, "Gas.")


def test_a_users_own_columns_of_the_same_names_change_nothing(one):
    names = ("attributes", "message", "events", "operation", "run_type", "info", "turns", "epoch")
    record = one({"prompt": "q", "response": "a"} | {name: {"k": 1} for name in names})
    assert (record.prompt, record.response) == ("q", "a")


@pytest.mark.parametrize(
    "broken", [json.dumps(RUNS[-1])[:-9], json.dumps(RUNS[-1] | {"start_time": "soon"})]
)
def test_a_root_does_not_stand_in_for_a_call_that_is_unreadable(read, broken):
    assert [type(it) for it in read(f"{json.dumps(RUNS[0])}\n{broken}\n")] == [Unreadable]


def test_a_root_that_comes_after_its_call_is_no_second_answer():
    reader = Reader()
    assert [len(list(reader.read(RUNS[n], "here"))) for n in (-1, 0)] == [1, 0]


def test_promptfoos_older_table_is_known_by_its_graded_cells(read):
    with pytest.raises(SetupError, match=r"FILE\.json"):
        read("question,answer,[echo] {{question}}\nq,right,[FAIL] said\n", "a.csv")
    assert read("question,answer,[old] note\nq,a,fine\n", "a.csv")[0].response == "a"


@pytest.mark.parametrize(("status", "cut"), [("success", 0), ("cancelled", 1), ("error", 1)])
def test_an_inspect_log_that_stopped_early_is_cut_off(read, status, cut):
    items = read([{"status": status, "eval": {}, "samples": [SAMPLE]}])
    assert [type(it) for it in items[1:]] == [CutOff] * cut


def test_an_inspect_archive_in_a_folder_is_refused_until_it_is_converted(write, tmp_path):
    write([SAMPLE], "a.json")
    with zipfile.ZipFile(tmp_path / "b.eval", "w") as archive:
        archive.writestr("header.json", "{}")
    with pytest.raises(SetupError, match="inspect log convert"):
        read_records([tmp_path])
    write([SAMPLE], "b.json")
    assert len(list(read_records([tmp_path]))) == 2


@pytest.mark.parametrize(
    ("ending", "cause"), [({}, "incomplete"), ({"finishReason": "STOP"}, None)]
)
def test_a_streamed_vertex_row_must_have_finished(one, ending, cause):
    bodies = {"full_request": CONTENTS, "full_response": gemini(ANSWER, **ending)}
    record = one(VERTEX | bodies | {"api_method": "StreamGenerateContent"})
    assert (record.response, record.refused and record.refused[0]) == (ANSWER, cause)


def test_a_call_in_protobuf_files_is_joined_from_its_span_and_its_events(write):
    def pairs(**values):
        return [{"key": key, "value": {"string_value": text}} for key, text in values.items()]

    ids = {"trace_id": b"t" * 16, "span_id": b"s" * 8}
    about = pairs(**{"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"})
    events = [
        {"event_name": name, "body": {"kvlist_value": {"values": pairs(content=text)}}, **ids}
        for name, text in (("gen_ai.user.message", QUESTION), ("gen_ai.choice", ANSWER))
    ]
    spans = TracesData(resource_spans=[{"scope_spans": [{"spans": [ids | {"attributes": about}]}]}])
    logs = LogsData(resource_logs=[{"scope_logs": [{"log_records": events}]}])
    files = [write(it.SerializeToString(), f"{n}.pb") for n, it in enumerate((spans, logs))]
    [record] = read_records(files)
    assert (record.prompt, record.response, record.model) == (QUESTION, ANSWER, "m")
    with pytest.raises(SetupError, match="OTLP"):
        read_records([write(b"\n\xff", "other.pb")])
