"""Runs under the Python that has a tool: `apps.py FUNCTION ARGUMENT...` prints what it yields.

An application answers three questions, the first two in one session, and the last with nothing.
It yields each model call's trace id, span id and answer. `*_review` has a person fail one span,
and yields the scores that the tool's own client then sees.
"""

import json
import sys

TURNS = [("chat-1", "Capital of France?", "Paris."), ("chat-1", "Of Peru?", "Lima.")]
TURNS += [("chat-2", "Of Atlantis?", " ")]


def request(question):
    return [{"role": "user", "content": question}]


def completion(answer):
    message = {"role": "assistant", "content": answer}
    return {"object": "chat.completion", "choices": [{"index": 0, "message": message}]}


def phoenix(url, project):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource({"openinference.project.name": project}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    span = provider.get_tracer("app").start_as_current_span
    for session, question, answer in TURNS:
        outer = {"openinference.span.kind": "CHAIN", "session.id": f"{project}-{session}"}
        inner = {
            "openinference.span.kind": "LLM",
            "llm.model_name": "gpt-6-luna",
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": question,
            "llm.output_messages.0.message.role": "assistant",
            "llm.output_messages.0.message.content": answer,
        }
        with span("answer", attributes=outer), span("chat", attributes=inner) as call:
            ids = call.get_span_context()
            yield f"{ids.trace_id:032x}", f"{ids.span_id:016x}", answer
    provider.shutdown()


def mlflow(url, project):
    import mlflow

    mlflow.set_tracking_uri(url)
    mlflow.set_experiment(project)
    for session, question, answer in TURNS:
        with mlflow.start_span("answer", "CHAIN"):
            mlflow.update_current_trace(metadata={"mlflow.trace.session": f"{project}-{session}"})
            with mlflow.start_span("chat", "CHAT_MODEL") as call:
                call.set_inputs({"model": "gpt-6-luna", "messages": request(question)})
                call.set_outputs(completion(answer))
                yield call.trace_id, call.span_id, answer
    mlflow.flush_trace_async_logging()


def langfuse(url, project):
    from langfuse import Langfuse, propagate_attributes

    client = Langfuse(public_key="pk-lf-test", secret_key="sk-lf-test-secret", base_url=url)
    assert client.auth_check()
    observe = client.start_as_current_observation
    for session, question, answer in TURNS:
        with (
            observe(name="answer"),
            propagate_attributes(session_id=f"{project}-{session}"),
            observe(name="chat", as_type="generation", model="gpt-6-luna") as call,
        ):
            call.update(input=request(question), output={"role": "assistant", "content": answer})
            yield call.trace_id, call.id, answer
    client.shutdown()


def phoenix_serve():
    """Without its gRPC port, which would listen on every address."""
    from phoenix.server.grpc_server import GrpcServer
    from phoenix.server.main import main

    async def stay_off(self):
        pass

    GrpcServer.__aenter__, sys.argv = stay_off, ["phoenix", "serve"]
    main()


def phoenix_review(url, project, trace_id, span_id, name):
    import httpx
    from phoenix.client import Client

    client = Client(base_url=url)
    client.spans.add_span_annotation(span_id=span_id, annotation_name=name, label="fail", sync=True)
    spans = client.spans.get_spans(project_identifier=project)
    ids = {kind: {it["context"][f"{kind}_id"] for it in spans} for kind in ("span", "trace")}
    ids["session"] = {f"{project}-{session}" for session, _, _ in TURNS}
    for kind, some in ids.items():
        query = {f"{kind}_ids": list(some), "limit": 100}
        found = httpx.get(f"{url}/v1/projects/{project}/{kind}_annotations", params=query).json()
        for it in found["data"]:
            if it["annotator_kind"] != "HUMAN" and any((it["result"] or {}).values()):
                result = it["result"]
                yield it[f"{kind}_id"], it["name"], result["label"] == "pass", result["explanation"]


def mlflow_review(url, project, trace_id, span_id, name):
    import mlflow

    mlflow.set_tracking_uri(url)
    mlflow.set_experiment(project)
    person = mlflow.entities.AssessmentSource("HUMAN", "reviewer")
    mlflow.log_feedback(trace_id=trace_id, span_id=span_id, name=name, value=False, source=person)
    for trace in mlflow.search_traces(return_type="list"):
        for it in trace.info.assessments:
            if it.source.source_type != "HUMAN":
                target = it.metadata.get("mlflow.trace.session") or it.span_id or it.trace_id
                yield target, it.name, it.value, it.rationale or None


def langfuse_review(url, project, trace_id, span_id, name):
    """The mock's answers must fit the SDK's types. The test itself plays the person."""
    from langfuse import Langfuse

    api = Langfuse(public_key="pk-lf-test", secret_key="sk-lf-test-secret", base_url=url).api

    def every(call, **query):
        while True:
            page = call(**query)
            yield from page.data
            if not page.meta.cursor:
                return
            query["cursor"] = page.meta.cursor

    spans = list(every(api.observations.get_many, fields="core,basic,io"))
    for key in ("trace_id", "session_id"):
        ids = ",".join({getattr(it, key) for it in spans} - {None})
        for it in every(api.scores.get_many, fields="subject,details", **{key: ids}):
            if it.source == "API":
                yield it.subject.id, it.name, it.value, it.comment or None


def langfuse_validate(bodies):
    """Yields the keys of each score that the SDK does not know."""
    from langfuse.api import CreateScoreRequest
    from langfuse.api.core.pydantic_utilities import parse_obj_as

    for body in json.loads(bodies):
        yield list(parse_obj_as(CreateScoreRequest, body).model_extra)


if __name__ == "__main__":
    function, *arguments = sys.argv[1:]
    print(json.dumps(list(globals()[function](*arguments))))
