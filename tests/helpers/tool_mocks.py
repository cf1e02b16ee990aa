"""Loopback stand-ins for the tracing tools.

Phoenix's and MLflow's answers have the shapes that versions 20.26 and 3.19 gave. Langfuse's
follow its SDK 5.4, which accepts them: see tests/tracing_tools/test_real.py.
"""

import gzip
import json
import re
import time
from base64 import b64decode, b64encode
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from threading import Thread
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import httpx
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

PROJECT, TOOL_KEY = "shop", "sk-lf-test-secret"
PAGE = 3  # whatever is asked for, so that every list has several pages

_ids = count(1)


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


class MockTool(ThreadingHTTPServer):
    """`scores` holds each score as (target's kind, target's id, name, value, reason)."""

    keys = (("api_key_env", "TOOL_KEY"),)
    login = f"Bearer {TOOL_KEY}"
    now = staticmethod(time.time)

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.env = {"TOOL_URL": self.url, "TOOL_KEY": TOOL_KEY, "TOOL_PUBLIC_KEY": "pk-lf-test"}
        self.spans, self.requests, self.written, self.notes = [], [], {}, []
        self.trouble = lambda request: None  # or an answer, in place of the real one

    def block(self, **more):
        names = {"id": "tool", "kind": self.kind, "project": PROJECT, **dict(self.keys)}
        return {"external": "allow", "endpoint_env": "TOOL_URL", **names, **more}

    def add(self, answer="Paris.", *, session=None, ago=60, lasts=1, root=True):
        """A trace of one call. Returns the call."""
        start, trace = self.now() - ago, f"{next(_ids):032x}"
        common = {"trace": trace, "session": session, "start": start, "end": start + lasts}
        outer = SimpleNamespace(id=f"{next(_ids):016x}", parent=None, answer=None, **common)
        call = SimpleNamespace(id=f"{next(_ids):016x}", parent=outer.id, answer=answer, **common)
        call.question, call.root = f"Question {call.id}?", outer
        self.spans += [call, outer] if root else [call]
        return call

    def annotate(self, kind, target, name, value, by="human", who="user-1", why=None):
        """`target` is a span, also where its trace or session is meant."""
        note = {"kind": kind, "span": target, "name": name, "value": value, "by": by, "who": who}
        self.notes.append(SimpleNamespace(**note, why=why, at=iso(self.now() + len(self.notes))))

    @property
    def scores(self):
        scores = map(self.plain, self.written.values())
        return sorted((it for it in scores if it[3:] != (None, None)), key=str)

    def traces(self):
        found = {}
        for span in sorted(self.spans, key=lambda it: it.start):
            found.setdefault(span.trace, []).append(span)
        return found

    def has(self, kind, name):
        return any(name == id_of(kind, span) for span in self.spans)

    def respond(self, method, target, headers, body):
        url = urlsplit(target)
        body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
        it = _Request(method=method, path=url.path, query=parse_qs(url.query), body=body)
        self.requests.append(it)
        if headers.get("authorization") != self.login:
            answer = 401, f"Invalid token {headers.get('authorization')}"
        else:
            answer = self.trouble(it) or self.answer(it)
        status, value, *more = answer if isinstance(answer, tuple) else (200, answer)
        reply = (value if isinstance(value, str) else json.dumps(value)).encode()
        usual = {"content-length": str(len(reply)), "content-type": "application/json"}
        return status, usual | dict(*more), reply

    def respond_in_process(self, request):
        """For an httpx transport."""
        answer = self.respond(request.method, str(request.url), request.headers, request.content)
        return httpx.Response(answer[0], headers=answer[1], content=answer[2])


def id_of(kind, span):
    return getattr(span, "id" if kind == "span" else kind)


def paged(rows, offset):
    start = int(offset or 0)
    return rows[start : start + PAGE], str(start + PAGE) if len(rows) > start + PAGE else None


class Phoenix(MockTool):
    kind = "phoenix"

    def answer(self, it):
        if it.method == "POST":
            return self._write(it.path.removeprefix("/v1/").partition("_")[0], it.json["data"])
        name, _, route = it.path.removeprefix("/v1/projects/").partition("/")
        if name != PROJECT:
            return 404, f"Project with name {name} not found"
        if not route:
            return {"data": {"name": name, "description": None, "id": "UHJvamVjdDoy"}}
        if route == "spans":
            return self._spans(it)
        rows = self._traces(it) if route == "traces" else self._notes(route.partition("_")[0], it)
        data, cursor = paged(rows, it.one("cursor"))
        return {"data": data, "next_cursor": cursor}

    def _traces(self, it):
        return [
            {"trace_id": name, "start_time": iso(first.start), "spans": None}
            for name, (first, *_) in self.traces().items()
            if it.within(first.start, "start_time", "end_time")
            and it.allows("session_identifier", first.session)
        ]

    def _spans(self, it):
        sign = 1 if it.one("order") == "asc" else -1
        edge = it.one("cursor") and int(b64decode(it.one("cursor"))[5:])
        rows = [
            self._span(number, span)
            for number, span in list(enumerate(self.spans, 1))[::sign]
            if span.trace  # none while it is not yet committed
            and it.allows("trace_id", span.trace)
            and it.within(span.start, "start_time", "end_time")
            and (not edge or sign * (number - edge) >= 0)
        ]
        most = min(PAGE, int(it.one("limit")))
        return {"data": rows[:most], "next_cursor": rows[most]["id"] if rows[most:] else None}

    def _span(self, number, span):
        attributes = {"session.id": span.session} if span.session else {}
        if span.parent:
            attributes = {
                "llm.output_messages.0.message.role": "assistant",
                "llm.output_messages.0.message.content": span.answer,
                **getattr(span, "attributes", {}),
                "llm.input_messages.0.message.role": "user",
                "llm.input_messages.0.message.content": span.question,
                "llm.model_name": "gpt-6-luna",
            }
        return {
            "id": b64encode(b"Span:%d" % number).decode(),
            "name": "chat" if span.parent else "answer",
            "context": {"trace_id": span.trace, "span_id": span.id},
            "span_kind": "LLM" if span.parent else "CHAIN",
            "parent_id": span.parent,
            "start_time": iso(span.start),
            "end_time": iso(span.end),
            "status_code": "UNSET",
            "status_message": "",
            "attributes": attributes,
            "events": [],
        }

    def _notes(self, kind, it):
        rows = [
            {
                f"{kind}_id": id_of(kind, note.span),
                "name": note.name,
                "annotator_kind": "HUMAN" if note.by == "human" else "LLM",
                "result": {"label": note.value, "score": None, "explanation": note.why},
                "identifier": "",
                "user_id": note.who,
                "updated_at": note.at,
            }
            for note in self.notes
            if note.kind == kind
        ]
        rows += [row | {"updated_at": iso(0)} for row in self.written.values()]
        return [row for row in rows if row.get(f"{kind}_id") in it.query[f"{kind}_ids"]]

    def _write(self, kind, data):
        if missing := {name for row in data if not self.has(kind, name := row[f"{kind}_id"])}:
            return 404, f"{kind.title()}s with IDs {', '.join(missing)} do not exist."
        self.written |= {(row[f"{kind}_id"], row["name"], row["identifier"]): row for row in data}
        return {"data": [{"id": "U3BhbkFubm90YXRpb246MQ=="} for _ in data]}

    def plain(self, row):
        kind, result = next(iter(row)).removesuffix("_id"), row["result"]
        value = {"pass": True, "fail": False}.get(result["label"], result["label"])
        if isinstance(result["score"], int):  # a rubric's level
            value = result["score"]
        return kind, row[f"{kind}_id"], row["name"], value, result["explanation"]


def any_value(value):
    if isinstance(value, dict):
        return {"kvlist_value": {"values": key_values(value)}}
    if isinstance(value, list):
        return {"array_value": {"values": list(map(any_value, value))}}
    return {"string_value": value}


def key_values(values):
    return [{"key": key, "value": any_value(value)} for key, value in values.items()]


class MLflow(MockTool):
    kind = "mlflow"
    ABSENT = 404, {"error_code": "RESOURCE_DOES_NOT_EXIST"}
    withheld = ()  # traces whose spans are still being logged

    def answer(self, it):
        if "/experiments/" in it.path:
            found = {"experiment_id": "1", "name": PROJECT, "lifecycle_stage": "active"}
            return {"experiment": found} if it.one("experiment_name") == PROJECT else self.ABSENT
        route, traces = it.path.removeprefix("/api/3.0/mlflow/traces/tr-"), self.traces()
        if route.endswith("/search"):
            found = [self._info(s) for s in traces.values() if self._matches(s, it.json["filter"])]
            page, token = paged(found, it.json.get("page_token"))
            return {key: v for key, v in (("traces", page), ("next_page_token", token)) if v}
        if route.endswith("/batchGet"):
            names = [name[3:] for name in it.query["trace_ids"] if name[3:] not in self.withheld]
            whole = [
                {"trace_info": self._info(traces[n]), "spans": list(map(self._span, traces[n]))}
                for n in names
            ]
            return {"traces": whole} if whole else {}
        if route[:32] not in traces:
            return self.ABSENT
        if it.method == "GET":
            return {"trace": {"trace_info": self._info(traces[route])}}
        if it.method == "DELETE":
            del self.written[route.rpartition("/")[2]]
            return {}
        new = it.json["assessment"]
        if (new["assessment_id"] in self.written) != (it.method == "PATCH"):
            return 500, {"error_code": "INTERNAL_ERROR"}
        self.written[new["assessment_id"]] = new | {"last_update_time": iso(0), "valid": True}
        return it.json

    def _matches(self, spans, where):
        if session := re.fullmatch(r"metadata.`mlflow.trace.session` = '(.*)'", where):
            return spans[0].session == session[1]
        times = {"timestamp_ms": spans[0].start, "end_time_ms": max(it.end for it in spans)}
        tests = re.findall(r"attributes\.(\w+) (>=|<) (\d+)", where)
        return all((times[key] * 1000 >= int(ms)) == (op == ">=") for key, op, ms in tests)

    def _info(self, spans):
        first, name = spans[0], f"tr-{spans[0].trace}"
        notes = [
            {
                "assessment_name": note.name,
                "trace_id": name,
                **({"span_id": note.span.id} if note.kind == "span" else {}),
                "source": {
                    "source_type": "HUMAN" if note.by == "human" else "LLM_JUDGE",
                    "source_id": note.who,
                },
                "feedback": {"value": note.value},
                **({"rationale": note.why} if note.why else {}),
                "metadata": {"mlflow.trace.session": first.session}
                if note.kind == "session"
                else {},
                "last_update_time": note.at,
                "valid": True,
            }
            for note in self.notes
            if note.span.trace == first.trace
        ]
        session = {"mlflow.trace.session": first.session} if first.session else {}
        return {
            "trace_id": name,
            "request_time": iso(first.start),
            "execution_duration": f"{max(it.end for it in spans) - first.start:.3f}s",
            "state": "IN_PROGRESS" if all(it.parent for it in spans) else "OK",
            "trace_metadata": {"mlflow.trace_schema.version": "3", **session},
            "assessments": notes + [it for it in self.written.values() if it["trace_id"] == name],
            "tags": {"mlflow.trace.spansLocation": "TRACKING_STORE"},
        }

    def _span(self, span):
        def encoded(name):
            return b64encode(bytes.fromhex(name)).decode()

        attributes = {"mlflow.traceRequestId": f"tr-{span.trace}", "mlflow.spanType": "CHAIN"}
        if span.parent:
            message = {"role": "assistant", "content": span.answer}
            attributes |= {
                "mlflow.spanType": "CHAT_MODEL",
                "mlflow.spanInputs": {"messages": [{"role": "user", "content": span.question}]},
                "mlflow.spanOutputs": {
                    "object": "chat.completion",
                    "choices": [{"message": message}],
                },
                "mlflow.llm.model": "gpt-6-luna",
            }
        return {
            "trace_id": encoded(span.trace),
            "span_id": encoded(span.id),
            **({"parent_span_id": encoded(span.parent)} if span.parent else {}),
            "name": "chat" if span.parent else "answer",
            "start_time_unix_nano": int(span.start * 1e9),
            "end_time_unix_nano": int(span.end * 1e9),
            "attributes": key_values(attributes),
            "status": {"code": "STATUS_CODE_OK"},
        }

    def plain(self, row):
        target = ("span", row["span_id"]) if "span_id" in row else ("trace", row["trace_id"][3:])
        if session := row["metadata"].get("mlflow.trace.session"):
            target = "session", session
        return *target, row["assessment_name"], row["feedback"]["value"], row.get("rationale")


class Langfuse(MockTool):
    kind = "langfuse"
    keys = (("public_key_env", "TOOL_PUBLIC_KEY"), ("secret_key_env", "TOOL_KEY"))
    login = "Basic " + b64encode(f"pk-lf-test:{TOOL_KEY}".encode()).decode()
    takes_lists = True

    def answer(self, it):
        route = it.path.removeprefix("/api/public/")
        if route == "projects":
            owner = {"organization": {"id": "o1", "name": "org"}}
            return {"data": [{"id": "p1", "name": PROJECT, "metadata": {}, **owner}]}
        if route == "otel/v1/traces":
            return self._export(it.body)
        if it.method == "DELETE":
            self.written = {k: row for k, row in self.written.items() if route != f"scores/{k[0]}"}
            return 202, {}
        if route == "scores":
            if isinstance(it.json, list) != self.takes_lists:
                return 400, {"message": "Invalid request data"}
            for row in it.json if self.takes_lists else [it.json]:
                self.written[row["id"], row.get("timestamp")] = row
            return 202, {"message": "Accepted"}
        rows = self._observations(it) if route == "v2/observations" else self._scores(it)
        cursor = it.one("cursor")  # the first page is empty, as any may be
        data, cursor = paged(rows, cursor) if cursor else ([], "0")
        return {"data": data, "meta": {"limit": PAGE, **({"cursor": cursor} if cursor else {})}}

    def _export(self, body):
        request = ExportTraceServiceRequest.FromString(body)
        for span in (s for r in request.resource_spans for c in r.scope_spans for s in c.spans):
            said = {it.key: it.value.string_value for it in span.attributes}
            ids = {"id": span.span_id.hex(), "parent": span.parent_span_id.hex() or None}
            texts = {key: said.get(f"langfuse.observation.{key}") for key in ("input", "output")}
            times = {"start": span.start_time_unix_nano / 1e9, "end": span.end_time_unix_nano / 1e9}
            where = {"trace": span.trace_id.hex(), "session": said.get("session.id")}
            self.spans.append(SimpleNamespace(**ids, **times, **where, texts=texts))
        return {}

    def _observations(self, it):
        rows = [
            self._observation(span)
            for span in sorted(self.spans, key=lambda it: -it.start)
            if it.within(span.start, "fromStartTime", "toStartTime")
        ]
        for test in json.loads(it.one("filter") or "[]"):
            column, value = test["column"], test["value"]
            if (test["type"], test["operator"]) == ("stringOptions", "any of"):
                rows = [row for row in rows if row[column] in value]
            else:
                assert (test["type"], test["operator"]) == ("datetime", ">=")
                rows = [row for row in rows if seconds(row[column]) >= seconds(value)]
        groups = {"sessionId": "basic", "name": "basic", "input": "io", "output": "io"}
        asked = (it.one("fields") or "basic").split(",")
        return [{k: v for k, v in row.items() if groups.get(k) in (None, *asked)} for row in rows]

    def _observation(self, span):
        texts = getattr(span, "texts", None)
        if texts is None and span.parent:
            texts = {
                "input": json.dumps([{"role": "user", "content": span.question}]),
                "output": json.dumps({"role": "assistant", "content": span.answer}),
            }
        return {
            "id": span.id,
            "traceId": span.trace,
            "startTime": iso(span.start),
            "endTime": iso(span.end),
            "projectId": "p1",
            "parentObservationId": span.parent,
            "type": "GENERATION" if span.parent else "SPAN",
            "name": "chat" if span.parent else "answer",
            "environment": getattr(span, "environment", "default"),
            "sessionId": span.session,
            "model": span.parent and "gpt-6-luna",
            **(texts or {}),
        }

    def _scores(self, it):
        ids = (it.one("traceId") or it.one("sessionId") or "").split(",")
        found = []
        for note in self.notes:  # a model fills in an annotation, but is not its author
            trace_id, who = note.span.trace, note.who if note.by == "human" else None
            about = note.kind, id_of(note.kind, note.span), trace_id
            found.append((about, note.name, note.value, "ANNOTATION", who, note.at, note.why, {}))
        for row in self.written.values():
            kind, target, name, value, why = self.plain(row)
            about = kind, target, row.get("traceId")
            found.append((about, name, value, "API", None, iso(0), why, row["metadata"]))
        return [
            {
                "id": "s1",
                "projectId": "p1",
                "environment": "default",
                **({"comment": why, "metadata": meta} if "details" in it.one("fields") else {}),
                "name": name,
                "value": value,
                "source": source,
                "authorUserId": who,
                **dict.fromkeys(("timestamp", "createdAt", "updatedAt"), at),
                "dataType": "BOOLEAN" if isinstance(value, bool) else "CATEGORICAL",
                "subject": {"kind": "observation", "id": target, "traceId": trace_id}
                if kind == "span"
                else {"kind": kind, "id": target},
            }
            for (kind, target, trace_id), name, value, source, who, at, why, meta in found
            if (target if kind == "session" else trace_id) in ids
        ]

    def plain(self, row):
        keys = {"span": "observationId", "session": "sessionId", "trace": "traceId"}
        kind = next(kind for kind, key in keys.items() if key in row)
        value = bool(row["value"]) if row["dataType"] == "BOOLEAN" else row["value"]
        return kind, row[keys[kind]], row["name"], value, row.get("comment") or None


class _Request(SimpleNamespace):
    def one(self, name):
        return self.query.get(name, [None])[0]

    def allows(self, name, value):
        return name not in self.query or value in self.query[name]

    def within(self, moment, since, until):
        low, high = self.one(since), self.one(until)
        return (not low or moment >= seconds(low)) and (not high or moment < seconds(high))

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        status, headers, reply = self.server.respond(self.command, self.path, self.headers, body)
        self.send_response(status)
        for name, text in headers.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_PATCH = do_DELETE = do_GET

    def log_message(self, *_):
        pass


TOOLS = {it.kind: it for it in (Phoenix, MLflow, Langfuse)}


@contextmanager
def serving(tool):
    with tool:
        Thread(target=tool.serve_forever, args=[0.005]).start()
        try:
            yield tool
        finally:
            tool.shutdown()
