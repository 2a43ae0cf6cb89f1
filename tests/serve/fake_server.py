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
    """Promise a body and send none, until the client hangs up."""


def saying(text):
    return Reply({"choices": [{"text": text}]})


class FakeServer(ThreadingHTTPServer):
    def __init__(self, reply):
        super().__init__(("127.0.0.1", 0), Handler)
        self.reply = reply
        self.requests = []
        self.asked = threading.Event()
        self.hung_up = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, reply = self.server, self.server.reply
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append({"path": self.path, "headers": self.headers, "body": body})
        server.asked.set()
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(content), **reply.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if not reply.hangs:
            with contextlib.suppress(ConnectionError):
                self.wfile.write(content)
        elif select.select([self.connection], [], [], 60)[0]:
            server.hung_up.set()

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
