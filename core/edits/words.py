"""Lines as words and marks, and the difference between two of them. No word is ever split."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

WORD = re.compile(r"\w+|[^\w\s]")
WORD_OR_SPACE = re.compile(r"\w+|[ \t]+|.", re.DOTALL)
NAME = re.compile(r"[^\W\d]\w*")
EDGE = "\n"


class Words(NamedTuple):
    """A line's words, between two `EDGE`s that stand for its ends."""

    line: str
    words: tuple[str, ...]
    spans: tuple[tuple[int, int], ...]

    def between(self, start: int, stop: int) -> tuple[int, int]:
        """The characters of these words, with the spaces on both sides."""
        first = self.spans[start - 1][1]
        return first, max(first, self.spans[stop][0])

    def gap(self, at: int) -> str:
        """The spaces before a word."""
        return self.line[slice(*self.between(at, at))]

    def text(self, start: int, stop: int) -> str:
        return self.line[slice(*self.within(start, stop))]

    def within(self, start: int, stop: int) -> tuple[int, int]:
        return self.spans[start][0], self.spans[stop - 1][1]


class Splice(NamedTuple):
    start: int
    stop: int
    text: str


class Rewritten(NamedTuple):
    line: int
    old: tuple[str, ...]
    new: tuple[str, ...]


@lru_cache(maxsize=1024)
def split(line: str) -> Words:
    matches = list(WORD.finditer(line))
    first, last = (matches[0].start(), matches[-1].end()) if matches else (0, 0)
    words = (EDGE, *(match[0] for match in matches), EDGE)
    return Words(line, words, ((first, first), *(m.span() for m in matches), (last, last)))


def words_in(lines: Iterable[str]) -> list[str]:
    return WORD.findall(" ".join(lines))


def is_wordlike(word: str) -> bool:
    return word[0].isalnum() or word[0] == "_"


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of the common prefix."""
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def spliced(text: str, splices: Iterable[Splice]) -> str:
    """Where two splices overlap, only the later one in the text is made."""
    limit = len(text)
    for start, stop, new in sorted(set(splices), reverse=True):
        if stop <= limit:
            text, limit = text[:start] + new + text[stop:], start
    return text


def word_diff(old: str, new: str) -> list[Splice]:
    """From left to right, as an editor would draw it."""
    before, after = WORD_OR_SPACE.findall(old), WORD_OR_SPACE.findall(new)
    return [
        Splice(len("".join(before[:i])), len("".join(before[:j])), "".join(after[k:m]))
        for tag, i, j, k, m in SequenceMatcher(None, before, after, False).get_opcodes()
        if tag != "equal"
    ]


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


def narrowed(line: int, old: Sequence[str], new: Sequence[str]) -> Rewritten:
    """A rewrite from `line` on, without the lines that stay at its ends. One old line is left."""
    tail = shared_length(old[:0:-1], new[::-1])
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    head = shared_length(old[:-1], new)
    return Rewritten(line + head, tuple(old[head:]), tuple(new[head:]))


def lines_of(text: str) -> list[str]:
    """Split as an editor does: not at a form feed, and with an empty line after a final break."""
    return (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n")
