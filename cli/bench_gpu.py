"""`midspan bench gpu`. The benchmark parses its own flags, so that it runs on a bare host too."""

import click


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(arguments: tuple[str, ...]) -> None:
    """Check and time the kernels, graphs and whole completions on a CUDA card."""
    from midspan.bench.gpu import main

    raise click.exceptions.Exit(main(arguments))
