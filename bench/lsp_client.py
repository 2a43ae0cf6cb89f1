"""The JSON-RPC client with which benchmarks and tests talk to the language server."""

import itertools
import json
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Self, cast

from midspan.core.errors import MidspanError

Json = dict[str, Any]

LENGTH_HEADER = re.compile(rb"Content-Length: (\d+)\r\n")


@dataclass(frozen=True)
class Reply:
    result: Any
    error: Json | None
    received_s: float
    """On the clock of `time.perf_counter`."""

    def ms_since(self, began_s: float) -> float:
        return 1000 * (self.received_s - began_s)


@dataclass(frozen=True)
class Pending:
    id: int
    sent_s: float
    reply: Future[Reply]


class LspClient:
    """Starts `command` and talks to it. Send from one thread; another one reads."""

    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        stderr: IO[bytes] | None = None,
        on_message: Callable[[Json], None] = lambda message: None,
    ) -> None:
        self._stderr = stderr or tempfile.TemporaryFile()  # noqa: SIM115
        self._on_message = on_message
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr, env=env
        )
        self.notifications: list[Json] = []
        self._ids = itertools.count(1)
        self._waiting: dict[int, Future[Reply]] = {}
        self._write_lock = threading.Lock()
        self._ended = threading.Event()
        self._reader = threading.Thread(target=self._read_until_end, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def initialize(
        self,
        settings: Json | None = None,
        capabilities: Json | None = None,
        root_uri: str | None = None,
    ) -> Json:
        params = {
            "processId": None,
            "rootUri": root_uri,
            "capabilities": capabilities or {},
            "initializationOptions": settings or {},
        }
        result: Json = self.call("initialize", params)
        self.notify("initialized", {})
        return result

    def notify(self, method: str, params: Json | None) -> None:
        self.send_body(_body(method=method, params=params))

    def send(self, method: str, params: Json | None) -> Pending:
        """Send a request without waiting for its reply."""
        pending = Pending(next(self._ids), time.perf_counter(), Future())
        self._waiting[pending.id] = pending.reply
        self.send_body(_body(id=pending.id, method=method, params=params))
        return pending

    def wait(self, pending: Pending, timeout_s: float = 120) -> Reply:
        try:
            return pending.reply.result(timeout_s)
        except TimeoutError:
            raise MidspanError(f"the language server was silent for {timeout_s:g} s") from None

    def call(self, method: str, params: Json | None, timeout_s: float = 120) -> Any:
        """The result of a request that must succeed."""
        reply = self.wait(self.send(method, params), timeout_s)
        if reply.error:
            raise MidspanError(f"the language server refused {method}: {reply.error['message']}")
        return reply.result

    def close(self) -> None:
        if self.process.poll() is None:
            with suppress(MidspanError):
                self.call("shutdown", None, timeout_s=5)
                self.notify("exit", None)
        with suppress(OSError):
            cast(IO[bytes], self.process.stdin).close()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self._reader.join(5)
        self._stderr.close()

    def send_body(self, body: bytes) -> None:
        self.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def write(self, data: bytes) -> None:
        stdin = cast(IO[bytes], self.process.stdin)
        with suppress(OSError, ValueError), self._write_lock:
            if not self._ended.is_set():
                stdin.write(data)
                stdin.flush()
                return
        raise self._stopped()

    def _read_until_end(self) -> None:
        with cast(IO[bytes], self.process.stdout) as stdout, suppress(MidspanError, ValueError):
            while (message := _read_message(stdout)) is not None:
                self._receive(message, time.perf_counter())
        self._ended.set()
        for reply in list(self._waiting.values()):
            reply.set_exception(self._stopped())

    def _receive(self, message: Json, received_s: float) -> None:
        self._on_message(message)
        if "method" not in message:
            if reply := self._waiting.pop(message["id"], None):
                reply.set_result(Reply(message.get("result"), message.get("error"), received_s))
        elif "id" not in message:
            self.notifications.append(message)
        else:
            self.send_body(_body(id=message["id"], result=None))

    def _stopped(self) -> MidspanError:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self._stderr.seek(0)
        last_words = self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
        return MidspanError(f"the language server stopped: {last_words or 'it gave no reason'}")


def _body(**fields: Any) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **fields}).encode()


def _read_message(stream: IO[bytes]) -> Json | None:
    """None at the end, and also at any stray output, which would break an editor too."""
    length = LENGTH_HEADER.fullmatch(stream.readline())
    while length and stream.readline().strip():
        pass
    return json.loads(stream.read(int(length[1]))) if length else None
