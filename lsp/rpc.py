"""pygls' protocol, with checks in front: every request gets one reply, malformed or not.

It calls protected members of pygls' class, since no public one takes a message that is already
parsed, or replies to one that was never dispatched.
"""

import asyncio
import json
import re
import sys
import threading
from collections.abc import Callable, Mapping
from io import BufferedReader
from typing import Any

import attrs
from lsprotocol import types
from pygls import exceptions as errors
from pygls.protocol import LanguageServerProtocol

from midspan.core.logs import log
from midspan.lsp.stdio import MAX_MESSAGE_BYTES, Excerpt, read_message

MessageId = int | str
Json = dict[str, Any]
Handler = Callable[[Any], Any]

# The server reads a few fields of these. A client's quirk elsewhere in them must not matter.
UNTYPED_METHODS = frozenset(
    {types.INITIALIZE, types.INITIALIZED, types.WORKSPACE_DID_CHANGE_CONFIGURATION}
)
# An edit and its request come together. Reading both at once saves a hand-over between threads.
READ_AHEAD_MESSAGES = 3
ID_FIELD = re.compile(rb'"id"\s*:\s*(-?\d{1,18}|"[\w .:-]*")')
URI_FIELD = re.compile(rb'"uri"\s*:\s*"([^"\n]*)"')


@attrs.define
class InlineParams(types.InlineCompletionParams):
    formatting_options: Any = None
    """`{tabSize, insertSpaces}`, which Copilot's clients add."""


class Protocol(LanguageServerProtocol):
    on_lost_text: Callable[[str], None]
    """Told the URI of a document whose opening or edit was too large to read."""
    initialized = False
    is_shut_down = False

    def use_only(self, handlers: Mapping[str, Handler]) -> None:
        """In place of pygls' built-in handlers, which corrupt documents and leak."""
        self.fm.builtin_features.clear()
        self.fm.features.update(handlers)

    async def read(self, stream: BufferedReader) -> None:
        """Handle the editor's messages until it closes the stream."""
        loop, room = asyncio.get_running_loop(), threading.Semaphore(READ_AHEAD_MESSAGES)
        inbox: asyncio.Queue[bytes | None] = asyncio.Queue()

        def read_all() -> None:
            try:
                while room.acquire() and (message := read_message(stream)) is not None:
                    loop.call_soon_threadsafe(inbox.put_nowait, message)
            finally:
                loop.call_soon_threadsafe(inbox.put_nowait, None)

        threading.Thread(target=read_all, name="reader", daemon=True).start()
        while (message := await inbox.get()) is not None:
            room.release()
            self.receive(message)
            # A request's handler must take its view of the text before the next edit is applied.
            await asyncio.sleep(0)

    def receive(self, body: bytes) -> None:
        if isinstance(body, Excerpt):
            return self._refuse_oversized(body)
        try:
            message = json.loads(_decode(body))
        except (ValueError, RecursionError):
            return self._refuse(_find_id(body), errors.JsonRpcParseError())
        if not isinstance(message, dict):
            return self._refuse(None, errors.JsonRpcInvalidRequest("A message is one JSON object"))
        if "method" not in message and ("result" in message or "error" in message):
            return self._receive_response(message)
        if "id" in message or not isinstance(message.get("method"), str):
            return self._receive_request(message)
        return self._receive_notification(message["method"], message.get("params"))

    async def finish_replies(self, timeout_s: float) -> None:
        """Give handlers that are about to finish the time to send their replies."""
        if running := list(filter(asyncio.isfuture, self._request_futures.values())):
            await asyncio.wait(running, timeout=timeout_s)

    def _receive_request(self, message: Json) -> None:
        message_id, method = _id_of(message), message.get("method")
        try:
            if message_id is None or not isinstance(method, str) or message.get("jsonrpc") != "2.0":
                raise errors.JsonRpcInvalidRequest("A request needs jsonrpc, id and method")
            if self.is_shut_down:
                raise errors.JsonRpcInvalidRequest("The server is shutting down")
            if method == types.INITIALIZE and self.initialized:
                raise errors.JsonRpcInvalidRequest("The server is already initialized")
            if method != types.INITIALIZE and not self.initialized:
                raise errors.JsonRpcServerNotInitialized("Send initialize first")
            if method not in self.fm.features:
                raise errors.JsonRpcMethodNotFound()
            self._handle_request(message_id, method, self._structure(method, message.get("params")))
        except errors.JsonRpcException as error:
            self._refuse(message_id, error)

    def _receive_notification(self, method: str, params: object) -> None:
        is_known = method in self.fm.features or method == types.CANCEL_REQUEST
        is_welcome = method == types.EXIT or (self.initialized and not self.is_shut_down)
        if is_known and is_welcome:
            try:
                self._handle_notification(method, self._structure(method, params))
            except errors.JsonRpcInvalidParams:
                log.warning("Ignored %s: its parameters are not valid", method)

    def _receive_response(self, message: Json) -> None:
        message_id = _id_of(message)
        # pygls keeps the editor's requests and ours in one table. Only the editor's are tasks.
        if message_id is not None and not asyncio.isfuture(self._request_futures.get(message_id)):
            refusal = types.ResponseError(code=-32603, message="The editor refused")
            error = refusal if message.get("error") else None
            self._handle_response(message_id, message.get("result"), error)

    def _structure(self, method: str, params: object) -> Any:
        params_type: Any = types.METHOD_TO_TYPES.get(method, (None, None, None))[2]
        if method == types.TEXT_DOCUMENT_INLINE_COMPLETION:
            params_type = InlineParams
        if params_type is None or method in UNTYPED_METHODS:
            return params if isinstance(params, dict) else {}
        try:
            return self.fm.converter.structure(params, params_type)
        except Exception:
            raise errors.JsonRpcInvalidParams(f"Not valid parameters for {method}") from None

    def _refuse_oversized(self, excerpt: bytes) -> None:
        reason = f"A message may have at most {MAX_MESSAGE_BYTES >> 20} MB"
        if re.search(rb'Document\\?/did(Open|Change)"', excerpt):
            log.warning(reason)
            for uri in URI_FIELD.findall(excerpt):
                self.on_lost_text(_decode(uri).replace("\\/", "/"))
        else:
            self._refuse(_find_id(excerpt), errors.JsonRpcInvalidRequest(reason))

    def _refuse(self, message_id: MessageId | None, error: errors.JsonRpcException) -> None:
        self._send_response(message_id, error=error.to_response_error())

    def _send_response(
        self, msg_id: MessageId | None, result: Any = None, error: types.ResponseError | None = None
    ) -> None:
        """For an exception, pygls would send its stack, and a message that may quote the code."""
        reply = {"result": result}
        if error is not None:
            is_failure = error.code == errors.JsonRpcInternalError.CODE
            message = type(sys.exception()).__name__ if is_failure else error.message
            reply = {"error": {"code": error.code, "message": message}}
        self._send_data({"jsonrpc": "2.0", "id": msg_id, **reply})


def dig(value: object, *keys: str) -> Any:
    """What stands under `keys` in nested JSON objects, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _decode(body: bytes) -> str:
    try:
        return body.decode()
    except UnicodeDecodeError:
        # One "?" for each stray byte keeps the editor's columns right.
        return body.decode(errors="surrogateescape").encode(errors="replace").decode()


def _id_of(message: Json) -> MessageId | None:
    return message["id"] if type(message.get("id")) in (int, str) else None


def _find_id(broken: bytes) -> MessageId | None:
    """The id of a message that cannot be parsed, so that its sender need not wait for ever."""
    match = ID_FIELD.search(broken)
    if match is None:
        return None
    return match[1][1:-1].decode() if match[1].startswith(b'"') else int(match[1])
