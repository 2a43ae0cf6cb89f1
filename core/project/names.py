"""The names that may come at a cursor, and how likely each is by the index alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from midspan.core.project.cursor import TOKEN, Cursor
from midspan.core.project.definitions import OWN_FILE
from midspan.core.project.index import MAX_DEFINERS, Index
from midspan.core.project.passages import Passages, Scores, best
from midspan.core.project.store import Role, file_of

MAX_USES, MAX_DEFINITIONS = 1500, 150
RELATED_FILES, SIMILAR_PASSAGES, BEST_PASSAGES = 6, 40, 20
WEIGHED_NAMES, TYPED_NAMES, OTHER_NAMES = 120, 40, 120
WORD_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# Any file has one vote for each name that it holds. These are the extra votes of a file that:
DEFINES_NEAR_WORD_VOTES = 16.0
SIMILAR_PASSAGE_VOTES = 16.0
WRONG_ROLE_SHARE = 0.1
"""The share of its votes that a member gets where a bare name fits, or the reverse."""
IN_SCOPE_VOTES = 8.0
# These multiply the odds of a name that:
DEFINED_FACTOR = 6.0
IN_SCOPE_FACTOR = 10.0
NEAR_PARTS_FACTOR = 7.5
IN_BEST_PASSAGE_FACTOR = 6.0

Ballot = tuple[str, int, float, bool]
"""A name, a file that has it, that file's votes, and whether it defines the name."""


class Names:
    """The evidence that the code around a cursor gives. It serves every key of one word."""

    def __init__(self, index: Index, cursor: Cursor, passages: Passages) -> None:
        self._index, self._own_id = index, index.id_of(cursor.path)
        self._file_votes = votes = self._related_files(cursor, passages)
        self._defined: list[Ballot] = [
            (one.name, file, votes[file] / 2, True)
            for file in best(votes, RELATED_FILES)
            for one in index.definitions_in(file, MAX_DEFINITIONS)
        ]
        farthest_first = reversed(cursor.near_words.items())
        self._nearness = {part: weight for word, weight in farthest_first for part in _parts(word)}
        self._presence: defaultdict[str, float] = defaultdict(float)
        for rank, passage in enumerate(passages.best(BEST_PASSAGES), 1):
            for word in set(TOKEN.findall(passage.text)):
                self._presence[word] += 1 / rank

    def likely(self, cursor: Cursor, in_scope: Sequence[str]) -> list[tuple[str, float]]:
        """Those that the typed word starts, and some for later in the line, likeliest first."""
        scope_ballots = [(name, OWN_FILE, IN_SCOPE_VOTES, True) for name in in_scope]
        ballots = [*self._uses(cursor), *scope_ballots, *self._defined]
        odds: defaultdict[str, float] = defaultdict(float)
        for name, _, votes, _ in ballots:
            odds[name] += votes
        for name in {name for name, _, _, is_defined in ballots if is_defined}:
            odds[name] *= DEFINED_FACTOR
        for name in in_scope:
            odds[name] *= IN_SCOPE_FACTOR

        ranked = sorted(odds, key=odds.__getitem__, reverse=True)
        typed = [name for name in ranked if name.startswith(cursor.word)][:WEIGHED_NAMES]
        for name in typed:
            odds[name] *= self._fit(name)
        typed.sort(key=odds.__getitem__, reverse=True)
        sources = {name: file for name, file, _, _ in ballots}
        names = {
            name: odds[name]
            for name in (*typed[:TYPED_NAMES], *ranked[:OTHER_NAMES])
            if sources[name] == OWN_FILE or self._index.allowed(sources[name])
        }
        for name in _far_names(cursor):
            names[name] = names.get(name, 0.0) + SIMILAR_PASSAGE_VOTES * DEFINED_FACTOR
        return sorted(names.items(), key=lambda item: (-item[1], item[0]))

    def _related_files(self, cursor: Cursor, passages: Passages) -> Scores:
        votes: Scores = defaultdict(float)
        for word, weight in cursor.nearest_words:
            definers = self._index.definitions_with("name", word, cursor.family, MAX_DEFINERS)
            for one in definers:
                votes[one.file] += DEFINES_NEAR_WORD_VOTES * weight / len(definers)
        files = map(file_of, best(passages.scores, 2 * SIMILAR_PASSAGES))
        others = (file for file in files if file != self._own_id)
        for rank, file in enumerate(islice(others, SIMILAR_PASSAGES), 1):
            votes[file] += SIMILAR_PASSAGE_VOTES / rank
        votes.pop(self._own_id, None)
        return votes

    def _uses(self, cursor: Cursor) -> Iterator[Ballot]:
        """Of the words that the typed one starts."""
        # One letter starts so many words that the first in the alphabet would fill the list.
        if len(cursor.word) < 2:
            return
        is_member, defined = cursor.before_word.endswith((".", "->", "::")), Role.DEFINED.value
        fitting = defined | (Role.MEMBER if is_member else Role.FREE).value
        for name, file, roles in self._index.words_starting(cursor.word, cursor.family, MAX_USES):
            if file != self._own_id:
                share = 1.0 if roles & fitting else WRONG_ROLE_SHARE
                yield name, file, share * (1 + self._file_votes.get(file, 0)), bool(roles & defined)

    def _fit(self, name: str) -> float:
        """A name is likelier if its later parts are near the cursor, or a good passage has it."""
        parts = _parts(name)[1:]
        nearness = sum(self._nearness.get(part, 0.0) for part in parts) / max(len(parts), 1)
        presence = self._presence.get(name, 0.0)
        return float(NEAR_PARTS_FACTOR**nearness) * (1 + IN_BEST_PASSAGE_FACTOR * presence)


def _far_names(cursor: Cursor) -> list[str]:
    if not (cursor.word and cursor.far_text):
        return []
    # A pattern that starts with plain text is much faster than one that starts with `\b`.
    found = re.findall(rf"{cursor.word}(?<!\w{cursor.word})\w+(?=\W)", cursor.far_text)
    return [name for name, _ in Counter(found).most_common(TYPED_NAMES)]


def _parts(name: str) -> list[str]:
    return [part.lower() for part in WORD_PART.findall(name)]
