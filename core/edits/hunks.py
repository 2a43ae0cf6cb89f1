"""Which words an edit changed."""

from difflib import SequenceMatcher
from functools import lru_cache
from typing import NamedTuple

from midspan.core.edits.question import Edit
from midspan.core.edits.words import NAME, Words, is_wordlike, split, words_in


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
