"""A completion server on loopback that answers as a test tells it to."""

import contextlib
import json
import select
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    body: object = None
    """JSON, or bytes to send as they are."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    hangs: bool = False
    """Promise more than the body, until the client hangs up."""


def saying(text):
    return Reply({"choices": [{"text": text}]})


def events(*each, ndjson=False):
    """A stream, as server-sent events or as Ollama's lines."""
    if ndjson:
        text, kind = "".join(f"{json.dumps(one)}\n" for one in each), "application/x-ndjson"
    else:
        text = "".join(f": ping\r\n\r\ndata: {json.dumps(one)}\r\n\r\n" for one in each)
        text, kind = text + "data: [DONE]\n\n", "text/event-stream"
    return Reply(text.encode(), headers={"Content-Type": kind})


class FakeServer(ThreadingHTTPServer):
    def __init__(self, reply):
        super().__init__(("127.0.0.1", 0), Handler)
        self.reply = reply
        """Or what makes one of a path and a body."""
        self.models = ["the-model"]
        self.loaded = ["the-model"]
        """What Ollama says that it has in memory."""
        self.requests = []
        self.asked = threading.Event()
        self.current = threading.local()
        """Has the `connection` of the request that this thread answers."""
        self.hung_up = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, reply = self.server, self.server.reply
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append({"path": self.path, "headers": self.headers, "body": body})
        server.asked.set()
        server.current.connection = self.connection
        self.send(reply(self.path, body) if callable(reply) else reply)

    def do_GET(self):
        models, reply = self.server.models, Reply({}, 404)
        if self.path == "/v1/models" and models is not None:
            reply = Reply({"data": [{"id": one} for one in models]})
        elif self.path == "/api/ps":
            reply = Reply({"models": [{"name": one} for one in self.server.loaded]})
        self.send(reply)

    def send(self, reply):
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(content), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if not reply.hangs or reply.body:
            with contextlib.suppress(ConnectionError):
                self.wfile.write(content)
        if reply.hangs and select.select([self.connection], [], [], 60)[0]:
            self.server.hung_up.set()

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def fake_server(reply):
    with FakeServer(reply) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
