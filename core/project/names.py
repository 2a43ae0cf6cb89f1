"""The names that may come at a cursor, and how likely each is by the index alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from midspan.core.project.cursor import TOKEN, Cursor
from midspan.core.project.search import MAX_DEFINERS, MAX_NEAR_WORDS, Scores, Search, best
from midspan.core.project.store import Role, Store, family_of, file_of, folder_and_stem

MAX_IMPORTED_WORDS = 60
MAX_USES = 1500
MAX_DEFINITIONS = 150
OWN_TEXT = 0
"""Stands for a file's id where a name comes from the text at the cursor."""
RELATED_FILES, SIMILAR_PASSAGES = 6, 40
WEIGHED_NAMES, TYPED_NAMES, OTHER_NAMES = 120, 40, 120
WORD_PART = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
TEST_MARK = re.compile(r"_?(test|spec)s?_?")

# Any file has one vote for each name that it holds. These are the extra votes of a file that:
BESIDE_VOTES = 2.0
IMPORTED_VOTES = 8.0
DEFINES_NEAR_WORD_VOTES = 16.0
SIMILAR_PASSAGE_VOTES = 16.0
WRONG_ROLE_SHARE = 0.1
"""The share of its votes that a member gets where a bare name fits, or the reverse."""
# These multiply the odds of a name that:
DEFINED_FACTOR = 6.0
IN_SCOPE_FACTOR = 10.0
NEAR_PARTS_FACTOR = 7.5
IN_BEST_PASSAGE_FACTOR = 6.0


def likely_names(
    search: Search,
    cursor: Cursor,
    scores: Scores,
    passages: Sequence[str],
    scope: Iterable[str],
) -> list[tuple[str, float]]:
    """The names that the typed word starts, and some for later in the line, likeliest first."""
    related = _related_files(search, cursor, scores)
    ballots = [*_uses(search, cursor, related)]
    ballots += [(name, OWN_TEXT, IMPORTED_VOTES, True) for name in scope]
    for file in best(related, RELATED_FILES):
        defined = search.ask(Store.defined_in, file, MAX_DEFINITIONS)
        ballots += [(one.name, file, related[file] / 2, True) for one in defined]
    odds: dict[str, float] = {}
    sources: dict[str, int] = {}
    for name, file, votes, _ in ballots:
        odds[name], sources[name] = odds.get(name, 0.0) + votes, file
    for name in {name for name, _, _, is_defined in ballots if is_defined}:
        odds[name] *= DEFINED_FACTOR
    for name in scope:
        odds[name] *= IN_SCOPE_FACTOR

    ranked = sorted(odds, key=odds.__getitem__, reverse=True)
    typed = [name for name in ranked if name.startswith(cursor.word)][:WEIGHED_NAMES]
    for name, factor in _fit(cursor, typed, passages):
        odds[name] *= factor
    chosen = [
        *sorted(typed, key=odds.__getitem__, reverse=True)[:TYPED_NAMES],
        *ranked[:OTHER_NAMES],
    ]
    allowed = {OWN_TEXT, *filter(search.allowed, {sources[name] for name in chosen})}
    names = {name: odds[name] for name in chosen if sources[name] in allowed}
    for name in _far_names(cursor):
        names[name] = names.get(name, 0.0) + SIMILAR_PASSAGE_VOTES * DEFINED_FACTOR
    return sorted(names.items(), key=lambda item: (-item[1], item[0]))


def _related_files(search: Search, cursor: Cursor, scores: Scores) -> Scores:
    family, own = family_of(cursor.language), search.ask(Store.id_of, cursor.path)
    related: Scores = defaultdict(float)

    def share(files: Sequence[int], votes: float) -> None:
        for file in files:
            related[file] += votes / len(files)

    imported = dict.fromkeys(TOKEN.findall(" ".join(reversed(cursor.imports))))
    tested = TEST_MARK.sub("", folder_and_stem(cursor.path)[1])
    for word in (tested, *islice(imported, MAX_IMPORTED_WORDS)):
        share(search.ask(Store.files_called, family, word, MAX_DEFINERS), IMPORTED_VOTES)
    for word, weight in islice(cursor.near_words.items(), MAX_NEAR_WORDS):
        share([file for file, _ in search.definers(family, word)], DEFINES_NEAR_WORD_VOTES * weight)
    files = map(file_of, best(scores, 2 * SIMILAR_PASSAGES))
    for rank, file in enumerate(islice((one for one in files if one != own), SIMILAR_PASSAGES), 1):
        share([file], SIMILAR_PASSAGE_VOTES / rank)
    related.pop(own, None)
    return related


def _uses(
    search: Search, cursor: Cursor, related: Scores
) -> Iterator[tuple[str, int, float, bool]]:
    """Each use of a word that the typed one starts: (word, file, votes, is a definition)."""
    if not cursor.word:
        return
    family, own = family_of(cursor.language), search.ask(Store.id_of, cursor.path)
    is_member, defined = cursor.before_word.endswith((".", "->", "::")), Role.DEFINED.value
    fitting = defined | (Role.MEMBER if is_member else Role.FREE).value
    folder, _ = folder_and_stem(cursor.path)
    beside = set(search.ask(Store.files_called, family, folder, MAX_USES, "folder"))
    # One letter starts so many words that the first in the alphabet would fill the list.
    uses = search.ask_anew(Store.uses, family, cursor.word, MAX_USES) if cursor.word[1:] else ()
    for name, file, roles in uses:
        if file != own:
            votes = 1 + related.get(file, 0) + BESIDE_VOTES * (file in beside)
            share = 1.0 if roles & fitting else WRONG_ROLE_SHARE
            yield name, file, votes * share, bool(roles & defined)


def _fit(
    cursor: Cursor, names: Sequence[str], passages: Sequence[str]
) -> Iterator[tuple[str, float]]:
    """A name is likelier if its later parts are near the cursor, or a similar passage has it."""
    near = {
        part: weight
        for word, weight in reversed(cursor.near_words.items())
        for part in _parts(word)
    }
    in_passages = dict.fromkeys(names, 0.0)
    for rank, passage in enumerate(passages, 1):
        for name in in_passages.keys() & TOKEN.findall(passage):
            in_passages[name] += 1 / rank
    for name, presence in in_passages.items():
        parts = _parts(name)[1:]
        nearness = sum(near.get(part, 0.0) for part in parts) / max(len(parts), 1)
        yield name, NEAR_PARTS_FACTOR**nearness * (1 + IN_BEST_PASSAGE_FACTOR * presence)


def _far_names(cursor: Cursor) -> list[str]:
    if not (cursor.word and cursor.far_text):
        return []
    found = re.findall(rf"{cursor.word}(?<!\w{cursor.word})\w+(?=\W)", cursor.far_text)
    return [name for name, _ in Counter(found).most_common(TYPED_NAMES)]


def _parts(name: str) -> list[str]:
    return [part.lower() for part in WORD_PART.findall(name)]
