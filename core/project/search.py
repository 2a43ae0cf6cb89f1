"""From a cursor to what the index knows of it. Most of a key's search is done before the key."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from midspan.core.completion import Hints, Resolution
from midspan.core.project.brackets import flattened
from midspan.core.project.cursor import Cursor
from midspan.core.project.index import MAX_DEFINERS, Index
from midspan.core.project.indexer import distance
from midspan.core.project.names import Names
from midspan.core.project.resolver import Resolver
from midspan.core.project.store import File, family_of, file_of

MAX_PASSAGES, FOLLOWED_NAMES = 20, 3
KEPT_RESOLVERS = 4
"""Idle time works on the next line too, which must not cost this one its resolver."""
MAX_HOLDING_PASSAGES = 1000


class Resolutions(dict[str, Resolution]):
    """`Hints.resolutions`, filled in as the engine asks. `asdict` needs a `dict`'s constructor."""

    resolve: Callable[[str], Resolution]

    def __missing__(self, written: str) -> Resolution:
        return self.setdefault(written, self.resolve(written))


class Search:
    """It is for one thread at a time."""

    def __init__(self, index: Index) -> None:
        self.index = index
        self._prepared: dict[object, Names] = {}
        """By `_key`."""
        self._resolvers: deque[Resolver] = deque(maxlen=KEPT_RESOLVERS)

    def hints(self, cursor: Cursor, is_key: bool = False) -> Hints:
        """A key that `prepare` foresaw only looks up its word, and checks the privacy rules."""
        prepared = self._prepared.get(self._key(cursor)) if is_key else None
        self.index.begin(may_lag=prepared is not None)
        names = prepared or Names(self.index, cursor)
        resolver = self.resolver(cursor)
        scope = resolver.resolve(cursor.before_word)
        if wanted := cursor.unimported & scope.names.keys():
            scope = Resolution(dict.fromkeys(sorted(wanted), ""))
        resolutions = Resolutions({"": scope})
        resolutions.resolve = lambda written: resolver.resolve(cursor.head + written)
        likely = names.likely(
            cursor, [name for name in scope.names if name.startswith(cursor.word)]
        )
        typed = [name for name, _ in likely if cursor.word and name.startswith(cursor.word)]
        found = names.passages.best(MAX_PASSAGES, typed[:FOLLOWED_NAMES])
        return Hints(tuple(likely), resolutions, tuple(one.text for one in found))

    def prepare(self, cursor: Cursor, after_enter: Cursor | None) -> None:
        """Search for the next key. Whichever it is, it either goes on with the word or ends it."""
        self.index.begin()
        kept, self._prepared = self._prepared, {}
        for one in cursor, replace(cursor, head=f"{cursor.head} "):
            key = self._key(one)
            self._prepared[key] = self._prepared.get(key) or kept.get(key) or Names(self.index, one)
        code, opened = flattened(cursor.head, cursor.language)
        is_line_whole = not code.endswith(" ") and opened in ([], [len(code) - 1])
        if after_enter and is_line_whole:
            self.resolver(after_enter).near_types()

    def resolver(self, cursor: Cursor) -> Resolver:
        """It keeps whatever still holds of the earlier ones' work. Call `Index.begin` first."""
        kept = self._resolvers
        resolver = next((one for one in kept if cursor.is_same_line(one.cursor)), None)
        if resolver:
            kept.remove(resolver)
        if not (resolver and resolver.symbols.modules.is_current()):
            resolver = Resolver(self.index, cursor, resolver or (kept[-1] if kept else None))
        kept.append(resolver)
        return resolver

    def files_with(self, name: str, near: File, limit: int) -> list[File]:
        """Those that define it come first, and then the nearest. None is private or ignored."""
        index, family = self.index, family_of(near.language)
        index.begin()
        definers = {one.file for one in index.definitions_with("name", name, family, MAX_DEFINERS)}
        holders = set(map(file_of, index.passages_with((name,), family, MAX_HOLDING_PASSAGES)))
        ranked = sorted(
            holders, key=lambda one: (one not in definers, distance(near.path, index.path_of(one)))
        )
        return list(islice(filter(None, map(index.allowed, ranked)), limit))

    def _key(self, cursor: Cursor) -> object:
        """A file's id means nothing in another revision."""
        words = cursor.last_words, cursor.next_words
        return self.index.revision, cursor.path, cursor.language, words
