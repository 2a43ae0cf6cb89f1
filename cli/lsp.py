"""`midspan lsp`: the language server."""

import json
import sys

import click

from midspan.cli.completers import build_for_editor
from midspan.cli.flags import engine_options
from midspan.core.schema import Settings
from midspan.lsp.stdio import claim_standard_streams


@click.command()
@engine_options
@click.option("--print-schema", is_flag=True, help="Print the settings' JSON schema and exit.")
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # Many editors pass it.
def command(print_schema: bool, **flags: object) -> None:
    """Run the language server on standard input and output."""
    if print_schema:
        click.echo(json.dumps(Settings.model_json_schema(), indent=2))
        return
    if sys.stdin.isatty():
        click.echo("Waiting for an editor to speak LSP. To try midspan: midspan demo", err=True)
    # Before the heavy imports, in case any of them prints.
    streams = claim_standard_streams()

    from midspan.lsp.server import serve

    upgrade_command = sys.executable, "-P", "-m", "midspan.cli.upgrade"
    serve(streams, build_for_editor, flags, upgrade_command)
