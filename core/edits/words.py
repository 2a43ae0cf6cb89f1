"""Lines as words and marks, and the difference between two of them. No word is ever split."""

import re
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from midspan.core.edits.question import Edit

WORD = re.compile(r"\w+|[^\w\s]")
WORD_OR_SPACE = re.compile(r"\w+|[ \t]+|.", re.DOTALL)
NAME = re.compile(r"[^\W\d]\w*")
COMPOUND_NAME = re.compile(r"[a-z\d][A-Z]|[^\W_]_[^\W_]")
"""Found in `fetchAll` and `fetch_all`. Two things seldom share such a name by chance."""
WHOLE = r"(?:(?<!\w)|(?!\w)){}(?:(?<!\w)|(?!\w))"
"""Finds a text only where it starts and ends outside any word."""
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

    def starts(self, at: int, count: int) -> list[int]:
        """The columns of `count` words. For none, that of the word before."""
        return [start for start, _ in self.spans[at : at + count] or [self.spans[at - 1]]]

    def within(self, start: int, stop: int) -> tuple[int, int]:
        return self.spans[start][0], self.spans[stop - 1][1]


class Splice(NamedTuple):
    start: int
    stop: int
    text: str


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
    """The splices that turn `old` into `new`, from left to right. No word is cut."""
    before, after = WORD_OR_SPACE.findall(old), WORD_OR_SPACE.findall(new)
    return [
        Splice(len("".join(before[:i])), len("".join(before[:j])), "".join(after[k:m]))
        for tag, i, j, k, m in SequenceMatcher(None, before, after, False).get_opcodes()
        if tag != "equal"
    ]


def lines_of(text: str) -> list[str]:
    """Split as an editor does: not at a form feed, and with an empty line after a final break."""
    return (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n")


class Hunk(NamedTuple):
    """Some words of an edited line, and what stands in their place."""

    source: Words
    start: int
    stop: int
    text: str
    """For an insertion or a removal, with the spaces on both sides."""
    moved_to: tuple[int, int] = (0, 0)
    """Which of the edit's new lines holds the first new word, and at what column."""
    gaps: tuple[str | None, ...] = (None, None)
    """The spaces before and after a replacement, where the edit changed them."""

    @property
    def old(self) -> tuple[str, ...]:
        return self.source.words[self.start : self.stop]

    @property
    def kind(self) -> str:
        if not self.old:
            return "insert"
        if not self.text.strip():
            return "remove"
        is_rename = len(self.old) == 1 and NAME.fullmatch(self.old[0]) and NAME.fullmatch(self.text)
        return "rename" if is_rename else "replace"


@lru_cache(maxsize=64)
def hunks_of(edit: Edit) -> tuple[Hunk, ...]:
    """The changes within the line. An edit that only adds or deletes lines has none."""
    if not edit.new or edit.old in edit.new:
        return ()
    old = split(edit.old)
    new = max(map(split, edit.new), key=lambda line: len({*line.words} & {*old.words}))
    hunks = []
    matcher = SequenceMatcher(None, old.words[1:-1], new.words[1:-1], autojunk=False)
    for tag, *bounds in matcher.get_opcodes():
        i, j, k, m = (bound + 1 for bound in bounds)
        if tag != "equal":
            start, stop = new.within(k, m) if tag == "replace" else new.between(k, m)
            moved_to = edit.new.index(new.line), new.spans[k][0]
            sides = zip((old.gap(i), old.gap(j)), (new.gap(k), new.gap(m)), strict=True)
            gaps = tuple(None if bool(was) == bool(now) else now for was, now in sides)
            hunks.append(Hunk(old, i, j, new.line[start:stop], moved_to, gaps))
    return tuple(hunks)


@lru_cache(maxsize=64)
def removed_words(edit: Edit) -> frozenset[str]:
    return frozenset(filter(is_wordlike, set(words_in([edit.old])) - set(words_in(edit.new))))


@lru_cache(maxsize=64)
def added_words(edit: Edit) -> frozenset[str]:
    return frozenset(filter(is_wordlike, set(words_in(edit.new)) - set(words_in([edit.old]))))
