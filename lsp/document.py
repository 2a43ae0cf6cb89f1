"""An open document's text, addressed by LSP positions.

The text is held in chunks, with running totals of their characters, line ends and column units.
An edit rewrites a chunk or two, whether the file has 50,000 lines or one line of 2 MB.
"""

import re
from bisect import bisect_left, bisect_right
from enum import StrEnum
from itertools import accumulate

LINE_END = re.compile(r"\r\n|\r|\n")
SURROGATE = re.compile("[\ud800-\udfff]")


class Encoding(StrEnum):
    """What a position's column counts."""

    UTF8 = "utf-8"
    UTF16 = "utf-16"
    UTF32 = "utf-32"

    def units(self, text: str) -> int:
        if self is Encoding.UTF32 or text.isascii():
            return len(text)
        return len(text.encode()) if self is Encoding.UTF8 else len(text.encode("utf-16-le")) // 2

    def characters(self, text: str, units: int) -> int:
        """How many whole characters of `text` lie within its first `units` units."""
        if self is Encoding.UTF32 or text.isascii():
            return min(units, len(text))
        codec, width = ("utf-8", 1) if self is Encoding.UTF8 else ("utf-16-le", 2)
        return len(text.encode(codec)[: units * width].decode(codec, errors="ignore"))


def without_surrogates(text: str) -> str:
    """Editors can send half of a pair, which no tokenizer takes. U+FFFD is just as wide."""
    return text if text.isascii() else SURROGATE.sub("\ufffd", text)


class Document:
    """Offsets count characters. No chunk ends between the two halves of a CRLF."""

    def __init__(self, text: str, encoding: Encoding, chunk_chars: int = 4096) -> None:
        self._encoding = encoding
        self._chunk_chars = chunk_chars
        self._chunks: list[str] = []
        self._line_ends: list[int] = []
        self._units: list[int] = []
        self._rechunk(0, 0, without_surrogates(text))

    def __len__(self) -> int:
        return self._chars_before[-1]

    @property
    def last_line(self) -> int:
        return self._line_ends_before[-1]

    def slice(self, start: int, end: int) -> str:
        start = max(start, 0)
        first, last = self._chunk_at(start), self._chunk_at(end)
        skipped = self._chars_before[first]
        return "".join(self._chunks[first : last + 1])[start - skipped : end - skipped]

    def offset_at(self, line: int, column: int) -> int:
        """A position past the end of its line, or of the text, means that end."""
        last_line = self.last_line
        if line > last_line:
            return len(self)
        start = self._line_end_span(line)[1] if line else 0
        end = self._line_end_span(line + 1)[0] if line < last_line else len(self)
        return min(self._offset_after(self._units_up_to(start) + column), end)

    def replace(self, start: int, end: int, text: str) -> None:
        # Taking in the character on each side keeps a CRLF that the edit forms in one chunk.
        first, last = self._chunk_at(max(start - 1, 0)), self._chunk_at(end)
        head = self.slice(self._chars_before[first], start)
        tail = self._chunks[last][end - self._chars_before[last] :]
        self._rechunk(first, last + 1, head + without_surrogates(text) + tail)

    def _rechunk(self, first: int, stop: int, text: str) -> None:
        chunks = _split(text, self._chunk_chars)
        self._chunks[first:stop] = chunks
        self._line_ends[first:stop] = map(_count_line_ends, chunks)
        self._units[first:stop] = map(self._encoding.units, chunks)
        self._chars_before = list(accumulate(map(len, self._chunks), initial=0))
        self._line_ends_before = list(accumulate(self._line_ends, initial=0))
        self._units_before = list(accumulate(self._units, initial=0))

    def _chunk_at(self, offset: int) -> int:
        return min(bisect_right(self._chars_before, offset), len(self._chunks)) - 1

    def _line_end_span(self, ordinal: int) -> tuple[int, int]:
        """Where the text's `ordinal`th line end starts and stops, counting from 1."""
        index = bisect_left(self._line_ends_before, ordinal) - 1
        chunk, count = self._chunks[index], ordinal - self._line_ends_before[index]
        # The replacements keep the length. This is many times faster than a regular expression.
        rest = chunk.replace("\r\n", " \n").replace("\r", "\n").split("\n", count)[-1]
        stop = self._chars_before[index + 1] - len(rest)
        return stop - (2 if chunk.endswith("\r\n", 0, len(chunk) - len(rest)) else 1), stop

    def _units_up_to(self, offset: int) -> int:
        index = self._chunk_at(offset)
        head = self._chunks[index][: offset - self._chars_before[index]]
        return self._units_before[index] + self._encoding.units(head)

    def _offset_after(self, units: int) -> int:
        index = min(bisect_right(self._units_before, units), len(self._chunks)) - 1
        within = self._encoding.characters(self._chunks[index], units - self._units_before[index])
        return self._chars_before[index] + within


def _split(text: str, chunk_chars: int) -> list[str]:
    """At least one chunk. The last takes the remainder, so that typing makes no tiny ones."""
    chunks, start = [], 0
    while len(text) - start > 2 * chunk_chars:
        end = start + chunk_chars
        end += text[end - 1 : end + 1] == "\r\n"
        chunks.append(text[start:end])
        start = end
    return [*chunks, text[start:]]


def _count_line_ends(text: str) -> int:
    lone_returns = text.count("\r") - text.count("\r\n") if "\r" in text else 0
    return text.count("\n") + lone_returns
