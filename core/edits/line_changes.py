"""Changes to whole lines: those that the user makes, and those that are offered."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

from midspan.core.edits.question import Lines
from midspan.core.edits.words import Splice, shared_length, word_diff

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
    def old_rows(self) -> range:
        return range(self.start, self.start + len(self.old))

    @property
    def stop(self) -> int:
        """The line after the new ones."""
        return self.start + len(self.new)

    @property
    def is_cosmetic(self) -> bool:
        sides = self.old, self.new
        old, new = (LAYOUT.sub("", "\n".join(side)).replace("'", '"') for side in sides)
        return old == new

    def trimmed(self) -> "LineChange":
        start, old, new, above = self
        head = shared_length(old, new)
        tail = shared_length(old[head:][::-1], new[head:][::-1])
        above = (*above, *old[max(0, head - LINES_ABOVE) : head])[-LINES_ABOVE:]
        return LineChange(
            start + head, old[head : len(old) - tail], new[head : len(new) - tail], above
        )

    def narrowed(self) -> "LineChange":
        """Like `trimmed`, but one old line is left, on which an editor can draw the change."""
        start, old, new, _ = self
        tail = shared_length(old[:0:-1], new[::-1])
        old, new = old[: len(old) - tail], new[: len(new) - tail]
        head = shared_length(old[:-1], new)
        return LineChange(start + head, old[head:], new[head:])

    def made_in(self, lines: Sequence[str]) -> list[str]:
        return [*lines[: self.start], *self.new, *lines[self.old_rows.stop :]]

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
        return line + len(self.new) - len(self.old) if line >= self.old_rows.stop else line


def is_by_hand(changes: Sequence[LineChange]) -> bool:
    """Whether one message is neither a flood, nor a formatter's touches in several places."""
    lines = sorted({c.start + n for c in changes for n in range(max(len(c.old), len(c.new)))})
    is_scattered = any(b - a > 1 for a, b in pairwise(lines))
    is_formatting = is_scattered and 2 * sum(c.is_cosmetic for c in changes) >= len(changes)
    return len(lines) <= MAX_LINES_BY_HAND and not is_formatting


def lines_diff(old: Sequence[str], new: Sequence[str]) -> list[Splice]:
    """The word diff of the joined lines. Lines are paired first, whatever their indentation."""
    starts, splices = [0, *accumulate(len(line) + 1 for line in old)], []
    matcher = SequenceMatcher(None, [*map(str.strip, old)], [*map(str.strip, new)], False)
    for tag, i, j, k, m in matcher.get_opcodes():
        before, after = "\n".join(old[i:j]), "\n".join(new[k:m])
        if tag in ("insert", "delete") and old and new:
            # Whole lines take the line break before them, except at the top.
            shift, text = (1, f"\n{after}") if i else (0, f"{after}\n")
            added = text if tag == "insert" else ""
            splices.append(Splice(starts[i] - shift, starts[j] - shift, added))
            continue
        pairs = zip(starts[i:], old[i:j], new[k:m], strict=False)
        for at, a, b in pairs if j - i == m - k else [(starts[i], before, after)]:
            is_indented = b.endswith(a) and b[: len(b) - len(a)].isspace()
            parts = [Splice(0, 0, b[: len(b) - len(a)])] if is_indented else word_diff(a, b)
            splices += [Splice(at + start, at + stop, text) for start, stop, text in parts]
    return splices
