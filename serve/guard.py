"""Who is let in, and whose cache a request may use.

A client's name sets its turn in the queue, but anyone can claim a name. So its cache salt rests on
something that others lack: a secret that it sends, its WebSocket, or the server's own account on
this machine. With none of them, a request shares nothing.
"""

import hashlib
import hmac
import os
import re
import secrets
from array import array
from collections import Counter
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from midspan.core.completion import Request
from midspan.serve import limits
from midspan.serve.access import KEY_VARIABLE, is_loopback
from midspan.serve.limits import Cause, RefusedError
from midspan.serve.metrics import Metrics
from midspan.serve.replies import refusal_response
from midspan.serve.wire import SESSION_HEADER

HEALTH_ROUTE = "/health"

MIN_SECRET_CHARS = 32
MAX_CLIENT_NAME_CHARS = 128
TCP_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


class Guard:
    """ASGI middleware: the checks that every connection passes before any route sees it."""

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
            if not is_public and not _bears_key(headers.get("authorization", ""), self._key):
                raise RefusedError(Cause.UNAUTHORIZED, "Send the server's key as a bearer token")
        # A page whose own name resolves to this machine is told apart only by its Host header.
        elif (peer and not is_loopback(peer.host)) or not _names_loopback(headers.get("host", "")):
            raise RefusedError(
                Cause.FORBIDDEN, f"Without {KEY_VARIABLE}, this server is for localhost alone"
            )

    def _check_room(self, scope: Scope) -> None:
        kind = scope["type"]
        limit = limits.MAX_HTTP_IN_FLIGHT if kind == "http" else limits.MAX_CHANNELS
        # A GET is answered at once, and health and metrics matter most under load.
        if self.in_flight[kind] >= limit and scope.get("method") != "GET":
            raise RefusedError(Cause.BUSY, f"The server already has {limit} requests in hand")


def _bears_key(authorization: str, key: str) -> bool:
    """The token is `KEY` or `KEY:SECRET`. Comparing digests hides the key's length too."""
    scheme, _, token = authorization.partition(" ")
    starts = f"{key}:", f"{token.strip()}:"[: len(key) + 1]
    ours, theirs = (hashlib.sha256(each.encode()).digest() for each in starts)
    return hmac.compare_digest(ours, theirs) and scheme.lower() == "bearer"


def _names_loopback(host_header: str) -> bool:
    try:
        return "@" not in host_header and is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False


@dataclass(frozen=True)
class Client:
    address: str
    name: str
    proof: str
    """What no other client can present. Empty if there is nothing."""

    @property
    def label(self) -> str:
        """The unit of fairness, and of routing in a cluster."""
        return f"{self.address} {self.name[:MAX_CLIENT_NAME_CHARS]!a}"

    def can_cache(self, request: Request) -> bool:
        return bool(self.proof) or len(request.cache_salt) >= MIN_SECRET_CHARS

    def salted(self, request: Request) -> Request:
        """A name, or a `cache_salt` too short to be a secret, only divides the client's cache."""
        is_secret = len(request.cache_salt) >= MIN_SECRET_CHARS
        proof = "" if is_secret else self.proof or secrets.token_hex()
        salt = hashlib.sha256(ascii((proof, self.name, request.cache_salt)).encode()).hexdigest()
        return replace(request, cache_salt=salt)


def identify(
    connection: HTTPConnection, key: str, trusts_own_account: bool, name: str = ""
) -> Client:
    """`key` is the server's, which a whole team may hold, so it proves nothing."""
    address = connection.client.host if connection.client else ""
    token = connection.headers.get("authorization", "").partition(" ")[2].strip()
    if len(secret := token.removeprefix(key).partition(":")[2]) >= MIN_SECRET_CHARS:
        proof = f"secret {secret}"
    elif connection.scope["type"] == "websocket":
        proof = f"connection {secrets.token_hex()}"
    else:
        proof = f"account {address}" if trusts_own_account and is_own_account(connection) else ""
    return Client(address, connection.headers.get(SESSION_HEADER) or name, proof)


def is_own_account(connection: HTTPConnection) -> bool:
    """Whether Linux says that the peer's socket belongs to the account that runs the server."""

    def as_listed(host: str, port: int) -> str:
        return (
            "".join(f"{word:08X}" for word in array("I", ip_address(host).packed)) + f":{port:04X}"
        )

    # This header replaces the peer's address and port with whatever the sender likes.
    if not connection.client or "x-forwarded-for" in connection.headers:
        return False
    peer, server = as_listed(*connection.client), as_listed(*connection.scope["server"])
    # State 01 is an open connection. A closed one is listed as root's.
    row = re.compile(rf"{peer} \w*{server} 01 \S+ \S+ \S+ +(\d+)")
    rows = (row.search(table.read_text()) for table in TCP_TABLES if table.exists())
    return any(found and int(found[1]) == os.geteuid() for found in rows)
