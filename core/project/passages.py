"""The project's passages that are like the code around a cursor."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple, TypeVar

from midspan.core.project.cursor import Cursor
from midspan.core.project.index import Index
from midspan.core.project.store import File, file_of

MAX_HITS, MAX_TRIED_PASSAGES = 48, 160
PHRASE_WORDS_BEFORE, PHRASE_WORDS_AFTER = (1, 2, 3, 5, 8), (2, 5)
PHRASE_WEIGHT = 1.5
"""A phrase counts this many times as much as a word on the cursor's line."""

Scores = defaultdict[int, float]
"""Its keys are the ids of passages, or those of files."""
Key = TypeVar("Key")


def best(scores: Mapping[Key, float], count: int) -> list[Key]:
    return sorted(scores, key=scores.__getitem__, reverse=True)[:count]


class Found(NamedTuple):
    file: File
    text: str


class Passages:
    """Words and phrases count for more the nearer they are, and the rarer.

    The word that is being typed does not count, so one search serves all of its keys.
    """

    def __init__(self, index: Index, cursor: Cursor) -> None:
        self._index, self._cursor, self._text_of = index, cursor, cache(self._usable_text)
        self.scores: Scores = defaultdict(float)
        for word, weight in cursor.nearest_words:
            self._score(self.scores, (word,), weight)
        before = [cursor.last_words[-count:] for count in PHRASE_WORDS_BEFORE]
        after = [cursor.next_words[:count] for count in PHRASE_WORDS_AFTER]
        for phrases in (before, after):
            for phrase in filter(None, dict.fromkeys(phrases)):
                if not self._score(self.scores, phrase, PHRASE_WEIGHT):
                    break

    def best(self, count: int, likely_names: Sequence[str] = ()) -> list[Found]:
        """Those that use `likely_names` gain, since they show how the line goes on after them."""
        scores = self.scores.copy()
        for rank, name in enumerate(likely_names, 1):
            self._score(scores, (name,), PHRASE_WEIGHT / rank)
        by_text: dict[str, Found] = {}
        for passage in best(scores, MAX_TRIED_PASSAGES):
            text = self._text_of(passage)
            if text and text not in by_text and (file := self._index.allowed(file_of(passage))):
                by_text[text] = Found(file, text)
                if len(by_text) == count:
                    break
        return list(by_text.values())

    def _usable_text(self, passage: int) -> str:
        """The cursor's file gives only what it still holds, and the engine cannot see itself."""
        text = self._index.passage(passage)
        if file_of(passage) != self._index.id_of(self._cursor.path):
            return text
        return text if all(line in self._cursor.far_text for line in text.split("\n")) else ""

    def _score(self, scores: Scores, words: tuple[str, ...], weight: float) -> bool:
        hits = self._index.passages_with(words, self._cursor.family, MAX_HITS)
        gain = weight * math.log(1.2 * MAX_HITS / min(max(len(hits), 2), MAX_HITS))
        for passage in hits:
            scores[passage] += gain
        return bool(hits)
