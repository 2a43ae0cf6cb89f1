"""Tables as plain text, for every command's report."""

import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from textwrap import wrap

HEADING_CHARS = 8


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A column of names, and columns of figures. Those that do not fit follow in another table."""
    wrapped = [wrap(one, HEADING_CHARS, break_long_words=False) for one in headings[1:]]
    wrapped.insert(0, [headings[0]])
    height = max(map(len, wrapped))
    names, *columns = (
        _aligned([*[""] * (height - len(heading)), *heading], cells, is_left=not number)
        for number, (heading, *cells) in enumerate(zip(wrapped, *rows, strict=True))
    )
    tables = [names]
    for column in columns:
        if tables[-1] != names and len(tables[-1][0] + column[0]) >= shutil.get_terminal_size()[0]:
            tables.append(names)
        tables[-1] = [f"{left}  {right}" for left, right in zip(tables[-1], column, strict=True)]
    return "\n\n".join("\n".join(map(str.rstrip, lines)).lstrip("\n") for lines in tables)


def plain(text: str) -> str:
    """Names come from files. Control characters in them must not steer a terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs") else char
        for char in text
    )


def _aligned(heading: Sequence[str], cells: Sequence[str], is_left: bool) -> list[str]:
    cells = [plain(cell) for cell in cells]
    width = max(map(len, [*heading, *cells]))
    lines = [*heading, "-" * width, *cells]
    return [line.ljust(width) if is_left else line.rjust(width) for line in lines]
