"""What the file and the project say may come next: the rest of a matching line, or a name."""

import re
import string
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from heapq import nlargest
from itertools import accumulate, islice
from typing import NamedTuple, Self

from midspan.core.completion import Hints, Resolution
from midspan.engine.text.surroundings import Surroundings, normalise

MAX_PASSAGES_CHARS = 16_000
MAX_NAMES = 1024
MAX_WEIGHT = 1e15
MAX_NAME_CHARS, MAX_ENDING_CHARS = 64, 32
MAX_DECLARED_NAMES, MAX_PROJECT_NAMES, MAX_FILE_NAMES = 5, 10, 3
SHARE_PER_USE = 1 / 8
"""Declared names are ranked by their share of the project's, and by their uses in the file."""
MAX_MATCH_CHARS = 120
MATCH_LEXEMES = (1, 2, 3, 4, 6, 8, 11, 15, 20)
"""The lengths of match that are told apart, in words and signs."""
MAX_OCCURRENCES = 32
MAX_LINE_CHARS = 160
HALVING_CHARS = 2000
"""A match counts for half at this distance from the cursor, or from the best passage."""
LEXEME_BACKWARDS = re.compile(r" *(?:\w+|\S|\n)")
INDENTATION = re.compile(r"\n\s+")
WORD = re.compile(r"\w+")
NAMES_ARGUMENT = re.compile(r" ?[=:](?![=:>])")
SIGNS = string.punctuation.replace("_", "").encode() + b"\0"
SIGNS_TO_SPACES = bytes.maketrans(SIGNS, b" " * len(SIGNS))
"""For bytes, since `str.translate` is 60 times slower once a text is not all ASCII."""


class Origin(IntEnum):
    PROMPT = 0
    FILE = 1
    """The part of it that the model has not read."""
    PROJECT = 2


class Match(NamedTuple):
    weight: float
    text: str
    """What followed the matching text, to the end of its line and with the line break."""
    matched_chars: int
    origin: Origin


class Names:
    """Weighted names, which can be looked up by their start."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights, self._sorted = weights, sorted(weights)
        self._totals: dict[str, float] = {}

    @classmethod
    def from_hints(cls, weights: Iterable[tuple[str, float]]) -> Self:
        """Hints may come from any client of a server, so they are not trusted."""
        sound = (one for one in islice(weights, MAX_NAMES) if 0 < one[1] < MAX_WEIGHT)
        return cls({name[:MAX_NAME_CHARS]: weight for name, weight in sound if name.isprintable()})

    def weight(self, word: str, is_whole: bool = False) -> float:
        """Of all the names that start with `word`, or of that one name if it `is_whole`."""
        if is_whole:
            return self._weights.get(word, 0.0)
        if word not in self._totals:
            self._totals[word] = sum(map(self._weights.__getitem__, self._starting_with(word)))
        return self._totals[word]

    def share(self, word: str, longer: str, is_whole: bool) -> float:
        """How much of the weight of `word` is left once it has grown to `longer`."""
        return self.weight(longer, is_whole) / (self.weight(word) or 1.0)

    def longer_than(self, word: str, count: int) -> list[str]:
        """The heaviest names that start with `word`."""
        names = [name for name in self._starting_with(word) if name != word]
        return sorted(names, key=self._weights.__getitem__, reverse=True)[:count]

    def _starting_with(self, word: str) -> list[str]:
        names = self._sorted
        return names[bisect_left(names, word) : bisect_left(names, f"{word}\U0010ffff")]


class Matches:
    """Make one for each request. Indentation and blank lines are ignored throughout."""

    def __init__(self, around: Surroundings, hints: Hints, prompt_lines: int) -> None:
        """The prompt holds `prompt_lines` lines above the cursor's."""
        passages = normalise("\n\0\n".join(hints.passages)[:MAX_PASSAGES_CHARS])
        others = f"\n{passages}\n\0\n{around.elsewhere}\n\0\n"
        project = around.cached(unindented, others)
        above, below, self.file_names = around.cached(read_file, around.above, around.below)
        self._source = f"{project}{above}\0{below}"
        self._file_start, self._cursor = len(project), len(project) + len(above)
        self._prompt_start = len(project) + len(above.rsplit("\n", prompt_lines + 1)[0])
        self._before = above[-MAX_MATCH_CHARS:] + around.head[-MAX_MATCH_CHARS:]
        self.project_names = Names.from_hints(hints.names)
        self._hints, self._head = hints, around.head
        self._declared: dict[str, tuple[Resolution, Names]] = {}

    def word_after(self, written: str) -> str:
        """The start of the name that the cursor is in, once `written` is added."""
        return last_word((self._before + written)[-MAX_NAME_CHARS:])

    def declared(self, written: str, word: str = "") -> tuple[Resolution, Names]:
        """What may stand at the start of `word`. It ends `written`, and may have begun before."""
        written = written[: max(0, len(written) - len(word))]
        if written not in self._declared:
            found = self._hints.resolution(written)
            self._declared[written] = found, Names.from_hints((name, 1) for name in found.names)
        return self._declared[written]

    def names_after(self, written: str) -> Iterator[tuple[str, float, bool]]:
        """For each likely name: the text that adds it, its share, and whether it is declared."""
        word, file, project = self.word_after(written), self.file_names, self.project_names
        space = " " if (self._head + written).endswith(",") else ""
        resolution, declared = self.declared(written + space, word)
        fitting = declared.longer_than(word, MAX_NAMES)

        def weight_of(name: str) -> float:
            uses = file.weight(name, is_whole=True)
            return uses * SHARE_PER_USE + project.share(word, name, is_whole=True)

        for name in nlargest(MAX_DECLARED_NAMES, fitting, weight_of):
            ending = normalise(resolution.names.get(name, "")[:MAX_ENDING_CHARS])
            yield space + name[len(word) :] + ending, 1 / len(fitting), True
        if word:
            for names, count in ((project, MAX_PROJECT_NAMES), (file, MAX_FILE_NAMES)):
                for name in names.longer_than(word, count):
                    yield name[len(word) :], names.share(word, name, is_whole=True), False

    def after(self, written: str) -> list[Match]:
        """The ways to go on once `written` is added, the heaviest first."""
        source, found = self._source, []
        anchors = anchors_of(unindented(self._before + written)[-MAX_MATCH_CHARS:])
        for end in self._occurrences(anchors):
            longest = ""
            for anchor in anchors:
                if not source.endswith(anchor, 0, end):
                    break
                longest = anchor
            text, matched = source[end : source.find("\n", end) + 1], len(longest)
            start = end - matched
            is_in_word = longest == anchors[0] and WORD.fullmatch(source, start - 1, start + 1)
            if "\0" not in text and 0 < len(text) <= MAX_LINE_CHARS and not is_in_word:
                origin, distance = self._place(end)
                weight = matched**2 / (1 + distance / HALVING_CHARS)
                found.append(Match(weight, text, matched, origin))
        return sorted(found, reverse=True)

    def _occurrences(self, anchors: list[str]) -> list[int]:
        """The end offsets of the shortest rare anchor, or else the longest one's nearest."""
        ends: list[int] = []
        common = ""
        for anchor in filter(str.strip, anchors):
            ends = ends_of(anchor, self._source, MAX_OCCURRENCES + 1)
            if len(ends) <= MAX_OCCURRENCES:
                break
            common, ends = anchor, []
        if common and not ends:
            ends = ends_of(common, self._source, 8 * MAX_OCCURRENCES)
            ends.sort(key=lambda end: self._place(end)[1])
        return ends[:MAX_OCCURRENCES]

    def _place(self, end: int) -> tuple[Origin, int]:
        if end < self._file_start:
            return Origin.PROJECT, end + HALVING_CHARS
        is_read = self._prompt_start <= end <= self._cursor
        return Origin.PROMPT if is_read else Origin.FILE, abs(end - self._cursor)


def chars_before_invented_name(hints: Hints, head: str, text: str) -> int:
    """How much of `text`, after `head`, comes before a name that is known not to exist."""
    for found in WORD.finditer(text):
        resolution = hints.resolution(text[: found.start()])
        name = found[0] if found.start() else last_word(head) + found[0]
        is_judged = not resolution.are_keywords or NAMES_ARGUMENT.match(text, found.end())
        is_known = name in resolution.names or name.startswith("__")
        if resolution.is_complete and is_judged and not is_known:
            return found.start()
    return len(text)


def read_file(above: str, below: str) -> tuple[str, str, Names]:
    above, below = unindented(above), unindented(f"{below}\n")
    words = f"{above} {below}".encode().translate(SIGNS_TO_SPACES).decode().split()
    return above, below, Names(Counter(words))


def anchors_of(before: str) -> list[str]:
    """Ever longer ends of `before`."""
    lexemes = islice(LEXEME_BACKWARDS.finditer(before[::-1]), MATCH_LEXEMES[-1])
    return [before[-one.end() :] for count, one in enumerate(lexemes, 1) if count in MATCH_LEXEMES]


def ends_of(anchor: str, source: str, most: int) -> list[int]:
    befores, size = source.split(anchor, most)[:-1], len(anchor)
    return list(accumulate([len(before) + size for before in befores]))


def unindented(text: str) -> str:
    """Blank lines go too."""
    return INDENTATION.sub("\n", text)


def last_word(text: str) -> str:
    found = WORD.match(text[::-1])
    return found[0][::-1] if found else ""
