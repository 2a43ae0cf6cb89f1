"""From a cursor to what the index knows of it: the passages that are like its code."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import apsw

from midspan.core.project.cursor import Cursor
from midspan.core.project.definitions import Definition
from midspan.core.project.permission import Permission
from midspan.core.project.store import File, Store, family_of, file_of

MAX_HITS = 48
MAX_NEAR_WORDS = 20
MAX_DEFINERS = 6
MAX_TRIED_PASSAGES = 160
PHRASE_WORDS_BEFORE, PHRASE_WORDS_AFTER = (1, 2, 3, 5, 8), (2, 5)
PHRASE_WEIGHT = 1.5
"""A phrase counts this many times as much as a word on the cursor's line."""
REMEMBERED_ANSWERS = 2048

Scores = defaultdict[int, float]
"""Its keys are the ids of passages, or those of files."""


def best(scores: Scores, count: int) -> list[int]:
    return sorted(scores, key=scores.__getitem__, reverse=True)[:count]


class Found(NamedTuple):
    file: File
    text: str


class Search:
    """Searches the project's files, where a window's own buffers replace those that are open.

    It is for one thread at a time, but any thread may set `store` and `buffers`.
    """

    def __init__(self, store: Store | None, permission: Permission) -> None:
        self.store, self.buffers, self.permission = store, Store.for_buffers(), permission
        self.on_damage: Callable[[], object] = lambda: None
        self.deadline_s = math.inf
        """On `time.monotonic`. After it, a question that is not remembered raises TimeoutError."""
        self.may_lag = False
        """Whether to leave changes to a later search, since taking them up empties the cache."""
        # Most of a keystroke's questions were asked for the one before.
        self.ask = lru_cache(REMEMBERED_ANSWERS)(self.ask_anew)
        self._stores: list[Store] = []
        self.revision: object = None
        self._allowed: dict[int, File | None] = {}
        self.resolver: Any = None
        """That of the last line that was asked about."""

    def begin(self) -> None:
        """Take up what has changed since the last search. Permissions never lag."""
        self.permission.begin()
        self._allowed = {}
        if self.may_lag and self._stores:
            return
        buffers, store = self.buffers, self.store
        self._stores = [buffers, store] if store else [buffers]
        with self._noticing_damage():
            if (revision := [(one, one.revision) for one in self._stores]) != self.revision:
                self.ask.cache_clear()
                if store:
                    store.hide(buffers.versions())
                self.revision = revision

    def ask_anew(self, question: Callable[..., Any], *arguments: object) -> Any:
        """Ask both stores. Lists are joined, and any other answer of the buffers' wins."""
        if time.monotonic() > self.deadline_s:
            raise TimeoutError
        with self._noticing_damage():
            own, *saved = [question(store, *arguments) for store in self._stores]
        if not saved:
            return own
        return own + saved[0] if isinstance(own, list) else own or saved[0]

    @contextmanager
    def _noticing_damage(self) -> Iterator[None]:
        try:
            yield
        except (apsw.Error, UnicodeDecodeError) as error:
            if not isinstance(error, apsw.BusyError):
                self.store, self._stores = None, self._stores[:1]
                self.on_damage()
            raise

    def passage_scores(self, cursor: Cursor) -> Scores:
        """Words and phrases count for more the nearer they are, and the rarer."""
        scores: Scores = defaultdict(float)
        for word, weight in islice(cursor.near_words.items(), MAX_NEAR_WORDS):
            self.score(scores, cursor, (word,), weight)
        before = [tuple(cursor.last_words[-count:]) for count in PHRASE_WORDS_BEFORE]
        after = [tuple(cursor.next_words[:count]) for count in PHRASE_WORDS_AFTER]
        for phrases in (before, after):
            for phrase in filter(None, dict.fromkeys(phrases)):
                if not self.score(scores, cursor, phrase, PHRASE_WEIGHT):
                    break
        return scores

    def passages(self, cursor: Cursor, scores: Scores) -> Iterator[Found]:
        """The best come first. The cursor's file gives only what the engine cannot see itself."""
        own, seen = self.ask(Store.id_of, cursor.path), set()
        for passage in best(scores, MAX_TRIED_PASSAGES):
            if file_of(passage) == own and not cursor.far_text:
                continue
            text = self.ask(Store.passage, passage)
            is_usable = file_of(passage) != own or all(
                map(cursor.far_text.__contains__, text.split("\n"))
            )
            if is_usable and text not in seen and (file := self.allowed(file_of(passage))):
                seen.add(text)
                yield Found(file, text)

    def definers(self, family: int, name: str) -> list[tuple[int, Definition]]:
        found: list[tuple[int, Definition]] = self.ask(Store.defined_as, family, name, MAX_DEFINERS)
        return found

    def allowed(self, file: int) -> File | None:
        if file not in self._allowed:
            found = self.ask(Store.file, file)
            self._allowed[file] = (
                found[0][0] if found and self.permission.allows(*found[0]) else None
            )
        return self._allowed[file]

    def score(self, scores: Scores, cursor: Cursor, words: tuple[str, ...], weight: float) -> bool:
        hits = self.ask(Store.passages_with, family_of(cursor.language), words, MAX_HITS)
        gain = weight * math.log(1.2 * MAX_HITS / min(max(len(hits), 2), MAX_HITS))
        for passage in hits:
            scores[passage] += gain
        return bool(hits)
