"""What a producer talks to: a model that follows the script, and a collector that keeps bodies."""

import json
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from producers.script import ARGUMENTS, CONVERSATIONS, FOLLOW_UP_ANSWER, RESULT, TOOL

CALL = {"name": TOOL["name"], "arguments": json.dumps(ARGUMENTS)}


@contextmanager
def upstream():
    """`.asked` names each model call's conversation. `.exports` has (path, headers, body)."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.asked, server.exports = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        if not self.path.startswith("/model/"):
            names = [name for name in ("content-type", "content-encoding") if name in self.headers]
            self.server.exports.append((self.path, {n: self.headers[n] for n in names}, raw))
            return self.reply(200, "application/x-protobuf", "")
        request = json.loads(raw)
        conversation = CONVERSATIONS[request["model"]]
        self.server.asked.append(conversation.name)
        if conversation.kind == "failing":
            error = {"error": {"message": "Not today.", "type": "invalid_request_error"}}
            return self.reply(400, "application/json", json.dumps(error))
        text = FOLLOW_UP_ANSWER if request.get("previous_response_id") else conversation.answer
        if conversation.has_tools and RESULT not in raw.decode():
            text = None
        body, events = (_responses if self.path.endswith("/responses") else _chat)(request, text)
        if not request.get("stream"):
            return self.reply(200, "application/json", json.dumps(body))
        sent = len("".join(events[:-6])) if conversation.kind == "broken-stream" else None
        return self.reply(200, "text/event-stream", "".join(events), sent)

    def reply(self, status, media_type, text, sent=None):
        self.send_response(status)
        self.send_header("content-type", media_type)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text[:sent].encode("ascii"))


def _words(text):
    return re.findall(r"\S+\s*", text)


def _chat(request, text):
    """A reply and its stream. With no text, it calls the tool."""
    head = {"id": f"chatcmpl-{uuid4().hex}", "created": int(time.time()), "model": request["model"]}
    usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
    message, finish = {"role": "assistant", "content": text}, "stop" if text else "tool_calls"
    if text:
        deltas = [{"role": "assistant", "content": ""}, *({"content": it} for it in _words(text))]
    else:
        call = {"id": f"call_{uuid4().hex[:8]}", "type": "function", "function": CALL}
        message["tool_calls"] = [call]
        parts = [call | {"function": CALL | {"arguments": ""}}]
        parts += [{"function": {"arguments": it}} for it in _words(CALL["arguments"])]
        deltas = [{"tool_calls": [{"index": 0, **part}]} for part in parts]
        deltas[0]["role"] = "assistant"
    others = [{"role": "assistant", "content": "Another choice."}] * ((request.get("n") or 1) - 1)
    choices = [
        {"index": index, "message": it, "finish_reason": finish}
        for index, it in enumerate([message, *others])
    ]
    chunks = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else finish}]}
        for delta in [*deltas, {}]
    ]
    if request.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    lines = [json.dumps(head | {"object": "chat.completion.chunk"} | it) for it in chunks]
    body = head | {"object": "chat.completion", "choices": choices, "usage": usage}
    return body, [f"data: {line}\n\n" for line in [*lines, "[DONE]"]]


def _responses(request, text):
    """As `_chat`, for the Responses API. The model thinks first."""
    summary = [{"type": "summary_text", "text": "Let me think."}]
    thought = {"type": "reasoning", "id": f"rs_{uuid4().hex}", "summary": summary}
    item = {"id": f"item_{uuid4().hex}", "status": "completed"}
    at = {"item_id": item["id"], "output_index": 1}
    if text:
        part = {"type": "output_text", "text": text, "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [part]}
        empty, at = {"content": []}, at | {"content_index": 0, "logprobs": []}
        middle = [
            ("content_part.added", at | {"part": part | {"text": ""}}),
            *(("output_text.delta", at | {"delta": it}) for it in _words(text)),
            ("output_text.done", at | {"text": text}),
            ("content_part.done", at | {"part": part}),
        ]
    else:
        item |= {"type": "function_call", "call_id": f"call_{uuid4().hex[:8]}", **CALL}
        empty, deltas = {"arguments": ""}, _words(CALL["arguments"])
        middle = [
            *(("function_call_arguments.delta", at | {"delta": it}) for it in deltas),
            ("function_call_arguments.done", at | CALL),
        ]
    usage = {"input_tokens": 20, "output_tokens": 10, "total_tokens": 30}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 4}
    body = {name: request.get(name) for name in ("model", "instructions", "previous_response_id")}
    body |= {"id": f"resp_{uuid4().hex}", "object": "response", "created_at": int(time.time())}
    body |= {"tools": request.get("tools", []), "tool_choice": "auto", "parallel_tool_calls": True}
    begun = body | {"status": "in_progress", "output": []}
    body |= {"status": "completed", "output": [thought, item], "usage": usage}
    events = [
        ("created", {"response": begun}),
        ("output_item.added", {"output_index": 0, "item": thought | {"summary": []}}),
        ("output_item.done", {"output_index": 0, "item": thought}),
        (
            "output_item.added",
            {"output_index": 1, "item": item | empty | {"status": "in_progress"}},
        ),
        *middle,
        ("output_item.done", {"output_index": 1, "item": item}),
        ("completed", {"response": body}),
    ]
    typed = [
        {"type": f"response.{name}", "sequence_number": number, **data}
        for number, (name, data) in enumerate(events)
    ]
    return body, [f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in typed]
