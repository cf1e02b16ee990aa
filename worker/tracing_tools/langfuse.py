"""Langfuse, through version 2 of its observations API. A pair of keys belongs to one project."""

import json
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Any

from venire.core import SetupError
from venire.tracing_tools.connection import Connection, NotFound, Rejected
from venire.tracing_tools.protocol import (
    OWN_NAME,
    Annotation,
    Arrivals,
    Score,
    SpanRow,
    Target,
    Trace,
    batches,
    iso,
    sessions_of,
)

_API = "/api/public"
_TEXT = "core,basic,io,metadata,model,trace_context"
_LONGEST_SPAN = 2 * 24 * 3600  # seconds; a search with no earliest start reads the whole project
_TYPES = {bool: "BOOLEAN", str: "CATEGORICAL"}


class Langfuse:
    batch = 100

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def check(self) -> None:
        projects = (await self.connection.get(f"{_API}/projects"))["data"]
        wanted = self.connection.project
        if wanted and not any(wanted in (it["id"], it["name"]) for it in projects):
            names = ", ".join(repr(it["name"][:80]) for it in projects[:3])
            why = f"These keys are for the project {names}, not {wanted[:80]!r}."
            raise SetupError(self.connection.says(f"{why} Change the keys, or `project`."))

    async def _pages(self, route: str, **query: Any) -> AsyncIterator[list[Any]]:
        """A page may be empty though more follow."""
        async for page in self.connection.pages(f"{_API}/{route}", _cursor, **query):
            yield page["data"]

    def _list(self, fields: str = "core", **query: Any) -> AsyncIterator[list[Any]]:
        return self._pages("v2/observations", fields=fields, limit=1000, **query)

    async def _any_of(self, column: str, ids: Sequence[str], fields: str, **more: Any) -> list[Any]:
        where = _filter("stringOptions", column, "any of", ids)
        pages = self._list(fields, filter=where, **more)
        return [row async for page in pages for row in page if row.get(column) in ids]

    async def begun(self, since: float, until: float) -> AsyncIterator[str]:
        async for page in self._list(fromStartTime=iso(since), toStartTime=iso(until)):
            for row in page:
                if row.get("traceId"):
                    yield row["traceId"]

    async def in_sessions(self, sessions: Sequence[str]) -> AsyncIterator[str]:
        for row in await self._any_of("sessionId", sessions, "core,basic"):
            yield row["traceId"]

    async def fetch(self, trace_ids: Sequence[str]) -> list[Trace]:
        whole = ",".join(self.connection.metadata_keys) or None  # others are cut at 200 characters
        found = defaultdict(list)
        for row in await self._any_of("traceId", trace_ids, _TEXT, expandMetadata=whole):
            found[row["traceId"]].append(row)
        return [_trace(name, found[name]) for name in trace_ids if name in found]

    async def arrivals(self, since: float, cursor: str | None) -> AsyncIterator[Arrivals]:
        where = _filter("datetime", "endTime", ">=", iso(since))
        async for page in self._list(filter=where, fromStartTime=iso(since - _LONGEST_SPAN)):
            yield Arrivals(traces={_key(it): it["traceId"] for it in page if it.get("traceId")})

    async def annotations(self, traces: Sequence[Trace]) -> list[Annotation]:
        queries = [{"traceId": ",".join(trace.id for trace in traces)}]
        queries += [{"sessionId": ",".join(some)} for some in batches(sessions_of(traces))]
        fields, found = "details,subject,annotation", []
        for query in queries:
            async for page in self._pages("v3/scores", fields=fields, limit=100, **query):
                found += [_annotation(it) for it in page if it["subject"]["kind"] != "experiment"]
        return found

    async def write(self, scores: Sequence[Score]) -> list[Score]:
        """Langfuse takes any id. Sessions are looked up, since a plain row's id may pose as one."""
        for withdrawn in (it for it in scores if it.value is None):
            with suppress(NotFound):
                await self.connection.request("DELETE", f"{_API}/scores/{withdrawn.id}")
        scores = [it for it in scores if it.value is not None]
        unknown = {it.target.id for it in scores if it.target.kind == "session"}
        for some in batches(sorted(unknown)):
            rows = await self._any_of("sessionId", some, "core,basic")
            unknown -= {row["sessionId"] for row in rows}
        missing = [it for it in scores if it.target.kind == "session" and it.target.id in unknown]
        if bodies := [_body(it) for it in scores if it not in missing]:
            try:
                await self.connection.request("POST", f"{_API}/scores", body=bodies)
            except Rejected:
                if len(bodies) > 1:
                    raise
                # Older servers take one score, and no list.
                await self.connection.request("POST", f"{_API}/scores", body=bodies[0])
        return missing


def _cursor(page: dict[str, Any]) -> str | None:
    cursor: str | None = page["meta"].get("cursor")
    return cursor


def _filter(kind: str, column: str, operator: str, value: object) -> str:
    return json.dumps([{"type": kind, "column": column, "operator": operator, "value": value}])


def _key(row: dict[str, Any]) -> str:
    return f"{row['traceId']} {row['id']} {row.get('endTime')}"


def _trace(name: str, rows: list[dict[str, Any]]) -> Trace:
    """Langfuse traces its own judges in the same project, under environments that it reserves."""
    rows = [it for it in rows if not (it.get("environment") or "").startswith("langfuse")]
    session = next(filter(None, (row.get("sessionId") for row in rows)), None)
    return Trace(name, session, [SpanRow(_key(row), row) for row in rows])


def _body(score: Score) -> dict[str, Any]:
    """A score replaces another only if both its id and its timestamp are the same."""
    target = score.target
    ids = {"observationId" if target.kind == "span" else f"{target.kind}Id": target.id}
    return {
        "id": score.id,
        "timestamp": iso(score.ts),
        **({"traceId": target.trace_id} if target.trace_id else {}),
        **ids,
        "name": score.name,
        "value": int(score.value) if isinstance(score.value, bool) else score.value,
        "dataType": _TYPES.get(type(score.value), "NUMERIC"),
        "comment": score.reason or "",  # an absent one would leave the last verdict's
        "metadata": {**score.metadata, "source": OWN_NAME},
    }


def _annotation(score: dict[str, Any]) -> Annotation:
    """A model may fill in an ANNOTATION for a person to check. Until then it has no author."""
    subject, author = score["subject"], score.get("authorUserId") or ""
    kind: Any = "span" if subject["kind"] == "observation" else subject["kind"]
    return Annotation(
        Target(kind, subject["id"], subject.get("traceId")),
        score["name"],
        score["value"],
        annotator=author,
        by_person=score["source"] == "ANNOTATION" and bool(author),
        is_own=(score.get("metadata") or {}).get("source") == OWN_NAME,
        at=score["updatedAt"],
        note=score.get("comment"),
    )
