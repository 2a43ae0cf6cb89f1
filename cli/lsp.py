"""`midspan lsp`: the language server."""

import contextlib
import ctypes
import gc
import json
import sys

import click

from midspan.core.completion import Completer, Progress
from midspan.core.settings import Settings
from midspan.lsp.stdio import claim_standard_streams


@click.command()
@click.option("--model", help="A preset, hub id, folder or preset file. Overrides all settings.")
@click.option("--print-schema", is_flag=True, help="Print the settings' JSON schema and exit.")
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # Many editors pass it.
def command(model: str | None, print_schema: bool) -> None:
    """Run the language server on standard input and output."""
    if print_schema:
        click.echo(json.dumps(Settings.model_json_schema(), indent=2))
        return
    if sys.stdin.isatty():
        click.echo("Waiting for an editor to speak LSP. To try midspan: midspan demo", err=True)
    streams = claim_standard_streams()

    from midspan.lsp.server import serve

    serve(streams, build_completer, {"model": model}, release_memory)


def build_completer(settings: Settings, progress: Progress) -> Completer:
    # This imports torch, which takes seconds: only now, and on the engine's thread.
    from midspan.cli import completers

    return completers.build_completer(settings, progress)


def release_memory() -> None:
    """Hand an unloaded model's memory back to the system. Allocators would keep it."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
        if torch.backends.mps.is_available():
            torch.mps.empty_cache()
    if sys.platform == "linux":
        with contextlib.suppress(AttributeError):  # Only glibc has it.
            ctypes.CDLL(None).malloc_trim(0)
