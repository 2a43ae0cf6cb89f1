"""pygls' protocol, changed so that every request gets exactly one reply, malformed or not."""

import asyncio
import json
import re
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from lsprotocol import types
from pygls import exceptions as errors
from pygls.protocol import LanguageServerProtocol

from midspan.lsp.logs import log, log_failure
from midspan.lsp.stdio import MAX_MESSAGE_BYTES, Oversized

MessageId = int | str
Json = dict[str, Any]

# The server reads a few fields of these. A client's quirk elsewhere in them must not matter.
UNTYPED_METHODS = frozenset(
    {types.INITIALIZE, types.INITIALIZED, types.WORKSPACE_DID_CHANGE_CONFIGURATION}
)
ID_FIELD = re.compile(rb'"id"\s*:\s*(-?\d{1,18}|"[\w .:-]*")')
URI_FIELD = re.compile(rb'"uri"\s*:\s*"([^"\n]*)"')


class Protocol(LanguageServerProtocol):
    """Dispatches to features alone: pygls' built-in handlers corrupt documents and leak."""

    initialized = False
    on_lost_text: Callable[[str], None]
    """Told the URI of a document whose opening or edit was too large to read."""

    def receive(self, body: bytes | Oversized) -> None:
        if isinstance(body, Oversized):
            self._refuse_oversized(body.excerpt)
            return
        try:
            message = json.loads(_decode(body))
        except (ValueError, RecursionError):
            self._refuse(_find_id(body), errors.JsonRpcParseError())
            return
        if not isinstance(message, dict):
            self._refuse(None, errors.JsonRpcInvalidRequest("A message is one JSON object"))
        elif "method" not in message and ("result" in message or "error" in message):
            self._receive_response(message)
        elif "id" in message or not isinstance(message.get("method"), str):
            self._receive_request(message)
        else:
            self._receive_notification(message["method"], message.get("params"))

    def refuse_further_requests(self) -> None:
        self._shutdown = True

    @property
    def is_shut_down(self) -> bool:
        return self._shutdown

    async def finish_replies(self, timeout_s: float) -> None:
        """Give handlers that are about to finish the time to send their replies."""
        futures: list[Any] = list(self._request_futures.values())
        running = [future for future in futures if isinstance(future, asyncio.Task)]
        if running:
            await asyncio.wait(running, timeout=timeout_s)
        await asyncio.sleep(0)

    def _receive_request(self, message: Json) -> None:
        message_id, method = _as_id(message.get("id")), message.get("method")
        try:
            if message_id is None or not isinstance(method, str) or message.get("jsonrpc") != "2.0":
                raise errors.JsonRpcInvalidRequest("A request needs jsonrpc, id and method")
            self._check_lifecycle(method)
            if method not in self.fm.features:
                raise errors.JsonRpcMethodNotFound()
            params = self._structure(method, message.get("params"))
        except errors.JsonRpcException as error:
            self._refuse(message_id, error)
        else:
            self._handle_request(message_id, method, params)

    def _check_lifecycle(self, method: str) -> None:
        if self._shutdown:
            raise errors.JsonRpcInvalidRequest("The server is shutting down")
        if method == types.INITIALIZE and self.initialized:
            raise errors.JsonRpcInvalidRequest("The server is already initialized")
        if method != types.INITIALIZE and not self.initialized:
            raise errors.JsonRpcServerNotInitialized("Send initialize first")

    def _receive_notification(self, method: str, params: object) -> None:
        is_known = method in self.fm.features or method == types.CANCEL_REQUEST
        is_welcome = method == types.EXIT or (self.initialized and not self._shutdown)
        if is_known and is_welcome:
            try:
                self._handle_notification(method, self._structure(method, params))
            except errors.JsonRpcInvalidParams:
                log.warning("Ignored %s: its parameters are not valid", method)

    def _receive_response(self, message: Json) -> None:
        message_id = _as_id(message.get("id"))
        if message_id is not None and message_id in self._result_types:
            refusal = types.ResponseError(code=-32603, message="The editor refused")
            self._handle_response(message_id, None, refusal if message.get("error") else None)

    def _structure(self, method: str, params: object) -> Any:
        params_type: Any = types.METHOD_TO_TYPES.get(method, (None, None, None))[2]
        if params_type is None or method in UNTYPED_METHODS:
            return params if isinstance(params, dict) else {}
        try:
            return self._converter.structure(params, params_type)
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
        described = {"code": error.code, "message": error.message}
        self._send_data({"jsonrpc": "2.0", "id": message_id, "error": described})

    def _register_builtin_features(self) -> None:
        pass

    def _send_handler_result(self, future: Future[Any], *, msg_id: MessageId) -> None:
        self._request_futures.pop(msg_id, None)
        error = errors.JsonRpcRequestCancelled() if future.cancelled() else future.exception()
        if error is None:
            self._send_data({"jsonrpc": "2.0", "id": msg_id, "result": future.result()})
        elif isinstance(error, errors.JsonRpcException):
            self._refuse(msg_id, error)
        else:
            log_failure("A request", error)
            self._refuse(msg_id, errors.JsonRpcInternalError(type(error).__name__))

    def _check_handler_result(self, future: Future[Any]) -> None:
        if error := future.exception():
            log_failure("A notification", error)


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


def _as_id(value: object) -> MessageId | None:
    return value if isinstance(value, int | str) and not isinstance(value, bool) else None


def _find_id(broken: bytes) -> MessageId | None:
    """The id of a message that cannot be parsed, so that its sender need not wait for ever."""
    match = ID_FIELD.search(broken)
    if match is None:
        return None
    return match[1][1:-1].decode() if match[1].startswith(b'"') else int(match[1])
