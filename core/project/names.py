"""The names that may come at a cursor, and how likely each is by the index alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice

from midspan.core.project.cursor import TOKEN, Cursor
from midspan.core.project.definitions import ANY_NAME, OWN_FILE
from midspan.core.project.index import MAX_DEFINERS, Index
from midspan.core.project.passages import Passages, Scores, best
from midspan.core.project.store import file_of

MAX_USES, MAX_DEFINITIONS = 1500, 150
RELATED_FILES, SIMILAR_PASSAGES, BEST_PASSAGES = 6, 40, 20
TYPED_NAMES, OTHER_NAMES = 40, 120

# Any file has one vote for each name that it holds. These are the extra votes of a file that:
DEFINES_NEAR_WORD_VOTES = 16.0
SIMILAR_PASSAGE_VOTES = 16.0
IN_SCOPE_VOTES = 8.0
# These multiply the odds of a name that:
IN_SCOPE_FACTOR = 10.0
IN_BEST_PASSAGE_FACTOR = 6.0


class Names:
    """The evidence that the code around a cursor gives. It serves every key of one word."""

    def __init__(self, index: Index, cursor: Cursor) -> None:
        self.passages = Passages(index, cursor)
        self._index, self._own_id = index, index.id_of(cursor.path)
        self._file_votes = votes = self._related_files(cursor)
        self._odds: defaultdict[str, float] = defaultdict(float)
        self._sources: dict[str, int] = {}
        for file in best(votes, RELATED_FILES):
            for one in index.definitions_in(file, MAX_DEFINITIONS):
                self._odds[one.name] += votes[file] / 2
                self._sources[one.name] = file
        self._odds.pop(ANY_NAME, None)
        self._presence: defaultdict[str, float] = defaultdict(float)
        for rank, passage in enumerate(self.passages.best(BEST_PASSAGES), 1):
            for word in set(TOKEN.findall(passage.text)):
                self._presence[word] += 1 / rank

    def likely(self, cursor: Cursor, in_scope: Sequence[str]) -> list[tuple[str, float]]:
        """Those that the typed word starts, and some for later in the line, likeliest first."""
        word, odds, sources = cursor.word, self._odds.copy(), self._sources.copy()
        # One letter starts so many words that the first in the alphabet would fill the list.
        uses = self._index.words_starting(word, cursor.family, MAX_USES) if len(word) > 1 else []
        for name, file in uses:
            if file != self._own_id:
                odds[name] += 1 + self._file_votes.get(file, 0)
                sources[name] = file
        for name in in_scope:
            odds[name], sources[name] = (odds[name] + IN_SCOPE_VOTES) * IN_SCOPE_FACTOR, OWN_FILE
        others, typed = best(odds, OTHER_NAMES), [name for name in odds if name.startswith(word)]
        for name in typed:
            odds[name] *= 1 + IN_BEST_PASSAGE_FACTOR * self._presence.get(name, 0)
        typed.sort(key=odds.__getitem__, reverse=True)
        names = {
            name: odds[name]
            for name in (*typed[:TYPED_NAMES], *others)
            if sources[name] == OWN_FILE or self._index.allowed(sources[name])
        }
        for name in _far_names(cursor):
            names[name] = names.get(name, 0.0) + SIMILAR_PASSAGE_VOTES
        return sorted(names.items(), key=lambda item: (-item[1], item[0]))

    def _related_files(self, cursor: Cursor) -> Scores:
        votes: Scores = defaultdict(float)
        for word, weight in cursor.nearest_words:
            definers = self._index.definitions_with("name", word, cursor.family, MAX_DEFINERS)
            for one in definers:
                votes[one.file] += DEFINES_NEAR_WORD_VOTES * weight / len(definers)
        files = map(file_of, best(self.passages.scores, 2 * SIMILAR_PASSAGES))
        others = (file for file in files if file != self._own_id)
        for rank, file in enumerate(islice(others, SIMILAR_PASSAGES), 1):
            votes[file] += SIMILAR_PASSAGE_VOTES / rank
        votes.pop(self._own_id, None)
        return votes


def _far_names(cursor: Cursor) -> list[str]:
    if not (cursor.word and cursor.far_text):
        return []
    # A pattern that starts with plain text is much faster than one that starts with `\b`.
    found = re.findall(rf"{cursor.word}(?<!\w{cursor.word})\w+(?=\W)", cursor.far_text)
    return [name for name, _ in Counter(found).most_common(TYPED_NAMES)]
