"""A minimal editor: documents with cursors, and a language server to ask and to time."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pydantic.alias_generators import to_snake

from midspan.bench.lsp_client import Json, LspClient, Pending, Reply
from midspan.core.completion import Cost, Trigger
from midspan.core.errors import MidspanError

TRIGGER_KINDS = {Trigger.INVOKED: 1, Trigger.AUTOMATIC: 2}
ANSWER_TIMEOUT_S = 3600
"""The first answer may wait for a download. The server times out the others itself."""
IDLE_WINDOW_S = 0.05
IDLE_TIMEOUT_S = 30

# Whatever the user's own settings say, every keystroke is to reach the model at once.
EAGER = {"enabled": True, "auto_trigger": True, "debounce_ms": 0, "battery_saver": False}
STATE_VARIABLES = ("XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA")


@contextmanager
def start_editor(
    server_command: Sequence[str],
    settings: Json,
    environment: Mapping[str, str] = os.environ,
    root: Path | None = None,
) -> Iterator["Editor"]:
    """The server gets a state folder of its own, so that `midspan stats` counts no benchmark."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state,
        LspClient(server_command, dict(environment) | dict.fromkeys(STATE_VARIABLES, state)) as lsp,
    ):
        capabilities = {"experimental": {"midspanStatus": True}}
        lsp.initialize(EAGER | settings, capabilities, root.as_uri() if root else None)
        yield Editor(lsp)


class Buffer:
    """An open document, and a cursor in it. A key takes the same time whatever its size."""

    def __init__(self, client: LspClient, name: str, language: str, prefix: str, suffix: str):
        self._client, self._version = client, 0
        self._id = {"uri": Path(tempfile.gettempdir(), "midspan-bench", name).as_uri()}
        self.line = self.column = 0
        self.edited_s = time.perf_counter()
        self._move_over(prefix)
        item = self._id | {"version": 0, "languageId": language, "text": prefix + suffix}
        client.notify("textDocument/didOpen", {"textDocument": item})

    def close(self) -> None:
        """The server then forgets its answers here."""
        self._client.notify("textDocument/didClose", {"textDocument": self._id})

    def type(self, text: str, over_columns: int = 0) -> None:
        self._version, self.edited_s = self._version + 1, time.perf_counter()
        start = self._cursor()["position"]
        span = {"start": start, "end": start | {"character": self.column + over_columns}}
        document, changes = self._id | {"version": self._version}, [{"range": span, "text": text}]
        self._client.notify(
            "textDocument/didChange", {"textDocument": document, "contentChanges": changes}
        )
        self._move_over(text)

    def rest(self) -> None:
        self._client.notify("midspan/cursorRested", self._cursor())

    def request(self, trigger: Trigger, method: str = "inlineCompletion") -> Pending:
        context = {"context": {"triggerKind": TRIGGER_KINDS[trigger]}}
        return self._client.send(f"textDocument/{method}", self._cursor() | context)

    def _cursor(self) -> Json:
        return {"textDocument": self._id, "position": {"line": self.line, "character": self.column}}

    def _move_over(self, text: str) -> None:
        _, line_break, last_line = text.rpartition("\n")
        self.line += text.count("\n")
        self.column = (0 if line_break else self.column) + len(last_line.encode("utf-16-le")) // 2


class Editor:
    def __init__(self, client: LspClient) -> None:
        self.client = client
        self.server = psutil.Process(client.process.pid)

    def open(self, name: str, language: str, prefix: str, suffix: str) -> Buffer:
        return Buffer(self.client, name, language, prefix, suffix)

    def time_key(self, buffer: Buffer, key: str, trigger: Trigger) -> tuple[float, str]:
        """Milliseconds from the edit to its answer, and that answer. No key times the opening."""
        if key:
            buffer.type(key)
        reply = self.wait(buffer.request(trigger))
        return reply.ms_since(buffer.edited_s), suggestion_in(reply)

    def cancel(self, pending: Pending) -> None:
        self.client.notify("$/cancelRequest", {"id": pending.id})

    def wait(self, pending: Pending) -> Reply:
        return self.client.wait(pending, ANSWER_TIMEOUT_S)

    def explain(self) -> Json:
        facts: Json = self.client.call("midspan/explain", {})
        return facts

    def check_health(self) -> None:
        """A server with no model, or a broken one, answers very quickly. That is not speed."""
        self.explain()  # Any status sent before this has now arrived.
        for message in reversed(self.client.notifications):
            if message["method"] == "didChangeStatus":
                if message["params"]["kind"] != "Normal":
                    raise MidspanError(message["params"]["message"])
                return

    def last_cost(self) -> Cost:
        """The model's work on the latest answer, which must have come from the model."""
        facts = self.explain()
        if facts["source"] != "model":
            raise MidspanError(f"a timed request did not reach the model: {facts['message']}")
        return Cost(**{to_snake(name): value for name, value in facts["cost"].items()})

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
            times = self.server.cpu_times()
            return times.user + times.system
        return 0.0

    def server_memory_mb(self) -> float:
        with suppress(psutil.NoSuchProcess):
            return self.server.memory_info().rss / 1e6
        return 0.0

    def server_peak_memory_mb(self) -> float | None:
        """Since the server started, loading included. None where the system does not record it."""
        with suppress(OSError):
            for line in Path(f"/proc/{self.server.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    return int(line.split()[1]) * 1024 / 1e6
        return getattr(self.server.memory_info(), "peak_wset", 0) / 1e6 or None


def suggestion_in(reply: Reply) -> str:
    items = reply.result["items"] if reply.result else []
    return str(items[0]["insertText"]) if items else ""
