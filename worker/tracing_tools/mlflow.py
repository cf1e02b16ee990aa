"""MLflow 3's tracking server. `project` is an experiment, and a score is an assessment."""

import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from venire.sources.schemas.otlp import attributes_of, hex_id
from venire.tracing_tools.connection import Connection, NotFound
from venire.tracing_tools.protocol import (
    OWN_NAME,
    Annotation,
    Arrivals,
    Score,
    SpanRow,
    Target,
    Trace,
    sessions_of,
)

Info = dict[str, Any]  # a trace without its spans

_TRACES = "/api/3.0/mlflow/traces"
_SESSION = "mlflow.trace.session"
_SCORE_ID = "venire.id"
_PAGE = 500
_SETTLED = 30  # seconds; exporters send every 5


class MLflow:
    batch = 10  # each takes two requests

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._experiment = ""
        self._in_files: dict[str, Info] = {}  # traces whose spans are in the artifact store

    async def check(self) -> None:
        name, found = self.connection.project, None
        lookups = [("get-by-name", {"experiment_name": name})]
        lookups += [("get", {"experiment_id": name})] * name.isdecimal()
        for route, query in lookups:
            with suppress(NotFound):
                path = f"/api/2.0/mlflow/experiments/{route}"
                found = found or (await self.connection.get(path, **query))["experiment"]
        if not found or found.get("lifecycle_stage") == "deleted":
            raise self.connection.no_project("experiment")
        self._experiment = found["experiment_id"]

    async def _search(self, where: str) -> AsyncIterator[list[Info]]:
        """Oldest first: pages go by offset, so a new trace can then only repeat a row."""
        if not self._experiment:
            await self.check()
        experiment = {"experiment_id": self._experiment}
        body: dict[str, Any] = {
            "locations": [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": experiment}],
            "filter": where,
            "order_by": ["timestamp_ms ASC"],
            "max_results": _PAGE,
        }
        used: set[str | None] = set()
        while True:
            page = await self.connection.request("POST", f"{_TRACES}/search", body=body)
            infos = [it for it in page.get("traces", ()) if not _is_a_scorers(it)]
            self._in_files |= {it["trace_id"]: _bare(it) for it in infos if _is_in_files(it)}
            token = page.get("next_page_token")
            self.connection.check_progress(used, token)
            yield infos
            if not token:
                return
            body["page_token"] = token

    async def begun(self, since: float, until: float) -> AsyncIterator[str]:
        start = "attributes.timestamp_ms"
        async for page in self._search(f"{start} >= {_ms(since)} AND {start} < {_ms(until)}"):
            for info in page:
                yield info["trace_id"]

    async def _of_session(self, session: str) -> list[Info]:
        pattern = re.sub(r"['\"\\]", "_", session)  # a filter has no escapes
        where = f"metadata.`{_SESSION}` {'=' if pattern == session else 'LIKE'} '{pattern}'"
        return [it async for page in self._search(where) for it in page if _session(it) == session]

    async def in_sessions(self, sessions: Sequence[str]) -> AsyncIterator[str]:
        for session in sessions:
            for info in await self._of_session(session):
                yield info["trace_id"]

    async def fetch(self, trace_ids: Sequence[str]) -> list[Trace]:
        traces = []
        if stored := [name for name in trace_ids if name not in self._in_files]:
            page = await self.connection.get(f"{_TRACES}/batchGet", trace_ids=stored)
            for it in page.get("traces", ()):
                traces.append(_trace(it["trace_info"], list(map(_as_exported, it["spans"]))))
        for name in filter(self._in_files.__contains__, trace_ids):
            with suppress(NotFound):
                path = "/ajax-api/3.0/mlflow/get-trace-artifact"
                data = await self.connection.get(path, request_id=name)
                traces.append(_trace(self._in_files[name], data["spans"]))
        return traces

    async def arrivals(self, since: float, cursor: str | None) -> AsyncIterator[Arrivals]:
        async for page in self._search(f"attributes.end_time_ms >= {_ms(since)}"):
            now = self.connection.clock.time()
            traces = {_version(info, now): info["trace_id"] for info in page}
            yield Arrivals(traces=traces, hides_growth=True)

    async def _info(self, trace_id: str) -> Info:
        name = trace_id if trace_id.startswith("tr-") else f"tr-{trace_id}"  # as it came by OTLP
        found = await self.connection.get(f"{_TRACES}/{quote(name, safe='')}")
        return dict(found["trace"]["trace_info"])

    async def annotations(self, traces: Sequence[Trace]) -> list[Annotation]:
        infos = [it for name in sessions_of(traces) for it in await self._of_session(name)]
        for trace in traces:
            if not trace.session:
                with suppress(NotFound):
                    infos.append(await self._info(trace.id))
        assessments = (it for info in infos for it in info.get("assessments", ()))
        return [_annotation(it) for it in assessments if "feedback" in it and it.get("valid", True)]

    async def write(self, scores: Sequence[Score]) -> list[Score]:
        missing = []
        for score in scores:
            target, infos = score.target, []
            if target.kind == "session":
                infos = await self._of_session(target.id)
            else:
                with suppress(NotFound):
                    infos = [await self._info(target.trace_id or target.id)]
            if infos:
                await self._assess(score, infos)
            else:
                missing.append(score)
        return missing

    async def _assess(self, score: Score, infos: Sequence[Info]) -> None:
        """A session's score goes on its first trace, as those of MLflow's own scorers do."""
        assessments = (it for info in infos for it in info.get("assessments", ()))
        old = next((it for it in assessments if _metadata(it).get(_SCORE_ID) == score.id), None)
        trace_id, target = (old or infos[0])["trace_id"], score.target
        path = f"{_TRACES}/{trace_id}/assessments"
        if score.value is None:
            if old:
                await self.connection.request("DELETE", f"{path}/{old['assessment_id']}", body={})
            return
        session = {_SESSION: target.id} if target.kind == "session" else {}
        kind = "LLM_JUDGE" if score.by_model else "CODE"
        # A fixed id stops two processes from both adding it. It must be unique in all experiments.
        new_id = f"a-{sha256((trace_id + score.id).encode()).hexdigest()[:32]}"
        assessment = {
            "assessment_id": old["assessment_id"] if old else new_id,
            "assessment_name": score.name,
            "trace_id": trace_id,
            "source": {"source_type": kind, "source_id": OWN_NAME},
            "feedback": {"value": score.value},
            "metadata": {**score.metadata, **session, _SCORE_ID: score.id},
        }
        assessment |= {"span_id": target.id} if target.kind == "span" else {}
        assessment |= {"rationale": score.reason} if score.reason else {}
        body = {"assessment": assessment}
        if old:
            mask = {"update_mask": "feedback,rationale,metadata"}
            await self.connection.request(
                "PATCH", f"{path}/{old['assessment_id']}", {}, body | mask
            )
        else:
            await self.connection.request("POST", path, body=body)


def _ms(seconds: float) -> int:
    return max(0, round(seconds * 1000))


def _metadata(holder: dict[str, Any]) -> dict[str, str]:
    return holder.get("metadata") or holder.get("trace_metadata") or {}


def _session(info: Info) -> str | None:
    return _metadata(info).get(_SESSION)


def _is_a_scorers(info: Info) -> bool:
    """MLflow traces its own judges, in the same experiment."""
    return "mlflow.trace.sourceScorer" in info.get("tags", {})


def _is_in_files(info: Info) -> bool:
    where = info.get("tags", {}).get("mlflow.trace.spansLocation")
    return where not in ("TRACKING_STORE", "ARCHIVE_REPO")


def _bare(info: Info) -> Info:
    """Without its assessments, so that a scored trace reads as it did before."""
    return {"trace_id": info["trace_id"], "trace_metadata": dict(sorted(_metadata(info).items()))}


def _version(info: Info, now: float) -> str:
    """A key for the trace. A late span may not show in `info`, so it also changes with age."""
    seconds = float(info.get("execution_duration", "0s").removesuffix("s"))
    age = now - datetime.fromisoformat(info["request_time"]).timestamp() - seconds
    return json.dumps([_bare(info), info.get("state"), seconds, age > _SETTLED])


def _as_exported(span: dict[str, Any]) -> dict[str, Any]:
    """From OTLP's form to that of `Trace.to_json`, in which every attribute is JSON text."""
    values = attributes_of(span).items()
    return span | {"attributes": {key: json.dumps(it, ensure_ascii=False) for key, it in values}}


def _trace(info: Info, spans: Sequence[dict[str, Any]]) -> Trace:
    name, session, bare = info["trace_id"], _session(info), _bare(info)
    # The session may be logged after the spans, and then they have to be read again.
    rows = [
        SpanRow(f"{name} {hex_id(it.get('span_id'))} {session}", {"info": bare, "spans": [it]})
        for it in spans
    ]
    return Trace(name, session, rows)


def _annotation(assessment: dict[str, Any]) -> Annotation:
    trace_id, span_id = assessment["trace_id"], assessment.get("span_id")
    target = Target("span", span_id, trace_id) if span_id else Target("trace", trace_id)
    if session := _metadata(assessment).get(_SESSION):
        target = Target("session", session)
    author = assessment["source"].get("source_id", "")
    return Annotation(
        target,
        assessment["assessment_name"],
        assessment["feedback"].get("value"),
        annotator=author,
        by_person=assessment["source"]["source_type"] == "HUMAN",
        is_own=author == OWN_NAME,
        at=assessment["last_update_time"],
        note=assessment.get("rationale"),
    )
