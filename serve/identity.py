"""Who a client is. Its name sets its turn in the queue, but anyone can claim a name.

So a client's cache salt rests on something that others lack: a secret that it sends, its WebSocket,
or the server's own account on this machine. With none of them, a request shares nothing.
"""

import hashlib
import os
import re
import secrets
from array import array
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path

from starlette.requests import HTTPConnection

from midspan.core.completion import Request
from midspan.serve.wire import SESSION_HEADER

MIN_SECRET_CHARS = 32
MAX_CLIENT_NAME_CHARS = 128
TCP_TABLES = (Path("/proc/net/tcp"), Path("/proc/net/tcp6"))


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
