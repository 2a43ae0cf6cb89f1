"""As much of Hugging Face's hub as a download needs, on loopback."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0ffee00" * 5
ROUTE = re.compile(r"(/api/models)?/([^/]+/[^/?]+)(?:/(revision|tree|resolve)/([^/?]+)/?([^?]*))?")


class FakeHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.models = {}
        """Each model's files, by name."""
        self.gated = set()
        self.architecture = None
        """What the hub has read in a model's GGUF files."""
        self.sent = []
        """The name and the first byte of each file that was asked for."""
        self.stalls_in = self.damages = ""
        self.stalled, self.goes_on = threading.Event(), threading.Event()
        self.breaks_after_bytes = None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        is_api, model, kind, revision, name = ROUTE.match(self.path).groups()
        if model not in hub.models:
            return self.reply(401)
        if revision not in (None, "main", COMMIT):
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.models[model]
        if kind == "tree":
            tree = [
                {"type": "file", "path": path, "size": len(data), "oid": etag_of(path, data)}
                for path, data in files.items()
            ]
            return self.reply(200, body=json.dumps(tree).encode())
        if is_api:
            info = {"id": model, "sha": COMMIT, "siblings": [{"rfilename": one} for one in files]}
            info["gguf"] = hub.architecture and {"architecture": hub.architecture}
            return self.reply(200, body=json.dumps(info).encode())
        if model in hub.gated:
            return self.reply(401, {"X-Error-Code": "GatedRepo"})
        if name.endswith(".safetensors") and not self.path.endswith("?cdn"):
            linked = {
                "Location": f"http://localhost:{hub.server_port}{self.path}?cdn",
                "X-Repo-Commit": COMMIT,
                "X-Linked-Etag": f'"{etag_of(name, files[name])}"',
                "X-Linked-Size": len(files[name]),
            }
            return self.reply(302, linked)
        return self.send_file(name, files[name])

    do_HEAD = do_GET  # noqa: N815

    def send_file(self, name, data):
        hub, headers = self.server, {"X-Repo-Commit": COMMIT, "ETag": f'"{etag_of(name, data)}"'}
        asked = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        start = int(asked[1]) if asked else 0
        self.reply(206 if asked else 200, headers | {"Content-Length": len(data) - start})
        if self.command == "HEAD":
            return
        hub.sent.append((name, start))
        data = data[::-1] if name == hub.damages else data
        with contextlib.suppress(ConnectionError):
            if name == hub.stalls_in:
                self.wfile.write(data[start : (start := len(data) // 2)])
                hub.stalled.set()
                hub.goes_on.wait(120)
            is_weights = name.endswith(".safetensors")
            self.wfile.write(data[start:][: hub.breaks_after_bytes if is_weights else None])

    def reply(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def etag_of(name, data):
    return hashlib.new("sha256" if name.endswith(".safetensors") else "sha1", data).hexdigest()


@contextlib.contextmanager
def fake_hub():
    with FakeHub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.goes_on.set()
            hub.shutdown()
