"""A stand-in for Cloud Storage's JSON API: the folder that it runs in is the bucket `traffic`.

It is a program of its own, because Arrow's client holds the GIL while a download starts.
"""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit


def described(name):
    size = str(Path(name).stat().st_size)
    return {"bucket": "traffic", "name": name, "size": size, "generation": "1"}


class CloudStorage(BaseHTTPRequestHandler):
    is_a_retry = cycle([False, True])

    def do_GET(self):
        url = urlsplit(self.path)
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        bucket, _, name = url.path.partition("/b/")[2].partition("/o")
        name, names = unquote(name[1:]), sorted(str(it) for it in Path().rglob("*") if it.is_file())
        if bucket != "traffic" or (name and name not in names):
            self.send(403 if bucket == "private" else 404, {})
        elif not name:
            found = [described(it) for it in names if it.startswith(query.get("prefix", ""))]
            self.send(200, {"items": found})
        elif query.get("alt") == "media":
            self.download(Path(name).read_bytes(), breaks="broken" in name)
        else:
            self.send(200, described(name))

    def download(self, data, breaks):
        """A broken one ends just after a whole line, and cannot be taken up again."""
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0])
        if start >= len(data):
            self.send(416, {})
        elif breaks and next(self.is_a_retry):
            self.send(403, {})
        elif start:
            self.send(206, data[start:], f"bytes {start}-{len(data) - 1}/{len(data)}")
        else:
            self.send(200, data, most=data.rindex(b"\n{") + 1 if breaks else None)

    def send(self, status, body, part=None, most=None):
        body = body if type(body) is bytes else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        if part:
            self.send_header("Content-Range", part)
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(body[:most])


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), CloudStorage)
    print(server.server_port, flush=True)
    server.serve_forever()
