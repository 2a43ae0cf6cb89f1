"""Free drafts: what followed the text before the cursor, where it occurs elsewhere nearby."""

import re
from collections.abc import Iterator
from itertools import takewhile
from operator import eq
from typing import NamedTuple

from midspan.engine.text.surroundings import Surroundings

MIN_MATCH_CHARS = 3
MAX_MATCH_CHARS = 48
MAX_OCCURRENCES = 64
MAX_DRAFT_CHARS = 160
BACKWARD_ANCHOR = re.compile(rf"(\s*\S){{{MIN_MATCH_CHARS}}}")


class Found(NamedTuple):
    matched_chars: int
    """How much of the text before the cursor, spaces aside, also stands before `text`."""
    text: str
    """To the end of its line, with the line break."""


def look_up(around: Surroundings, written: str = "") -> list[Found]:
    """Ways to go on after `written`: the longest match first, and then the nearest."""
    before = around.above + around.head + written
    source = f"{around.elsewhere}{before}\0{around.below}\n"
    cursor = len(around.elsewhere) + len(before)
    anchor = BACKWARD_ANCHOR.match(before[-MAX_DRAFT_CHARS:][::-1])
    if anchor is None:
        return []
    ends = ends_of(anchor[0][::-1], source)
    own = range(cursor - len(around.head + written) + 1, cursor + 1)  # To copy it is to loop.
    ends = (end for end in ends if end not in own)
    nearest = sorted(ends, key=lambda end: abs(end - cursor))[:MAX_OCCURRENCES]

    best: dict[str, int] = {}
    wanted = squeezed_end(source, cursor)
    for end in nearest:
        line = source[end : source.find("\n", end) + 1]  # Empty where the match ends the file.
        if "\0" not in line and 0 < len(line) <= MAX_DRAFT_CHARS:
            matched = sum(takewhile(bool, map(eq, wanted, squeezed_end(source, end))))
            best[line] = max(matched, best.get(line, 0))
    found = (Found(matched, line) for line, matched in best.items())
    return sorted(found, key=lambda one: -one.matched_chars)


def ends_of(part: str, text: str) -> Iterator[int]:
    """As `re.finditer` would give them, which takes longer to compile `part` than to search."""
    end = 0
    while (start := text.find(part, end)) >= 0:
        yield (end := start + len(part))


def squeezed_end(text: str, end: int) -> str:
    """The characters before `end` that are not spaces, last first."""
    return "".join(text[max(0, end - 4 * MAX_MATCH_CHARS) : end].split())[::-1][:MAX_MATCH_CHARS]
