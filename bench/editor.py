"""The least of an editor: one open document, a cursor, and a language server to ask."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from midspan.bench.lsp_client import Json, LspClient, Pending, Reply
from midspan.bench.typing_holes import TypingHole
from midspan.core.completion import Cost, Trigger
from midspan.core.errors import MidspanError

TRIGGER_KINDS = {Trigger.INVOKED: 1, Trigger.AUTOMATIC: 2}
ANSWER_TIMEOUT_S = 3600
"""The first answer may wait for a download. The server times out the others itself."""
IDLE_WINDOW_S = 0.05
IDLE_TIMEOUT_S = 30

# Whatever the user's own settings say, every keystroke is to reach the model at once.
EAGER = {"enabled": True, "auto_trigger": True, "debounce_ms": 0, "battery_saver": False}


@contextmanager
def start_editor(server_command: Sequence[str], settings: Json) -> Iterator["Editor"]:
    with LspClient(server_command) as client:
        client.initialize(EAGER | settings, {"experimental": {"midspanStatus": True}})
        yield Editor(client)


class Editor:
    def __init__(self, client: LspClient) -> None:
        self._client = client
        self._server = psutil.Process(client.process.pid)
        self._uri = ""
        self._prefix = ""
        self._version = 0

    def open(self, hole: TypingHole, prefix: str) -> None:
        """Replace the open document. Closing one makes the server forget its answers there."""
        self.close()
        self._uri = Path(tempfile.gettempdir(), "midspan-bench", hole.file_name).as_uri()
        self._prefix = prefix
        document = {"languageId": hole.language, "text": prefix + hole.suffix}
        self._client.notify(
            "textDocument/didOpen", {"textDocument": self._next_version() | document}
        )

    def close(self) -> None:
        if self._uri:
            self._client.notify("textDocument/didClose", {"textDocument": {"uri": self._uri}})
        self._uri = ""

    def type(self, text: str) -> None:
        cursor = self._cursor()["position"]
        change = {"range": {"start": cursor, "end": cursor}, "text": text}
        params = {"textDocument": self._next_version(), "contentChanges": [change]}
        self._client.notify("textDocument/didChange", params)
        self._prefix += text

    def rest(self) -> None:
        self._client.notify("midspan/cursorRested", self._cursor())

    def request(self, trigger: Trigger) -> Pending:
        context = {"context": {"triggerKind": TRIGGER_KINDS[trigger]}}
        return self._client.send("textDocument/inlineCompletion", self._cursor() | context)

    def cancel(self, pending: Pending) -> None:
        self._client.notify("$/cancelRequest", {"id": pending.id})

    def wait(self, pending: Pending) -> Reply:
        return self._client.wait(pending, ANSWER_TIMEOUT_S)

    def check_health(self) -> None:
        """A server with no model, or a broken one, answers very quickly. That is not speed."""
        self._client.call("midspan/explain", {})  # Any status sent before this has now arrived.
        for message in reversed(self._client.notifications):
            if message["method"] == "didChangeStatus":
                if message["params"]["kind"] != "Normal":
                    raise MidspanError(message["params"]["message"])
                return

    def last_cost(self) -> Cost:
        """The model's work on the latest answer, which must have come from the model."""
        facts = self._client.call("midspan/explain", {})
        if facts["source"] != "model":
            raise MidspanError(f"a timed request did not reach the model: {facts['message']}")
        return Cost(*(facts["cost"][key] for key in ("contextRows", "passes", "rows", "tokens")))

    def wait_until_idle(self) -> None:
        """Work in the background must not slow the next timing, on either side."""
        give_up_s = time.monotonic() + IDLE_TIMEOUT_S
        while time.monotonic() < give_up_s:
            before_s = self.server_cpu_s()
            time.sleep(IDLE_WINDOW_S)
            if self.server_cpu_s() - before_s < IDLE_WINDOW_S / 10:
                return

    def server_cpu_s(self) -> float:
        with suppress(psutil.NoSuchProcess):
            times = self._server.cpu_times()
            return times.user + times.system
        return 0.0

    def server_memory_mb(self) -> float:
        with suppress(psutil.NoSuchProcess):
            return self._server.memory_info().rss / 1e6
        return 0.0

    def server_peak_memory_mb(self) -> float | None:
        """Since it started, so with loading. None where the system keeps no such record."""
        with suppress(OSError):
            for line in Path(f"/proc/{self._server.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    return int(line.split()[1]) * 1024 / 1e6
        return getattr(self._server.memory_info(), "peak_wset", 0) / 1e6 or None

    def _cursor(self) -> Json:
        utf16_units = len(self._prefix.rpartition("\n")[2].encode("utf-16-le")) // 2
        position = {"line": self._prefix.count("\n"), "character": utf16_units}
        return {"textDocument": {"uri": self._uri}, "position": position}

    def _next_version(self) -> Json:
        self._version += 1
        return {"uri": self._uri, "version": self._version}


def suggestion_in(reply: Reply) -> str:
    items = reply.result["items"] if reply.result else []
    return str(items[0]["insertText"]) if items else ""
