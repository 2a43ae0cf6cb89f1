"""From the `engine` setting to a completer in another process. Nothing here imports torch."""

import hashlib
import importlib.metadata
import os
import socket
import sys
from collections.abc import Callable

from midspan.core.auditions import read_record
from midspan.core.completion import Completer, Progress
from midspan.core.schema import ENGINE_KEYS, Settings, own_server
from midspan.core.service import Remote

Factory = Callable[[Settings, Progress], Completer]

# -P keeps the working folder off the import path.
MIDSPAN = (sys.executable, "-P", "-c", "from midspan.cli.main import main; main()")


def with_remote_engine(build_local: Factory) -> Factory:
    def build(settings: Settings, progress: Progress) -> Completer:
        if settings.engine == "in-process" or settings.arena != "off":
            return build_local(settings, progress)
        return connect(settings, progress)

    return build


def connect(settings: Settings, progress: Progress) -> Remote:
    """Connects to the server that the `engine` setting names, or else to the shared engine."""
    # These are slow to import, and the language server must answer `initialize` at once.
    from midspan.core.credentials import scanner
    from midspan.serve.access import key_in
    from midspan.serve.client import Address, RemoteEngine
    from midspan.serve.shared import SharedEngine

    if server := own_server(settings.engine):
        from midspan.cli.own_engine import OwnEngine
        from midspan.serve.upstream import Upstream

        engine = OwnEngine(Upstream(server, key_in(), settings.timeout_s, settings.unload_after_s))
        engine.start(settings.model, progress)
        return engine
    if settings.engine_host:
        scanner()  # Its rules are slow to load, and no key should wait for them.
        return RemoteEngine(Address(settings.engine, key_in()), progress)
    flags = engine_flags(settings)
    # The host counts, because several machines may mount one home folder.
    identity = ascii([importlib.metadata.version("midspan"), socket.gethostname(), flags])
    identity += ascii(read_record().serving)  # An engine keeps the model that it started with.
    name = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return SharedEngine(name).connect([*MIDSPAN, "serve", f"--shared={name}", *flags], progress)


def engine_flags(settings: Settings) -> list[str]:
    flags = []
    for key in sorted(ENGINE_KEYS):
        value, flag = getattr(settings, key), key.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags.append(f"--{flag}={_anchored(value) if key in ('model', 'adapter') else value}")
    return flags


def _anchored(name: str) -> str:
    """The engine runs in another folder. A bare word is a preset or a keyword, not a path."""
    is_path = not name.replace("-", "").isalnum() and os.path.exists(name)  # noqa: PTH110
    return os.path.abspath(name) if is_path else name  # noqa: PTH100
