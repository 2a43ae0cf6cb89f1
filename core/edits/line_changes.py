"""An editor's changes as whole lines, and which of them a person made by hand."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from midspan.core.edits.question import Lines
from midspan.core.edits.words import shared_length

MAX_LINES_BY_HAND = 12
MAX_COMPARED_LINES = 400
LINES_ABOVE = 3
LAYOUT = re.compile(r"[\s;]+|,(?=\s*([)\]}]|$))")


class LineChange(NamedTuple):
    start: int
    old: Lines
    new: Lines
    above: Lines = ()

    @property
    def stop(self) -> int:
        """The line after the new ones."""
        return self.start + len(self.new)

    @property
    def is_cosmetic(self) -> bool:
        old, new = (LAYOUT.sub("", "\n".join(side)).replace("'", '"') for side in self[1:3])
        return old == new

    def trimmed(self) -> "LineChange":
        start, old, new, above = self
        head = shared_length(old, new)
        tail = shared_length(old[head:][::-1], new[head:][::-1])
        above = (*above, *old[max(0, head - LINES_ABOVE) : head])[-LINES_ABOVE:]
        return LineChange(
            start + head, old[head : len(old) - tail], new[head : len(new) - tail], above
        )

    def parts(self) -> Iterator["LineChange"]:
        """Smaller changes that leave out the lines that stayed, to be made in order."""
        start, old, new, above = whole = self.trimmed()
        if not 1 < min(len(old), len(new)) <= max(len(old), len(new)) <= MAX_COMPARED_LINES:
            yield from [whole] if old or new else []
            return
        for tag, i, j, k, m in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
            if tag != "equal":
                yield LineChange(start + k, old[i:j], new[k:m], (*above, *new[:k])[-LINES_ABOVE:])

    def moved(self, line: int) -> int:
        """Where a line is afterwards. One that was replaced stays where it was."""
        is_below = line >= self.start + len(self.old)
        return line + len(self.new) - len(self.old) if is_below else line


def is_by_hand(changes: Sequence[LineChange]) -> bool:
    """Whether one message is neither a flood, nor a formatter's touches in several places."""
    lines = sorted({c.start + n for c in changes for n in range(max(len(c.old), len(c.new)))})
    is_scattered = any(b - a > 1 for a, b in pairwise(lines))
    is_formatting = is_scattered and 2 * sum(c.is_cosmetic for c in changes) >= len(changes)
    return len(lines) <= MAX_LINES_BY_HAND and not is_formatting
