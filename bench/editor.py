"""A minimal editor: documents with cursors, and a language server to ask and to time."""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from pydantic.alias_generators import to_snake

from midspan.bench.lsp_client import Call, Json, LspClient
from midspan.bench.tasks import Task
from midspan.bench.timing import Sample
from midspan.core.completion import Cost, Trigger
from midspan.core.errors import MidspanError

TRIGGER_KINDS = {Trigger.INVOKED: 1, Trigger.AUTOMATIC: 2}
IDLE_WINDOW_S = 0.05
IDLE_TIMEOUT_S = 30

# Whatever the user's own settings say, every keystroke is to reach the model at once.
EAGER = {"enabled": True, "auto_trigger": True, "debounce_ms": 0, "battery_saver": False}
STATE_VARIABLES = ("XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA")


@contextmanager
def start_editor(
    command: Sequence[str],
    settings: Json,
    environment: Mapping[str, str] = os.environ,
    root: Path | None = None,
) -> Iterator["Editor"]:
    """The server gets a state folder of its own, so that `midspan stats` counts no benchmark."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as state:
        environment = dict(environment) | dict.fromkeys(STATE_VARIABLES, state)
        with closing(Editor(command, environment, root)) as editor:
            params = {
                "rootUri": root.as_uri() if root else None,
                "capabilities": {"experimental": {"midspanStatus": True}},
                "initializationOptions": EAGER | settings,
            }
            editor.call("initialize", params)
            editor.notify("initialized", {})
            yield editor


class Editor(LspClient):
    def __init__(self, command: Sequence[str], env: Mapping[str, str], root: Path | None) -> None:
        self.folder = root or Path(tempfile.gettempdir(), "midspan-bench")
        self._status: Json = {"kind": "Normal"}
        super().__init__(command, env, on_message=self._note_status)
        self.server = psutil.Process(self.process.pid)

    def load_model(self, hole: Task) -> None:
        """Asks once, and waits for the answer. That also starts the project's index."""
        buffer = Buffer(self, hole)
        buffer.time_key("", Trigger.INVOKED)
        buffer.close()

    def sample(self, call: Call, source: str = "") -> Sample:
        """Waits for the latest request, whose answer must come from `source` if that is given."""
        text, facts = suggestion_in(self.wait(call)), self.explain()
        if source not in ("", facts["source"]):
            raise MidspanError(f"a timed answer did not come from the {source}: {facts['message']}")
        cost = Cost(**{to_snake(name): value for name, value in facts["cost"].items()})
        is_computed = facts["source"] == "model"
        return Sample(call.elapsed_ms, text, cost if is_computed else Cost(), facts["source"])

    def explain(self) -> Json:
        """It raises for a server with a broken model or none, whose quick answers are not speed."""
        facts: Json = self.call("midspan/explain", {})  # Any earlier status has now arrived.
        if self._status["kind"] != "Normal":
            raise MidspanError(self._status["message"])
        return facts

    def wait_until_idle(self) -> None:
        """Work in the background must not slow the next timing, on either side."""
        give_up_s = time.monotonic() + IDLE_TIMEOUT_S
        while is_working(self.server, IDLE_WINDOW_S) and time.monotonic() < give_up_s:
            pass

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

    def _note_status(self, message: Json) -> None:
        if message.get("method") == "didChangeStatus":
            self._status = message["params"]


class Buffer:
    """An open document, with its cursor in the hole. A key takes the same time at any size."""

    def __init__(self, editor: Editor, hole: Task) -> None:
        self._editor, self._id = editor, {"uri": (editor.folder / hole.path).as_uri()}
        self._version = self.line = self.column = 0
        self._edited_s = time.perf_counter()
        self._move_over(hole.prompt)
        item = {"version": 0, "languageId": hole.language, "text": hole.prompt + hole.suffix}
        editor.notify("textDocument/didOpen", {"textDocument": self._id | item})

    def close(self) -> None:
        """The server then forgets its answers here."""
        self._editor.notify("textDocument/didClose", {"textDocument": self._id})

    def type(self, text: str, over_columns: int = 0) -> None:
        self._version, self._edited_s = self._version + 1, time.perf_counter()
        start = self.cursor()["position"]
        span = {"start": start, "end": start | {"character": self.column + over_columns}}
        document, changes = self._id | {"version": self._version}, [{"range": span, "text": text}]
        self._editor.notify(
            "textDocument/didChange", {"textDocument": document, "contentChanges": changes}
        )
        self._move_over(text)

    def request(
        self, trigger: Trigger = Trigger.AUTOMATIC, method: str = "inlineCompletion"
    ) -> Call:
        """It is timed from the last edit, or from the opening if there has been none."""
        params = self.cursor() | {"context": {"triggerKind": TRIGGER_KINDS[trigger]}}
        return self._editor.send(f"textDocument/{method}", params, self._edited_s)

    def time_key(self, key: str, trigger: Trigger = Trigger.AUTOMATIC, source: str = "") -> Sample:
        if key:
            self.type(key)
        return self._editor.sample(self.request(trigger), source)

    def cursor(self) -> Json:
        return {"textDocument": self._id, "position": {"line": self.line, "character": self.column}}

    def _move_over(self, text: str) -> None:
        _, line_break, last_line = text.rpartition("\n")
        self.line += text.count("\n")
        self.column = (0 if line_break else self.column) + len(last_line.encode("utf-16-le")) // 2


def suggestion_in(reply: Json) -> str:
    items = reply["result"]["items"] if reply.get("result") else []
    return str(items[0]["insertText"]) if items else ""


def is_working(process: psutil.Process, window_s: float) -> bool:
    """Watches it for a while. Only Linux also tells whether it is waiting for a core."""
    with suppress(psutil.NoSuchProcess):
        before_s = cpu_s(process)
        time.sleep(window_s)
        is_held_up = psutil.LINUX and process.status() in ("running", "disk-sleep")
        return cpu_s(process) - before_s > window_s / 20 or is_held_up
    return False


def cpu_s(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])
