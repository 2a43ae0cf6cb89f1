"""The JSON-RPC client with which benchmarks and tests talk to the language server."""

import itertools
import json
import math
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Any, cast

from midspan.core.errors import MidspanError

Json = dict[str, Any]

LENGTH_HEADER = re.compile(rb"Content-Length: (\d+)\r\n")
TIMEOUT_S = 3600
"""The first answer may wait for a download. The server times out the others itself."""


@dataclass
class Call:
    id: int
    began_s: float
    """On the clock of `time.perf_counter`."""
    reply: Future[Json] = field(default_factory=Future)
    elapsed_ms: float = math.inf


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
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr, env=env
        )
        self._stdin = cast(IO[bytes], self.process.stdin)
        self._ids, self._waiting = itertools.count(1), dict[int, Call]()
        self._write_lock, self._ended = threading.Lock(), threading.Event()
        self._reader = threading.Thread(target=self._read, args=[on_message], daemon=True)
        self._reader.start()

    def notify(self, method: str, params: Json | None) -> None:
        self._send(method=method, params=params)

    def send(self, method: str, params: Json | None, began_s: float | None = None) -> Call:
        """Sends a request without waiting. It is timed from `began_s`, or else from now."""
        call = Call(next(self._ids), began_s or time.perf_counter())
        self._waiting[call.id] = call
        self._send(id=call.id, method=method, params=params)
        return call

    def wait(self, call: Call, timeout_s: float = TIMEOUT_S) -> Json:
        try:
            return call.reply.result(timeout_s)
        except TimeoutError:
            raise MidspanError(f"the language server was silent for {timeout_s:g} s") from None

    def call(self, method: str, params: Json | None, timeout_s: float = 120) -> Any:
        """The result of a request that must succeed."""
        reply = self.wait(self.send(method, params), timeout_s)
        if error := reply.get("error"):
            raise MidspanError(f"the language server refused {method}: {error['message']}")
        return reply.get("result")

    def close(self) -> None:
        if self.process.poll() is None:
            with suppress(MidspanError):
                self.call("shutdown", None, timeout_s=5)
                self.notify("exit", None)
        with suppress(OSError):
            self._stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self.process.kill()
        self.process.wait()
        self._reader.join(5)
        self._stderr.close()

    def send_body(self, body: bytes) -> None:
        self.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def write(self, data: bytes) -> None:
        with suppress(OSError, ValueError), self._write_lock:
            if not self._ended.is_set():
                self._stdin.write(data)
                self._stdin.flush()
                return
        raise self._stopped()

    def _send(self, **fields: Any) -> None:
        self.send_body(json.dumps({"jsonrpc": "2.0", **fields}).encode())

    def _read(self, on_message: Callable[[Json], None]) -> None:
        """Stray output ends the connection, as it would break an editor's too."""
        with cast(IO[bytes], self.process.stdout) as stdout, suppress(MidspanError, ValueError):
            while length := LENGTH_HEADER.fullmatch(stdout.readline()):
                while stdout.readline().strip():
                    pass
                on_message(message := json.loads(stdout.read(int(length[1]))))
                if "method" in message and "id" in message:
                    self._send(id=message["id"], result=None)
                elif call := self._waiting.pop(message.get("id"), None):
                    call.elapsed_ms = 1000 * (time.perf_counter() - call.began_s)
                    call.reply.set_result(message)
        self._ended.set()
        for call in list(self._waiting.values()):
            call.reply.set_exception(self._stopped())

    def _stopped(self) -> MidspanError:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(1)
        self._stderr.seek(0)
        last_words = self._stderr.read().decode(errors="replace").strip().rpartition("\n")[2]
        return MidspanError(f"the language server stopped: {last_words or 'it gave no reason'}")
