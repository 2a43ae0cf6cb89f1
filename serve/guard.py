"""The checks that every connection passes before any route sees it."""

import json
from collections import Counter

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from midspan.serve import limits
from midspan.serve.access import KEY_VARIABLE, bears_key, is_loopback, names_loopback
from midspan.serve.limits import Cause, RefusedError
from midspan.serve.metrics import Metrics
from midspan.serve.wire import SESSION_HEADER

HEALTH_ROUTE = "/health"
MAX_NAME_CHARS = 128
HTTP_STATUS = {
    Cause.INVALID: 400,
    Cause.VERSION: 400,
    Cause.UNAUTHORIZED: 401,
    Cause.FORBIDDEN: 403,
    Cause.NOT_FOUND: 404,
    Cause.WRONG_METHOD: 405,
    Cause.TOO_SLOW: 408,
    Cause.TOO_LARGE: 413,
    Cause.BUSY: 429,
    Cause.FAILED: 500,
    Cause.LOADING: 503,
    Cause.TIMEOUT: 504,
}
HEADERS = {
    Cause.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    Cause.TOO_SLOW: {"Connection": "close"},
    Cause.BUSY: {"Retry-After": "1"},
    Cause.LOADING: {"Retry-After": "1"},
}


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, key: str, metrics: Metrics) -> None:
        self.in_flight: Counter[str] = Counter()
        """By the scope's type."""
        self._app, self._key, self._metrics = app, key, metrics
        metrics.channels.set_function(lambda: self.in_flight["websocket"])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        kind = scope["type"]
        if kind == "lifespan":
            return await self._app(scope, receive, send)
        try:
            self._check_sender(HTTPConnection(scope))
            self._check_room(scope)
        except RefusedError as error:
            self._metrics.count("none", error.cause)
            if kind == "http" or "websocket.http.response" in scope.get("extensions", {}):
                return await refusal_response(error)(scope, receive, send)
            return await send({"type": "websocket.close", "code": 1008})
        self.in_flight[kind] += 1
        try:
            return await self._app(scope, receive, send)
        finally:
            self.in_flight[kind] -= 1

    def _check_sender(self, connection: HTTPConnection) -> None:
        headers, peer = connection.headers, connection.client
        # A browser adds one of these to whatever a page asks for, and no page can stop it.
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise RefusedError(Cause.FORBIDDEN, "Web pages may not use this server")
        if self._key:
            is_public = connection.scope["path"] == HEALTH_ROUTE
            if not is_public and not bears_key(headers.get("authorization", ""), self._key):
                raise RefusedError(Cause.UNAUTHORIZED, "Send the server's key as a bearer token")
        # A page whose own name resolves to this machine is told apart only by its Host header.
        elif (peer and not is_loopback(peer.host)) or not names_loopback(headers.get("host", "")):
            raise RefusedError(
                Cause.FORBIDDEN, f"Without {KEY_VARIABLE}, this server is for localhost alone"
            )

    def _check_room(self, scope: Scope) -> None:
        kind = scope["type"]
        limit = limits.MAX_HTTP_IN_FLIGHT if kind == "http" else limits.MAX_CHANNELS
        # A GET is answered at once, and health and metrics matter most under load.
        if self.in_flight[kind] >= limit and scope.get("method") != "GET":
            raise RefusedError(Cause.BUSY, f"The server already has {limit} requests in hand")


def client_of(connection: HTTPConnection, name: str = "") -> str:
    """The unit of fairness, of cache isolation and of routing: an address, and a name within it."""
    name = connection.headers.get(SESSION_HEADER) or name
    return f"{connection.client.host if connection.client else ''} {name[:MAX_NAME_CHARS]!a}"


def compact_json(value: object) -> str:
    """llama.vim drops a reply unless it holds `"content":"` to the letter."""
    return json.dumps(value, separators=(",", ":"))


def json_response(value: object, status: int = 200) -> Response:
    return Response(compact_json(value), status, media_type="application/json")


def refusal_response(error: RefusedError) -> Response:
    status = HTTP_STATUS[error.cause]
    body = {"error": {"code": status, "type": error.cause, "message": error.message}}
    response = json_response(body, status)
    response.headers.update(HEADERS.get(error.cause, {}))
    return response
