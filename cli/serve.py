"""`midspan serve`: one engine for many editors."""

import logging
import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from midspan.cli.completers import build_service
from midspan.cli.flags import engine_options, settings_from_flags, warn
from midspan.cli.progress import logged_progress, say
from midspan.core.completion import Progress, Request, Trigger
from midspan.core.schema import Settings
from midspan.core.service import Service

if TYPE_CHECKING:
    from midspan.serve.server import Options

DEFAULT_PORT = 8012  # Where llama.vim and llama.vscode look.
SHARED_IDLE_EXIT_S = 60
PEM_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("serve")
@click.option(
    "--host", default="127.0.0.1", help="Any but a loopback address needs a key in MIDSPAN_API_KEY."
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, help="0 takes any free one."
)
@click.option("--tls-cert", type=PEM_FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=PEM_FILE, help="Its private key, if that is in another file.")
@click.option("--batching/--no-batching", default=True, help="Off answers one request at a time.")
@click.option("--shared", metavar="NAME", hidden=True)  # How the language server starts its engine.
@engine_options
def command(
    host: str,
    port: int,
    tls_cert: Path | None,
    tls_key: Path | None,
    batching: bool,
    shared: str | None,
    **flags: object,
) -> None:
    """Serve one model to many editors and plugins."""
    from midspan.serve.access import is_loopback, key_in
    from midspan.serve.server import Server, listen, tls_context
    from midspan.serve.shared import SharedEngine

    def load(report: Progress) -> Service:
        log = logged_progress()

        def progress(message: str, fraction: float | None) -> None:
            report(message, fraction)
            log(message, fraction)

        service = build_service(settings, progress, batching, in_editor=bool(shared))
        say("Ready")
        return service

    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert")
    settings = settings_from_flags(flags)
    logging.basicConfig(format="%(asctime)s midspan %(levelname)s: %(message)s")
    # By default a busy engine thread may keep the GIL from an answer for 5 ms at a time.
    sys.setswitchinterval(0.0005)
    with ExitStack() as stack:
        if shared:
            if not (claimed := stack.enter_context(SharedEngine(shared).claim())):
                return
            listener, key = claimed
            options = replace(server_options(settings, key), idle_exit_s=SHARED_IDLE_EXIT_S)
        else:
            tls = tls_context(tls_cert, tls_key) if tls_cert else None
            options = replace(server_options(settings, key_in()), tls=tls)
            listener = listen(host, port, has_key=bool(options.key))
            address, port = listener.getsockname()[:2]
            shown = f"[{address}]" if ":" in address else address
            say(f"Listening on {'https' if tls else 'http'}://{shown}:{port}")
            if not tls and not is_loopback(address):
                say("Without --tls-cert, code and the key cross the network unencrypted")
        failure = Server(load, options).serve_on(listener)
    if failure:
        warn(" ".join(failure.split()))
    # An orderly exit would wait for the threads that are loading, decoding or stuck.
    os._exit(1 if failure else 0)


def server_options(settings: Settings, key: str) -> "Options":
    from midspan.serve.server import Options

    defaults = Request("", max_lines=settings.max_lines)
    # Plugins never say whether the user asked, so only a user's own setting holds an answer back.
    if "eagerness" in settings.model_fields_set:
        defaults = replace(defaults, trigger=Trigger.AUTOMATIC, eagerness=settings.eagerness)
    return Options(settings.model, key, defaults, settings.timeout_s)
