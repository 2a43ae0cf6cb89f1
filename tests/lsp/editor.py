"""A fake editor on a real server's standard streams. It keeps every message, and can send any."""

import json
import os
import re
import sys
import time
from pathlib import Path

from midspan.bench.lsp_client import LspClient

SCRIPTED_SERVER = Path(__file__).with_name("scripted_server.py")
PATIENCE_S = 60
CURSOR = "|"
INVOKED, AUTOMATIC = 1, 2
CANCELLED, CONTENT_MODIFIED = -32800, -32801


def eventually(condition, patience_s=PATIENCE_S):
    deadline = time.monotonic() + patience_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def position_after(text, encoding="utf-16"):
    lines = re.split(r"\r\n|\r|\n", text)
    codec, width = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2), "utf-32": ("utf-32-le", 4)}[
        encoding
    ]
    column = len(lines[-1].encode(codec, "surrogatepass")) // width
    return {"line": len(lines) - 1, "character": column}


class Editor:
    """All of the server's folders lie under `home`, so two editors with one home share them."""

    def __init__(self, home, script=(), env=None, command=None):
        self.home, self.root = home, home / "project"
        self.root.mkdir(exist_ok=True)
        self.messages = []
        self._calls, self._log = home / "calls.jsonl", home / "stderr.txt"
        self._calls.write_text("")
        (home / "script.json").write_text(json.dumps(list(script)))
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("MIDSPAN_")}
        folders = {"XDG_CONFIG_HOME": home / "config", "XDG_STATE_HOME": home / "state"}
        if not command:  # A real engine keeps its packed weights there.
            folders["XDG_CACHE_HOME"] = home / "cache"
        self._client = client = LspClient(
            command or [sys.executable, SCRIPTED_SERVER, home / "script.json"],
            {**inherited, **folders, "SCRIPTED_CALLS": self._calls, **(env or {})},
            self._log.open("w+b"),
            self.messages.append,
        )
        self.process, self.notify = client.process, client.notify
        self.write, self.send_body = client.write, client.send_body

    def initialize(self, settings=None, encoding="utf-16", capabilities=None, **params):
        self.encoding = encoding
        capabilities = {
            "general": {"positionEncodings": [encoding]},
            "window": {"workDoneProgress": True},
            "experimental": {"midspanStatus": True},
            **(capabilities or {}),
        }
        params = {"rootUri": self.root.as_uri(), "initializationOptions": settings, **params}
        result = self.call("initialize", {"capabilities": capabilities, **params})
        self.notify("initialized", {})
        return result

    def send(self, method, params):
        return self._client.send(method, params).id

    def replies(self, request_id):
        return [m for m in self.messages if "method" not in m and m["id"] == request_id]

    def reply(self, request_id):
        return eventually(lambda: self.replies(request_id))[0]

    def call(self, method, params=None):
        return self._client.call(method, params or {}, PATIENCE_S)

    def configure(self, **settings):
        self.notify("workspace/didChangeConfiguration", {"settings": {"midspan": settings}})

    def open(self, name, marked_text, language="python"):
        uri = name if ":" in name else (self.root / name).as_uri()
        buffer = Buffer(self, uri, marked_text)
        self.notify("textDocument/didOpen", {"textDocument": buffer.item(language)})
        return buffer

    def received(self, method):
        return [message["params"] for message in self.messages if message.get("method") == method]

    def status(self):
        """The latest, once the server has read all that was sent."""
        self.explain()
        return self.received("didChangeStatus")[-1]

    def wait_until(self, state):
        return eventually(lambda: (status := self.status())["state"] == state and status)

    def explain(self):
        return self.call("midspan/explain")["message"]

    def calls(self, *events):
        lines = self._calls.read_text().split("\n")[:-1]
        return [call for call in map(json.loads, lines) if not events or call["event"] in events]

    def log(self):
        return self._log.read_text(errors="replace")

    def exit_code(self):
        """Once it has returned, `messages` is complete."""
        code = self.process.wait(PATIENCE_S)
        self._client.close()
        return code

    def stop(self):
        self.process.kill()
        self.exit_code()


class Buffer:
    """A document with a cursor, which `|` marks in the text that it starts with."""

    def __init__(self, editor, uri, marked_text):
        self.editor, self.uri = editor, uri
        self.before, _, self.after = marked_text.partition(CURSOR)

    def item(self, language):
        text = self.before + self.after
        return {"uri": self.uri, "languageId": language, "version": 1, "text": text}

    def at_cursor(self):
        return {"textDocument": {"uri": self.uri}, "position": self.position()}

    def position(self, before=None):
        return position_after(self.before if before is None else before, self.editor.encoding)

    def change(self, start, end, text):
        change = {"range": {"start": start, "end": end}, "text": text}
        document = {"uri": self.uri, "version": 2}
        self.editor.notify(
            "textDocument/didChange", {"textDocument": document, "contentChanges": [change]}
        )

    def type(self, text, auto_closed=""):
        self.change(self.position(), self.position(), text + auto_closed)
        self.before, self.after = self.before + text, auto_closed + self.after

    def backspace(self):
        self.change(self.position(self.before[:-1]), self.position(), "")
        self.before = self.before[:-1]

    def replace_suffix(self, text):
        self.change(self.position(), self.position(self.before + self.after), text)
        self.after = text

    def ask(self, kind=AUTOMATIC, **context):
        params = {**self.at_cursor(), "context": {"triggerKind": kind, **context}}
        return self.editor.send("textDocument/inlineCompletion", params)

    def items(self, kind=AUTOMATIC, **context):
        return self.editor.reply(self.ask(kind, **context))["result"]["items"]

    def ghost(self, kind=AUTOMATIC):
        items = self.items(kind)
        return items[0]["insertText"] if items else ""

    def close(self):
        self.editor.notify("textDocument/didClose", {"textDocument": {"uri": self.uri}})
