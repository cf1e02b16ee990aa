"""LangSmith's runs: whole, nested in `child_runs`, or as the SDK's posts and patches."""

from collections.abc import Iterator
from typing import Any

from venire.sources.decoding import role_of
from venire.sources.fragments import Fragment, RunUpdate, Schema, Span
from venire.sources.literals import structure_in
from venire.sources.parsing import as_text
from venire.sources.tracing.functions import add_function
from venire.sources.values import as_group_id, as_name, first, object_in, objects_in

_TYPES = ("llm", "chain", "tool", "retriever", "embedding", "prompt", "parser")


def _read(run: dict[str, Any]) -> Iterator[Fragment] | None:
    is_update = run.get("operation") in ("post", "patch") and not run.keys().isdisjoint(
        ("run_type", "outputs", "end_time", "dotted_order")
    )
    if is_update and (key := as_name(run.get("id"))):
        return iter([RunUpdate(key, run["operation"] == "patch", run)])
    return _spans(run, "", "") if _type(run) in _TYPES and "inputs" in run else None


def _type(run: dict[str, Any]) -> str:
    return as_text(run.get("run_type")).lower().rpartition(".")[2]


def _spans(run: dict[str, Any], trace_id: str, parent_id: str) -> Iterator[Fragment]:
    extra = object_in(run.get("extra"))
    metadata = object_in(extra.get("metadata") or run.get("metadata"))
    settings = object_in(extra.get("invocation_params"))
    run_id = as_name(first(run, "id", "run_id")) or ""
    parent_id = as_name(run.get("parent_run_id")) or parent_id
    span = Span(
        trace_id=as_name(run.get("trace_id")) or trace_id or parent_id or run_id,
        span_id=run_id,
        parent_id=parent_id,
        name=as_name(run.get("name")),
        # A run's own `session_id` is its project.
        session=as_group_id(first(metadata, "thread_id", "session_id", "conversation_id")),
        is_call=_type(run) == "llm",
        failed=bool(run.get("error")) or run.get("status") == "error",
        error=as_name(run.get("error")),
        fields={
            "model": metadata.get("ls_model_name") or first(settings, "model", "model_name"),
            "tools": first(settings, "tools", "functions"),
            "metadata": metadata,
            "ts": run.get("start_time"),
            "tags": run.get("tags"),
        },
        source=run,
    )
    result = run.get("outputs")
    if _type(run) == "tool" and object_in(result).keys() == {"output"}:
        result = object_in(result)["output"]
        result = result["content"] if role_of(result) == "tool" and "content" in result else result
    yield add_function(span, _type(run), run.get("inputs"), result)
    for child in objects_in(structure_in(run.get("child_runs"))):
        yield from _spans(child, span.trace_id, run_id)


SCHEMA = Schema(("run_type", "operation"), _read)
