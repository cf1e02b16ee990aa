"""Arize Phoenix. It numbers spans as it stores them, so a cursor finds any that come late."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any
from urllib.parse import quote

from venire.tracing_tools.connection import Connection, NotFound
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

_PAGE = 200


class Phoenix:
    batch = 100

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._project = f"/v1/projects/{quote(connection.project, safe='')}"

    async def check(self) -> None:
        try:
            (await self.connection.get(self._project))["data"]["id"]
        except NotFound:
            raise self.connection.no_project() from None
        if self.connection.is_sink:  # a viewer's key can only read
            await self._post("span", [])

    async def _pages(self, route: str, **query: Any) -> AsyncIterator[list[Any]]:
        path, cursor_in = f"{self._project}/{route}", itemgetter("next_cursor")
        async for page in self.connection.pages(path, cursor_in, limit=_PAGE, **query):
            yield page["data"]

    async def _all(self, route: str, **query: Any) -> list[Any]:
        return [row async for page in self._pages(route, **query) for row in page]

    async def begun(self, since: float, until: float) -> AsyncIterator[str]:
        period = {"start_time": iso(since), "end_time": iso(until)}
        async for page in self._pages("traces", order="asc", **period):
            for trace in page:
                yield trace["trace_id"]

    async def in_sessions(self, sessions: Sequence[str]) -> AsyncIterator[str]:
        for trace in await self._all("traces", session_identifier=sessions):
            yield trace["trace_id"]

    async def fetch(self, trace_ids: Sequence[str]) -> list[Trace]:
        found = defaultdict(list)
        for span in await self._all("spans", trace_id=trace_ids, order="asc"):
            found[span["context"]["trace_id"]].append(span)
        return [
            Trace(name, _session(found[name]), list(map(_row, found[name])))
            for name in trace_ids
            if name in found
        ]

    async def arrivals(self, since: float, cursor: str | None) -> AsyncIterator[Arrivals]:
        """A cursor is the last span read: its number, and its id. Empty is before the first."""
        if cursor is None or (cursor and not await self._holds(cursor)):
            cursor = await self._cursor_at(since)
        number = cursor.split()[0] if cursor else None
        async for page in self._pages("spans", order="asc", cursor=number):
            spans = [_row(span) for span in page if span["id"] != number]
            yield Arrivals(spans, cursor=_cursor(page[-1]) if page else cursor)

    async def _first(self, limit: int, **query: Any) -> list[str]:
        page = await self.connection.get(f"{self._project}/spans", limit=limit, **query)
        return list(map(_cursor, page["data"]))

    async def _holds(self, cursor: str) -> bool:
        """Numbers are given out again after a deletion, or when Phoenix starts with no data."""
        return await self._first(1, order="asc", cursor=cursor.split()[0]) == [cursor]

    async def _cursor_at(self, since: float) -> str:
        """That of the span before the first one that began after `since`."""
        newest = await self._first(1, order="desc")  # asked first, so that none slips in between
        first = await self._first(1, order="asc", start_time=iso(since))
        if not first:
            return "".join(newest)
        return "".join((await self._first(2, order="desc", cursor=first[0].split()[0]))[1:])

    async def annotations(self, traces: Sequence[Trace]) -> list[Annotation]:
        spans = {span.key: trace.id for trace in traces for span in trace.spans}
        targets = [
            [Target("span", name, trace_id) for name, trace_id in spans.items()],
            [Target("trace", trace.id) for trace in traces],
            [Target("session", name) for name in sessions_of(traces)],
        ]
        found: list[Annotation] = []
        for some in (some for each in targets for some in batches(each)):
            kind, by_id = some[0].kind, {it.id: it for it in some}
            with suppress(NotFound):  # they have been deleted since
                rows = await self._all(f"{kind}_annotations", **{f"{kind}_ids": list(by_id)})
                found += [_annotation(by_id[row[f"{kind}_id"]], row) for row in rows]
        return found

    async def write(self, scores: Sequence[Score]) -> list[Score]:
        missing: list[Score] = []
        for kind in {score.target.kind for score in scores}:
            some = [score for score in scores if score.target.kind == kind]
            while some:
                try:
                    await self._post(kind, some)
                    break
                except NotFound as error:  # "Spans with IDs a, b do not exist." Nothing is stored.
                    listed = error.detail.replace(" do not exist", ",")
                    if not (named := [it for it in some if f" {it.target.id}," in listed]):
                        raise
                    missing += named
                    some = [it for it in some if it not in named]
        return missing

    async def _post(self, kind: str, scores: Sequence[Score]) -> None:
        """Phoenix keeps one annotation for each target, name and identifier.

        No route deletes just one, so a withdrawn score is left empty.
        """
        data = [
            {
                f"{kind}_id": it.target.id,
                "name": it.name,
                "annotator_kind": "LLM" if it.by_model else "CODE",
                "identifier": OWN_NAME,
                "result": {"label": it.label, "score": it.number, "explanation": it.reason},
                "metadata": it.metadata,
            }
            for it in scores
        ]
        path = f"/v1/{kind}_annotations"
        await self.connection.request("POST", path, {"sync": "true"}, {"data": data})


def _row(span: dict[str, Any]) -> SpanRow:
    return SpanRow(span["context"]["span_id"], span)


def _cursor(span: dict[str, Any]) -> str:
    return f"{span['id']} {span['context']['span_id']}"


def _session(spans: Sequence[dict[str, Any]]) -> str | None:
    named = (span["attributes"].get("session.id") for span in spans)
    return next((str(name) for name in named if name is not None), None)


def _annotation(target: Target, row: dict[str, Any]) -> Annotation:
    result = row.get("result") or {}
    return Annotation(
        target,
        row["name"],
        result.get("label") or result.get("score"),
        annotator=row.get("user_id") or row["identifier"],
        by_person=row["annotator_kind"] == "HUMAN",
        is_own=row["identifier"] == OWN_NAME,
        at=row["updated_at"],
        note=result.get("explanation"),
    )
