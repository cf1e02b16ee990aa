"""A loopback server that stands in for a webhook or an OpenTelemetry collector."""

import gzip
import json
import os
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

from clocks import TurnedClock
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from serving import TOKENS
from support import environment

from venire.config import parse_config
from venire.pipeline import Options
from venire.service.context import ServiceContext

SECRET_PATH = "/services/T000/s3cretpath"


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts = []
        self.answer = lambda post: 200  # or (status, headers, body); None hangs up

    def taken(self):
        return [post for post in self.posts if post.status == 200]

    def notices(self):
        return [json.loads(post.body) for post in self.taken()]

    def events(self):
        return [event for post in self.taken() for event in events_in(post.body)]


def events_in(body):
    request = ExportLogsServiceRequest.FromString(body)
    scopes = (scope for resource in request.resource_logs for scope in resource.scope_logs)
    return [event for scope in scopes for event in scope.log_records]


def attributes(event):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in event.attributes}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        post = SimpleNamespace(path=self.path, headers=self.headers, body=body)
        answer = self.server.answer(post)
        post.status, headers, reply = answer if isinstance(answer, tuple) else (answer, {}, b"")
        self.server.posts.append(post)
        if post.status:
            self.send_response(post.status)
            for name, value in {"content-length": len(reply), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, *_):
        pass


@contextmanager
def receiving():
    with Receiver() as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def idle_context(project, config, clock=None, **env):
    """A daemon's state with nothing running, so that a test can call each task itself."""
    environ = {**os.environ, **environment(), **TOKENS, **env}
    loaded = parse_config(project.complete(config), base_dir=project.folder, environ=environ)
    with ServiceContext.open(
        loaded, Options(environ=environ, clock=clock or TurnedClock())
    ) as service:
        yield service
