"""One process that serves one engine. It listens at once, and loads meanwhile."""

import asyncio
import math
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import uvicorn

from midspan.core.completion import Progress, Request
from midspan.core.errors import MidspanError
from midspan.core.service import Service
from midspan.serve.access import KEY_VARIABLE, is_loopback
from midspan.serve.app import Routes
from midspan.serve.gateway import Gateway
from midspan.serve.limits import MAX_MESSAGE_BYTES

ServiceFactory = Callable[[Progress], Service]

TELL_FAILURE_S = 0.25
"""Waiting clients are told of a failure within this time, before their connections close."""
SHUTDOWN_GRACE_S = 2
KEEP_ALIVE_S = 75


@dataclass(frozen=True)
class Options:
    model: str
    key: str = ""
    http_defaults: Request = field(default_factory=lambda: Request(""))
    timeout_s: float = 60
    tls: ssl.SSLContext | None = None
    idle_exit_s: float = math.inf
    """Stop once no client has been connected for this long."""


def listen(host: str, port: int, has_key: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # For `localhost`, IPv4 is preferred, since some plugins try nothing else.
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not has_key and not is_loopback(str(address[0])):
            raise MidspanError(
                f"other machines could reach {host}, so set {KEY_VARIABLE} to a long random key"
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise MidspanError(f"cannot listen on {host}, port {port}: {reason}") from None
    # Connections inherit this option. Without it, a reply's body can wait 40 ms for its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def tls_context(certificate: Path, private_key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Without a password, OpenSSL would ask the terminal for one.
        context.load_cert_chain(certificate, private_key, password=lambda: "")
    except OSError:
        raise MidspanError(
            f"TLS needs a PEM certificate in {certificate}, and its own unencrypted key "
            f"in {private_key or 'the same file or in --tls-key'}"
        ) from None
    return context


class Server(uvicorn.Server):
    def __init__(self, factory: ServiceFactory, options: Options) -> None:
        self.gateway = Gateway(options.model, options.timeout_s)
        self._factory, self._idle_exit_s = factory, options.idle_exit_s
        # A server with a key may be behind a proxy or a tunnel, whose account says nothing.
        self._app = Routes(self.gateway, options.key, options.http_defaults, not options.key).app
        tls = options.tls
        config = uvicorn.Config(
            self._app,
            loop="asyncio",
            http="h11",
            ws="websockets-sansio",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=SHUTDOWN_GRACE_S,
            ssl_context_factory=(lambda *_: tls) if tls else None,
        )
        super().__init__(config)

    def serve_on(self, listener: socket.socket) -> str:
        """Serves until a signal, idleness or a failure stops it. Returns the failure, if any."""
        with suppress(KeyboardInterrupt):
            self.run([listener])
        return self.gateway.status.message if self.gateway.status.state == "failed" else ""

    async def main_loop(self) -> None:
        loop = asyncio.get_running_loop()
        # A daemon, so that Ctrl-C need not wait for a download.
        threading.Thread(target=self._load, args=[loop], name="load", daemon=True).start()
        self._used_at_s = time.monotonic()
        try:
            await super().main_loop()
            if self.gateway.status.state == "failed":
                await asyncio.sleep(TELL_FAILURE_S)
        finally:
            self.gateway.close()

    async def on_tick(self, counter: int) -> bool:
        self.gateway.check_not_stuck()
        if self._app.in_flight.total():
            self._used_at_s = time.monotonic()
        is_idle = time.monotonic() - self._used_at_s > self._idle_exit_s
        self.should_exit |= is_idle or self.gateway.status.state == "failed"
        return await super().on_tick(counter)

    def _load(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            service = self._factory(self.gateway.report)
        except MidspanError as error:
            self.gateway.fail(str(error))
        except Exception as error:
            self.gateway.fail(f"The model could not be loaded: {type(error).__name__}: {error}")
        else:
            if not self.should_exit:
                loop.call_soon_threadsafe(self.gateway.open, service)
