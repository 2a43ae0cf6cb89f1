"""A folder of code, the real server with a scripted engine, and a stand-in for llama.cpp."""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

SCRIPTED_SERVER = Path(__file__).parents[1] / "lsp" / "scripted_server.py"
LINE = '    show("é🚀", value)'


def write_code(folder, files=3):
    """Every line is the same, so that a script can know the answer wherever the hole is."""
    folder.mkdir()
    for number in range(files):
        lines = [LINE] * 44 + [f"    # file {number}"] + [LINE] * 5
        (folder / f"m{number}.py").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return folder


def knowing_rules(delay_s=0):
    return [
        {"after": "\n" + LINE[:column], "text": LINE[column:], "delay_s": delay_s}
        for column in range(4, len(LINE))
    ]


def scripted_server(tmp_path, monkeypatch, rules):
    """The server's command, and a function that lists what its engine has been asked."""
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    script, log = tmp_path / "script.json", tmp_path / "calls.jsonl"
    script.write_text(json.dumps(rules))
    monkeypatch.setenv("SCRIPTED_CALLS", str(log))

    def calls(event):
        records = map(json.loads, log.read_text().splitlines())
        return [record for record in records if record["event"] == event]

    return [sys.executable, str(SCRIPTED_SERVER), str(script)], calls


@contextmanager
def llama_stand_in(answer=None):
    """Its address, and the bodies that it has received."""
    bodies = []
    timings = {"prompt_n": 7, "predicted_n": 2, "prompt_ms": 0.25, "predicted_ms": 0.125}
    answer = answer or {"content": "x", "timings": timings}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if self.path == "/completion" else 404)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def do_GET(self):
            self.send_response(200 if self.path == "/props" else 404)
            self.end_headers()
            self.wfile.write(b'{"total_slots": 2}')

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()
