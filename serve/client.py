"""The client's end of the msgpack protocol: a midspan server as a completer."""

import itertools
import logging
import ssl
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from threading import Event
from typing import Any, cast
from urllib.parse import urlsplit
from uuid import uuid4

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.protocol import State
from websockets.sync.client import ClientConnection, connect

from midspan.core.completion import Completion, DownloadMessage, Progress, Request
from midspan.core.errors import BusyError, MidspanError, UnreachableError
from midspan.serve import limits, wire
from midspan.serve.access import KEY_VARIABLE
from midspan.serve.cancelling import CANCEL_POLL_S
from midspan.serve.limits import MAX_LINES, MAX_NAME_CHARS, MAX_OTHER_FILES, Cause, RefusedError
from midspan.serve.outgoing import HOLDS_CREDENTIAL, scrubbed

CONNECT_TIMEOUT_S = 5
# At four bytes a character, both sides and the snippets still fit in one message.
MAX_PART_CHARS = 64_000

# At the debug level, websockets would log the start of each message.
SILENT = logging.Logger("midspan.websocket", logging.CRITICAL)


@dataclass(frozen=True)
class Address:
    url: str
    """http:// or https://"""
    key: str = field(default="", repr=False)
    socket_path: str = ""
    """A Unix socket to use in place of the URL's host and port."""


class RemoteEngine:
    """A `Remote`. Making one connects, and waits until the server's model is loaded."""

    def __init__(
        self, address: Address, progress: Progress | None = None, is_shared: bool = False
    ) -> None:
        """The shared engine is the user's own, so it reads all that an in-process one would."""
        self._is_shared, host = is_shared, urlsplit(address.url).netloc
        self._name = "the shared engine" if is_shared else f"the engine at {host}"
        self._ids = itertools.count(1)
        self._closing = ExitStack()
        try:
            self._connection = self._connect(address)
            self._model = self._wait_until_ready(progress).model
        except BaseException:
            self.close()
            raise

    @property
    def description(self) -> str:
        return f"{self._model}, on {self._name}"

    @property
    def is_connected(self) -> bool:
        return self._connection.state is State.OPEN

    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        """Raises `BusyError`, `UnreachableError`, or MidspanError with the server's reason."""
        request_id, request = next(self._ids), _trimmed(request)
        if not (sent := request if self._is_shared else scrubbed(request)):
            return Completion("", HOLDS_CREDENTIAL)
        self._send(wire.Complete(id=request_id, request=sent))
        while cancel is None or not cancel.is_set():
            match self._receive(None if cancel is None else CANCEL_POLL_S):
                case wire.Completed() as answer if answer.id == request_id:
                    return answer.completion
                case wire.Refusal() as refusal if refusal.id in (request_id, None):
                    kind = BusyError if refusal.cause == Cause.BUSY.label else MidspanError
                    raise kind(refusal.message)
        # A later call skips this request's reply, so nobody waits a round trip for it.
        self._send(wire.Cancel(id=request_id))
        return Completion("", "the request was cancelled")

    def close(self) -> None:
        self._closing.close()

    def _connect(self, address: Address) -> ClientConnection:
        url = urlsplit(address.url)
        is_secure = url.scheme == "https"
        headers = {wire.SESSION_HEADER: str(uuid4())}
        if address.key:
            headers["Authorization"] = f"Bearer {address.key}"
        # Told where to connect, websockets follows no redirect to another server.
        peer: dict[str, Any] = {"address": (url.hostname, url.port or (443 if is_secure else 80))}
        if address.socket_path:
            peer = {"unix": True, "path": address.socket_path}
        base = url.path.rstrip("/").removesuffix("/v1")
        try:
            opened = connect(
                f"{'wss' if is_secure else 'ws'}://{url.netloc}{base}{wire.ROUTE}",
                proxy=None,
                additional_headers=headers,
                compression=None,
                open_timeout=CONNECT_TIMEOUT_S,
                close_timeout=1,
                max_queue=None,  # A full queue would stop it answering pings between requests.
                logger=SILENT,
                **peer,
            )
            return cast(ClientConnection, self._closing.enter_context(opened))
        except InvalidStatus as error:
            raise self._turned_away(error.response.status_code) from None
        except ssl.SSLCertVerificationError as error:
            raise MidspanError(
                f"The certificate of {self._name} is not trusted: {error.verify_message}"
            ) from None
        except (OSError, EOFError, ValueError, WebSocketException) as error:
            reason = getattr(error, "strerror", None) or str(error)
            raise UnreachableError(f"Cannot reach {self._name}: {reason}") from None

    def _turned_away(self, status: int) -> MidspanError:
        if status == 429 or status >= 500:
            return UnreachableError(f"Cannot reach {self._name}: it answers with status {status}")
        hint = "check the `engine` setting"
        if status == 401:
            hint = f"set {KEY_VARIABLE} to its key"
        elif status == 404:
            hint += ". If it is no `midspan serve`, put its kind first, as in llama.cpp+http://"
        elif status == 403:
            hint += f", and that the server has {KEY_VARIABLE} set"
        return MidspanError(f"Cannot use {self._name}: it answers with status {status}; {hint}")

    def _wait_until_ready(self, progress: Progress | None) -> wire.Status:
        status = self._receive(CONNECT_TIMEOUT_S)
        while isinstance(status, wire.Status) and status.state == "loading":
            if progress:
                kind = DownloadMessage if status.is_download else str
                progress(kind(status.message), status.fraction)
            status = self._receive(None)
        if not isinstance(status, wire.Status):
            raise UnreachableError(f"Cannot reach {self._name}: it sent no status")
        if status.state == "failed":
            raise MidspanError(status.message)
        return status

    def _send(self, message: wire.Message) -> None:
        try:
            self._connection.send(wire.encode(message))
        except ConnectionClosed:
            raise UnreachableError(f"Lost {self._name}") from None

    def _receive(self, timeout_s: float | None) -> wire.Message | None:
        try:
            fields = wire.unpack(self._connection.recv(timeout_s))
            return limits.validated(wire.FROM_SERVER.validate_python, fields)
        except TimeoutError:
            return None
        except ConnectionClosed:
            raise UnreachableError(f"Lost {self._name}") from None
        except RefusedError as error:
            raise MidspanError(f"Cannot understand {self._name}. {error}") from None


def _trimmed(request: Request) -> Request:
    """`request`, cut to the server's limits."""
    snippets = request.snippets[:MAX_OTHER_FILES]
    sizes = itertools.accumulate(len(each.name) + len(each.text) for each in snippets)
    kept = []
    for snippet, size in zip(snippets, sizes, strict=True):
        if (excess := size - MAX_PART_CHARS) < len(snippet.text):
            kept.append(replace(snippet, text=snippet.text[max(excess, 0) :]))
    return replace(
        request,
        prefix=request.prefix[-MAX_PART_CHARS:],
        suffix=request.suffix[:MAX_PART_CHARS],
        snippets=tuple(kept),
        max_lines=min(max(request.max_lines, 1), MAX_LINES),
        path=request.path[-MAX_NAME_CHARS:],
        indent=request.indent[:MAX_NAME_CHARS],
    )
