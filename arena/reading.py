"""Events from whatever the user names: logs, folders of logs, and Copilot Arena's CSV."""

import contextlib
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, TextIO

from pydantic import Field, TypeAdapter, ValidationError

from midspan.arena import copilot_csv
from midspan.arena.events import FORMAT_VERSION, Event, Unreadable, Vote
from midspan.core.errors import MidspanError

MAX_LINE_CHARS = 16 << 20
HEAD_LINES = 50
"""A file's kind, and a CSV's header, must show within this many lines."""

JSON: TypeAdapter[object] = TypeAdapter(object)
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
ZEROS = re.compile("(\0+)")
LOG_LINE_START = re.compile(r'[\s\ufeff\0]*\{\s*("|$)')


def read_events(paths: Iterable[Path]) -> Iterator[Event | Unreadable]:
    """Everything in `paths`. An event met again, as in a log and its copy, is given once."""
    seen: set[int] = set()
    for path in list_files(paths):
        try:
            for item in _read_file(path):
                # A CSV file's votes have no id. Hashes take less memory than a million ids.
                name = item.pair if isinstance(item, Vote) else getattr(item, "id", None)
                if (identity := hash((getattr(item, "event", ""), name))) not in seen:
                    yield item
                if name:
                    seen.add(identity)
        except OSError as error:
            raise MidspanError(f"cannot read {path}: {error.strerror}") from None


def list_files(paths: Iterable[Path]) -> list[Path]:
    """Each file once, with folders replaced by the logs and CSV files in them."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = [path]
        if path.is_dir():
            found = sorted(p for p in path.iterdir() if p.suffix.lower() in (".jsonl", ".csv"))
        for file in found:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _read_file(path: Path) -> Iterator[Event | Unreadable]:
    with path.open("rb") as file:
        # JSON's way to tell an encoding, by a byte-order mark or by zero bytes, suits CSV too.
        start = file.peek(8)[:8]
        # Four aligned zeros are damage, since no text has them, even in UTF-32.
        is_zeroed = b"\0" * 4 in (start[:4], start[4:8])
        encoding = "utf-8-sig" if is_zeroed else json.detect_encoding(start)
        errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
        lines = _bounded_lines(io.TextIOWrapper(file, encoding, errors, newline=""), path)
        head = list(itertools.islice(lines, HEAD_LINES))
        header = copilot_csv.find_header(head)
        if header:
            yield from copilot_csv.read_votes(itertools.chain(head, lines), header, str(path))
        elif path.suffix == ".jsonl" or any(map(LOG_LINE_START.match, head)):
            yield from _read_log(itertools.chain(head, lines), str(path))
        elif any(map(str.strip, head)):
            raise MidspanError(
                f"{path} is neither an arena log nor a CSV file with the columns "
                + ", ".join(copilot_csv.REQUIRED_COLUMNS)
            )


def _bounded_lines(text: TextIO, path: Path) -> Iterator[str]:
    with text:
        while line := text.readline(MAX_LINE_CHARS):
            if len(line) == MAX_LINE_CHARS and "\0" * 4 not in line:
                raise MidspanError(f"{path} has a line of over {MAX_LINE_CHARS:,} characters")
            yield line


def _read_log(lines: Iterable[str], file: str) -> Iterator[Event | Unreadable]:
    for number, line in enumerate(lines, start=1):
        # A power cut leaves zeros where blocks were never written. What follows them is whole.
        for part in ZEROS.split(line) if "\0" in line else [line]:
            if part.startswith("\0"):
                reason = f"{len(part):,} zero bytes stand in place of lines that were lost"
                yield Unreadable(file, number, reason)
            elif content := part.strip(" \t\r\n\ufeff\x1a"):
                try:
                    yield _parse_event(content)
                except MidspanError as error:
                    yield Unreadable(file, number, str(error))
                    # Joining logs with `cat` glues a first line to the cut last line before it.
                    if (start := content.rfind('{"v":')) > 0:
                        with contextlib.suppress(MidspanError):
                            yield _parse_event(content[start:])


def _parse_event(line: str) -> Event:
    try:
        record = JSON.validate_json(line.encode(errors="replace"))
    except ValueError:
        raise MidspanError("not a whole line of JSON") from None
    if not isinstance(record, dict) or not isinstance(record.get("v"), int | float):
        raise MidspanError("not an event: it has no format version `v`")
    if record["v"] != FORMAT_VERSION:
        raise MidspanError(f"format version {record['v']!s:.20} needs a newer midspan")
    try:
        return EVENT.validate_python(record)
    except ValidationError as error:
        location = error.errors()[0]["loc"]
        field = location[1] if len(location) > 1 else "event"
        raise MidspanError(f"`{field}` is missing or wrong") from None
