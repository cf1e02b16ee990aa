"""Small OTLP exports in JSON, each with the path that takes it."""

import json

TRACE = "ab" * 16
CALL, WRAPPER = "01" * 8, "02" * 8


def pairs(values):
    return [
        {
            "key": key,
            "value": {"stringValue": v}
            if type(v) is str
            else {"kvlistValue": {"values": pairs(v)}},
        }
        for key, v in values.items()
    ]


def said(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


CONTENT = {
    "gen_ai.input.messages": said("user", "Why?"),
    "gen_ai.output.messages": said("assistant", "Because."),
}
CHAT = {"gen_ai.operation.name": "chat"}
LABELS = {**CHAT, "gen_ai.response.id": "resp-1", "gen_ai.request.model": "gpt-6-luna"}


def span(span_id, attributes, parent=""):
    ids = {"traceId": TRACE, "spanId": span_id, "parentSpanId": parent}
    spans = [{**ids, "name": "chat", "attributes": pairs(attributes)}]
    return "/v1/traces", {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def event(name, body={}, attributes={}):  # noqa: B006
    ids = {"traceId": TRACE, "spanId": CALL, "timeUnixNano": "1800000000000000000"}
    body = {"kvlistValue": {"values": pairs(body)}}
    records = [{**ids, "eventName": name, "body": body, "attributes": pairs(attributes)}]
    return "/v1/logs", {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


DETAILS = [event("gen_ai.client.inference.operation.details", attributes=LABELS | CONTENT)]
MESSAGES = [
    event("gen_ai.user.message", {"content": "Why?"}),
    event("gen_ai.choice", {"message": {"content": "Because."}}),
]
