"""`midspan arena`: what the arena's log says."""

import contextlib
import io
import json
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

import click

from midspan.arena.copilot_csv import write_votes
from midspan.arena.events import Unreadable, Vote
from midspan.arena.log import log_folder
from midspan.arena.reading import list_files, read_events
from midspan.core.errors import MidspanError

FILES = click.argument("files", nargs=-1, metavar="[FILE]...", type=click.Path(path_type=Path))
STDOUT = Path("-")


@click.group()
def command() -> None:
    """Compare models and settings on your own code."""


@command.command()
@FILES
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
@click.option(
    "--html",
    "page_path",
    is_flag=False,
    flag_value="-",
    metavar="[PAGE.html]",
    type=click.Path(path_type=Path),
    help="Write one self-contained page with plots. Without a name it is printed.",
)
def report(files: Sequence[Path], as_json: bool, page_path: Path | None) -> None:
    """Rank the arms, and show how each served.

    FILE is a log, a folder of logs, or Copilot Arena's CSV. The default is your own log.
    """
    if page_path == STDOUT and as_json:
        raise click.UsageError("only one of --json and --html can be printed; name the page")
    # `--html votes.csv` reads like an input, and must not overwrite one.
    if page_path and page_path != STDOUT and page_path.suffix.lower() not in (".html", ".htm"):
        raise click.UsageError(
            f"the page {page_path} should end in .html; put inputs before --html"
        )

    # SciPy is slow to import, and `midspan --help` imports this module.
    from midspan.arena.page import render_page
    from midspan.arena.report import build_report
    from midspan.arena.wording import paragraphs

    inputs = _inputs(files)
    result = build_report(read_events(inputs))
    if result.unreadable and not result.events:
        first = result.unreadable_rows[0]
        raise MidspanError(
            f"no row is readable ({result.unreadable:,} tried); "
            f"{first.file}, line {first.line}: {first.reason}"
        )
    if page_path:
        with _output(page_path, inputs) as page:
            page.write(render_page(result))
    if as_json:
        click.echo(json.dumps(result.as_json(), indent=2))
    elif page_path != STDOUT:
        click.echo("\n\n".join(paragraphs(result)))


@command.command()
@FILES
@click.option(
    "-o",
    "--output",
    default="-",
    type=click.Path(path_type=Path),
    help="The CSV file to write. By default it is printed.",
)
def export(files: Sequence[Path], output: Path) -> None:
    """Write the votes as Copilot Arena's CSV.

    FILE is read as `report` reads it. Columns of code stay empty unless code was logged.
    """
    from midspan.arena.wording import counted, unreadable_row

    def votes() -> Iterator[Vote]:
        for item in read_events(inputs):
            if isinstance(item, Vote):
                yield item
            elif isinstance(item, Unreadable):
                click.echo(f"Left out {unreadable_row(item)}", err=True)

    inputs = _inputs(files)
    with _output(output, inputs) as file:
        count = write_votes(votes(), file)
    click.echo(f"Exported {counted(count, 'vote')}", err=True)


def _inputs(files: Sequence[Path]) -> list[Path]:
    for path in files:
        if not path.exists():
            raise MidspanError(f"cannot read {path}: there is no such file")
    return list_files(files or filter(Path.exists, [log_folder()]))


@contextlib.contextmanager
def _output(path: Path, inputs: Sequence[Path]) -> Iterator[TextIO]:
    """UTF-8 with line ends untouched. A file appears whole or not at all, for the user alone."""
    if path == STDOUT:
        stream = io.TextIOWrapper(sys.stdout.buffer, "utf-8", newline="")
        try:
            yield stream
        finally:
            stream.detach()
        return
    if path.exists() and any(map(path.samefile, inputs)):
        raise MidspanError(f"{path} is one of the inputs; choose another name")
    if path.exists() and not path.is_file():
        raise MidspanError(f"cannot write {path}: it is not a regular file")
    try:
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            with draft.open("w", encoding="utf-8", newline="") as file:
                yield file
            draft.replace(path.resolve())
    except OSError as error:
        raise MidspanError(f"cannot write {path}: {error.strerror}") from None
