"""Keys and addresses: what both ends need to tell a safe connection from another."""

import hashlib
import hmac
import ipaddress
import os
from urllib.parse import urlsplit

from midspan.core.errors import MidspanError

KEY_VARIABLE = "MIDSPAN_API_KEY"


def key_in(variable: str = KEY_VARIABLE) -> str:
    """Empty if the environment has none."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise MidspanError(f"the environment variable {variable} holds characters that no key has")
    return key


def bears_key(authorization: str, key: str) -> bool:
    """The token is `KEY` or `KEY:SECRET`. Comparing digests hides the key's length too."""
    scheme, _, token = authorization.partition(" ")
    starts = f"{key}:", f"{token.strip()}:"[: len(key) + 1]
    ours, theirs = (hashlib.sha256(each.encode()).digest() for each in starts)
    return hmac.compare_digest(ours, theirs) and scheme.lower() == "bearer"


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def names_loopback(host_header: str) -> bool:
    try:
        return "@" not in host_header and is_loopback(urlsplit(f"//{host_header}").hostname or "")
    except ValueError:
        return False
