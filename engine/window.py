"""The part of a file that the model sees, as token ids."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from midspan.engine.checkpoint import Markers
from midspan.engine.vocabulary import Vocabulary

MAX_SIDE_CHARS = 16_000
MAX_CHARS_PER_TOKEN = 10
MAX_HEAD_TOKENS = 96
MAX_TAIL_TOKENS = 24
BLANK_MASKS = 8
TAB_WIDTH = 4


@dataclass(frozen=True)
class Surroundings:
    """The text `above + head + CURSOR + tail + below`, where head and tail share the cursor's line."""

    above: str
    head: str
    tail: str
    below: str

    @classmethod
    def of(cls, prefix: str, suffix: str) -> Self:
        prefix = normalise(prefix[-MAX_SIDE_CHARS:].removeprefix("\ufeff"))
        above, newline_above, head = prefix.rpartition("\n")
        tail, newline_below, below = normalise(suffix[:MAX_SIDE_CHARS]).partition("\n")
        return cls(above + newline_above, head, tail, newline_below + below)


@dataclass(frozen=True)
class Window:
    """The input of the context pass, with a fixed blank in place of the cursor's line."""

    ids: tuple[int, ...]
    blank: range
    """The masks, and the line break on each side of them."""


@dataclass(frozen=True)
class Layout:
    """How text becomes the model's input, in training and inference alike."""

    vocabulary: Vocabulary
    markers: Markers
    prefix_tokens: int
    suffix_tokens: int

    def window(self, text: Surroundings) -> Window:
        above = self.encode(text.above[-self.prefix_tokens * MAX_CHARS_PER_TOKEN : -1])
        below = self.encode(text.below[1 : self.suffix_tokens * MAX_CHARS_PER_TOKEN])
        above = self._whole_lines(above[::-1], self.prefix_tokens)[::-1]
        ids, [blank] = self.join([above, self._whole_lines(below, self.suffix_tokens)])
        return Window(ids, blank)

    def join(self, parts: Sequence[Sequence[int]]) -> tuple[tuple[int, ...], list[range]]:
        """`parts` with a blank between each two, and where those blanks are."""
        newline = self.vocabulary.newline_id
        ids, blanks = [*self.markers.start, *parts[0]], []
        for part in parts[1:]:
            blanks.append(range(len(ids), len(ids) + BLANK_MASKS + 2))
            ids += [newline, *[self.markers.mask] * BLANK_MASKS, newline, *part]
        return (*ids, *self.markers.end), blanks

    def head_ids(self, head: str) -> list[int]:
        """The line up to the cursor, after the line break that begins it."""
        ids = self.encode(head[-MAX_HEAD_TOKENS * MAX_CHARS_PER_TOKEN :])
        return [self.vocabulary.newline_id, *ids[-MAX_HEAD_TOKENS:]]

    def tail_ids(self, tail: str) -> list[int]:
        """The line from the cursor on, and the line break that ends it."""
        ids = self.vocabulary.encode(tail[: MAX_TAIL_TOKENS * MAX_CHARS_PER_TOKEN].rstrip())
        return [*ids[:MAX_TAIL_TOKENS], self.vocabulary.newline_id]

    def encode(self, lines: str) -> list[int]:
        """Tabs that indent are shown as spaces, which never share a token with the line break."""
        spaced = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(TAB_WIDTH), lines)
        return self.vocabulary.encode(spaced)

    def _whole_lines(self, ids: list[int], limit: int) -> list[int]:
        """At most `limit` leading ids. Ending at a line break keeps the edge reusable."""
        if len(ids) <= limit:
            return ids
        breaks = (
            i for i in range(limit, limit // 2, -1) if ids[i] in self.vocabulary.line_break_ids
        )
        return ids[: next(breaks, limit)]


def normalise(text: str) -> str:
    """LF line ends, and no lone surrogate, which editors can send but tokenizers refuse."""
    return re.sub(r"\r\n?", "\n", text).encode(errors="replace").decode()
