"""`midspan bench edits`: how soon is a next edit offered, and does it slow completions?"""

from statistics import median

import click
from rich.console import Console

from midspan.bench.edit_latency import FILE_LINES, library_lines, measure
from midspan.bench.editor import start_editor
from midspan.cli.completers import engine_for_typing, engine_options, settings_from_flags
from midspan.cli.engines import MIDSPAN
from midspan.cli.printing import table
from midspan.core.completion import Request


@click.command("edits")
@click.option("--trials", type=click.IntRange(1, 20), default=20, show_default=True, metavar="N")
@engine_options
def command(trials: int, **flags: object) -> None:
    """Time next edits beside completions, in Python's own library."""
    server, settings = (*MIDSPAN, "lsp"), engine_for_typing(settings_from_flags(flags))
    settings |= {"prefetch": False, "eagerness": Request.eagerness}
    with (
        start_editor(server, settings | {"next_edits": True}) as on,
        start_editor(server, settings | {"next_edits": False}) as off,
    ):
        for size in FILE_LINES:
            times_ms, offers = measure(on, off, library_lines(size), trials)
            rows = [
                (name, f"{median(some):.0f}", f"{max(some):.0f}", str(len(some)))
                for name, some in times_ms.items()
            ]
            Console().print(table((f"{size:,} lines", "Median ms", "Most ms", "Samples"), rows))
            for kind, count in offers.items():
                click.echo(f"{kind}: an offer in {count} of {trials} trials")
        click.echo(f"loaded: {on.explain()['model']}; eagerness: {settings['eagerness']}")
