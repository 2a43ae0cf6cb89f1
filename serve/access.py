"""Keys and addresses: what both ends need to tell a safe connection from another."""

import ipaddress
import os

from midspan.core.errors import MidspanError

KEY_VARIABLE = "MIDSPAN_API_KEY"


def key_in(variable: str = KEY_VARIABLE) -> str:
    """Empty if the environment has none."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise MidspanError(f"the environment variable {variable} holds characters that no key has")
    return key


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
