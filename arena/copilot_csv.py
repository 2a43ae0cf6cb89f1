"""Copilot Arena's released CSV of votes: read however it was saved, and written as released."""

import csv
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from midspan.arena.events import MAX_NAME_CHARS, Unreadable, Vote
from midspan.core.errors import MidspanError

REQUIRED_COLUMNS = ("model_a", "model_b", "acceptedIndex")
COLUMNS = ("prefix", "suffix", *REQUIRED_COLUMNS, "completion_a", "completion_b")
DELIMITERS = ",;\t|"
MAX_CELL_CHARS = 16 << 20
MAX_REREADS = 100

# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first. Apostrophes
# already there get one more, so that reading can take exactly one away.
FORMULA = re.compile(r"'*(?:[\t\r]|\s*[=+\-@＝＋－＠])")
LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
STRAY_BYTES = re.compile("[\udc80-\udcff]+")
HIDDEN_CR = "\ud800"
"""Stands in for a carriage return that ends no row. Decoding never yields this character."""


@dataclass(frozen=True)
class Header:
    line_count: int
    """Lines up to and including the header."""
    delimiter: str
    padded: bool
    rows_end_in_cr: bool
    keys: tuple[str, ...]


def find_header(lines: Sequence[str]) -> Header | None:
    """The first line that names the required columns, below any titles."""
    required = set(map(_key, REQUIRED_COLUMNS))
    for number, line in enumerate(lines, start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            keys = tuple(map(_key, cells))
            if required <= set(keys):
                ends_in_cr = line.endswith("\r")
                return Header(number, delimiter, f"{delimiter} " in line, ends_in_cr, keys)
    return None


def read_votes(lines: Iterable[str], header: Header, file: str) -> Iterator[Vote | Unreadable]:
    """One vote or one complaint for each row. `lines` are the whole file's, with their ends."""
    csv.field_size_limit(MAX_CELL_CHARS)
    text = "".join(islice(lines, header.line_count, None)).rstrip("\x1a")
    if not header.rows_end_in_cr:
        # Writers that end rows with LF often leave a cell's carriage return unquoted.
        text = re.sub("\r(?!\n)", HIDDEN_CR, text)
    for first, last, cells in _split_rows(LINE.findall(text), header):
        try:
            if cells is None:
                raise MidspanError("its quotes do not match")
            # Files that were joined with `cat` have their headers in the middle.
            is_header = tuple(_key(cell[:100]) for cell in cells) == header.keys
            if any(map(str.strip, cells)) and not is_header:
                yield _parse_vote(cells, header)
        except MidspanError as error:
            extent = f" (the row ends on line {last})" if last > first else ""
            yield Unreadable(file, first, f"{error}{extent}")


def write_votes(votes: Iterable[Vote], output: TextIO) -> int:
    """Write a header and `votes`, and count them. `output` must not translate line ends."""
    output.write(",".join(COLUMNS) + "\r\n")
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC)
    count = 0
    for vote in votes:
        before = map(_defuse, (vote.prefix, vote.suffix, vote.top, vote.bottom))
        writer.writerow([*before, vote.slot, _defuse(vote.top_text), _defuse(vote.bottom_text)])
        count += 1
    return count


def _split_rows(lines: list[str], header: Header) -> Iterator[tuple[int, int, list[str] | None]]:
    """Each row's first line, last line and cells; None for the cells of a broken row."""
    start = rereads = 0
    while start < len(lines):
        rest = (lines[index] for index in range(start, len(lines)))
        rows = csv.reader(
            rest, delimiter=header.delimiter, skipinitialspace=header.padded, strict=True
        )
        try:
            cells, count = next(rows), rows.line_num
        except csv.Error:
            # A quote left open has swallowed the rows below it, so those are read again.
            rereads += 1
            cells, count = None, 1 if rereads <= MAX_REREADS else rows.line_num
        yield header.line_count + start + 1, header.line_count + start + count, cells
        start += count


def _parse_vote(cells: list[str], header: Header) -> Vote:
    row = dict(zip(header.keys, cells, strict=False))
    has_spare_cells = any(_restore(cell).strip() for cell in cells[len(header.keys) :])
    if has_spare_cells or any(_key(column) not in row for column in REQUIRED_COLUMNS):
        raise MidspanError(f"it has {len(cells)} cells where the header has {len(header.keys)}")
    text = {column: _restore(row.get(_key(column), "")) for column in COLUMNS}
    return Vote(
        top=_parse_name(text["model_a"], "model_a"),
        bottom=_parse_name(text["model_b"], "model_b"),
        slot=_parse_slot(text["acceptedIndex"]),
        prefix=text["prefix"],
        suffix=text["suffix"],
        top_text=text["completion_a"],
        bottom_text=text["completion_b"],
    )


def _parse_name(cell: str, column: str) -> str:
    name = unicodedata.normalize("NFC", " ".join(cell.split()))
    if not name:
        raise MidspanError(f"{column} is empty")
    if len(name) > MAX_NAME_CHARS:
        raise MidspanError(f"{column} is longer than {MAX_NAME_CHARS} characters")
    return name


def _parse_slot(cell: str) -> int:
    try:
        number = float(cell.strip().lstrip("'").replace(",", "."))
    except ValueError:
        number = -1
    if number not in (0, 1):
        raise MidspanError("acceptedIndex is " + ("not 0 or 1" if cell.strip() else "empty"))
    return int(number)


def _key(column: str) -> str:
    return re.sub("[^a-z0-9]", "", column.lower())


def _defuse(cell: str | None) -> str:
    return "'" + cell if cell and FORMULA.match(cell) else cell or ""


def _restore(cell: str) -> str:
    """The cell as its author meant it. Bytes that are not UTF-8 are read as Windows-1252."""
    cell = STRAY_BYTES.sub(
        lambda run: run[0].encode(errors="surrogateescape").decode("cp1252", "replace"),
        cell.replace(HIDDEN_CR, "\r"),
    )
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
