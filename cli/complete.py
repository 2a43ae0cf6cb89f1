"""`midspan complete`: fill the gap at one cursor."""

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

import click

from midspan.cli.completers import load_with_progress
from midspan.cli.flags import (
    automatic_option,
    eagerness_option,
    engine_options,
    settings_from_flags,
)
from midspan.core.completion import CURSOR, DEFAULT_MAX_LINES, Request, Trigger
from midspan.core.editor_config import configured_indent
from midspan.core.edits.words import lines_of
from midspan.core.errors import MidspanError
from midspan.core.languages import canonical_language, language_of
from midspan.core.privacy import Privacy
from midspan.core.project.at_once import index_now, with_hints
from midspan.core.project.indexer import Limits
from midspan.core.projects import find_root, path_in_project
from midspan.core.source_text import MAX_SOURCE_BYTES, decode_source, read_source

NEAREST = Limits(files=300, total_bytes=2**20, listed_files=50_000)
"""The index is built while the user waits."""
BESIDE = NEAREST._replace(listed_files=500)
"""For a file in no project, its own folder is indexed, within these limits."""


@click.command("complete")
@click.argument("file", metavar="FILE|-")
@click.option("--line", type=int, help="The cursor's line, from 1.")
@click.option("--column", type=int, help="Its column in characters, from 1.  [default: line's end]")
@click.option("--language", metavar="ID", help="Such as python.  [default: by the file's name]")
@automatic_option
@eagerness_option
@click.option(
    "--max-lines",
    type=click.IntRange(1, 256),
    metavar="N",
    help=f"The most lines in the answer.  [default: {DEFAULT_MAX_LINES}]",
)
@click.option("--project/--no-project", default=None, help="Use the file's project.  [default: on]")
@click.option("--json", "as_json", is_flag=True, help="Also print confidence, cost and more.")
@engine_options
def command(
    file: str,
    line: int | None,
    column: int | None,
    language: str | None,
    automatic: bool,
    as_json: bool,
    **flags: object,
) -> None:
    """Print the text to insert at the cursor.

    The cursor is at --line and --column, or else where the input says <|cursor|>.
    With - for FILE, it reads standard input.
    """
    path = Path(os.path.abspath(file))  # noqa: PTH100 (it drops `..` and keeps links)
    root = find_root(path)
    language = canonical_language(language) if language else language_of(path)
    if file == "-":
        text = decode_source(sys.stdin.buffer.read(MAX_SOURCE_BYTES + 1))
    elif reason := Privacy(filter(None, [root])).why_private(Path(file).absolute(), language):
        raise MidspanError(reason)
    else:
        text = read_source(Path(file))
    if line is None and column is not None:
        raise click.UsageError("--column needs --line")
    prefix, suffix = split_at_marker(text) if line is None else split_at(text, line, column)

    settings = settings_from_flags(flags, None if file == "-" else root)
    # A flag outranks a language's table too.
    given = {key: value for key, value in flags.items() if value is not None}
    tuned = settings.for_language(language).model_copy(update=given)
    request = Request(
        prefix,
        suffix,
        language,
        Trigger.AUTOMATIC if automatic else Trigger.INVOKED,
        eagerness=tuned.eagerness,
        max_lines=tuned.max_lines,
        path="" if file == "-" else path_in_project(path, root),
        indent="" if file == "-" else configured_indent(path),
    )
    if settings.project and file != "-":
        search = index_now(root or path.parent, settings, NEAREST if root else BESIDE, str(path))
        request = with_hints(search, path, request, has_context=root is not None)
    completion = load_with_progress(settings, request.trigger).complete(request)
    if as_json:
        click.echo(json.dumps(asdict(completion)))
        return
    click.echo(completion.text.encode())
    if completion.reason:
        click.echo(f"No suggestion: {completion.reason}.", err=True)


def split_at_marker(text: str) -> tuple[str, str]:
    if not text:
        return "", ""
    if (count := text.count(CURSOR)) != 1:
        found = f"{count} {CURSOR} markers" if count else "no cursor"
        raise MidspanError(
            f"the input has {found}: write {CURSOR} once, or give --line and --column"
        )
    prefix, suffix = text.split(CURSOR)
    return prefix, suffix


def split_at(text: str, line: int, column: int | None) -> tuple[str, str]:
    lines = lines_of(text)
    if not 1 <= line <= len(lines):
        raise MidspanError(f"line {line} is out of range: lines go from 1 to {len(lines)}")
    current = lines[line - 1]
    if column is None:
        column = len(current) + 1
    if not 1 <= column <= len(current) + 1:
        raise MidspanError(
            f"column {column} is out of range: line {line} goes from 1 to {len(current) + 1}"
        )
    head, tail = current[: column - 1], current[column - 1 :]
    return "\n".join([*lines[: line - 1], head]), "\n".join([tail, *lines[line:]])
