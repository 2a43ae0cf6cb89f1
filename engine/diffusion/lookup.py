"""What followed the text before the cursor, where that text occurs elsewhere nearby."""

import re
from itertools import takewhile
from operator import eq

from midspan.engine.text.surroundings import Surroundings

MAX_MATCH_CHARS, MAX_OCCURRENCES, MAX_LINE_CHARS = 48, 64, 160
LAST_THREE_CHARS = re.compile(r"(\s*\S){3}")
"""It is matched against reversed text, and does not count spaces."""


def look_up(around: Surroundings, written: str) -> dict[str, int]:
    """Maps each rest of a line, nearest first, to the length of the match that it follows."""
    before = around.above + around.head + written
    source = f"{around.elsewhere}{before}\0{around.below}\n"
    cursor = len(around.elsewhere) + len(before)
    if not (anchor := LAST_THREE_CHARS.match(before[-MAX_LINE_CHARS:][::-1])):
        return {}

    def backwards_from(end: int) -> str:
        text = source[max(0, end - 4 * MAX_MATCH_CHARS) : end]
        return "".join(text.split())[::-1][:MAX_MATCH_CHARS]

    own = range(cursor - len(around.head + written) + 1, cursor + 1)  # Copying this would loop.
    ends = [m.end() for m in re.finditer(re.escape(anchor[0][::-1]), source) if m.end() not in own]
    lengths: dict[str, int] = {}
    for end in sorted(ends, key=lambda end: abs(end - cursor))[:MAX_OCCURRENCES]:
        line = source[end : source.find("\n", end) + 1]
        if "\0" not in line and 0 < len(line) <= MAX_LINE_CHARS:
            length = sum(takewhile(bool, map(eq, backwards_from(cursor), backwards_from(end))))
            lengths[line] = max(length, lengths.get(line, 0))
    return lengths
