"""The checks that every connection passes before any route sees it."""

from collections import Counter

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from midspan.serve import limits
from midspan.serve.access import KEY_VARIABLE, bears_key, is_loopback, names_loopback
from midspan.serve.limits import Cause, RefusedError
from midspan.serve.metrics import Metrics
from midspan.serve.replies import refusal_response

HEALTH_ROUTE = "/health"


class Guard:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp, key: str, metrics: Metrics) -> None:
        self.in_flight: Counter[str] = Counter()
        """How many are open of each kind: `http` and `websocket`."""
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
            self._metrics.count("none", error.cause.label)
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
