"""The names that may come at a cursor, and how likely each is by the index alone."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from midspan.core.paths import stamp_of
from midspan.core.project.cursor import SELF, TOKEN, Cursor
from midspan.core.project.search import MAX_DEFINERS, MAX_HITS, MAX_NEAR_WORDS, Scores, Search, best
from midspan.core.project.store import Role, Store, family_of, file_of, folder_and_stem

MAX_IMPORTED_WORDS = 60
MAX_USES = 1500
MAX_DEFINITIONS = 150
MAX_SCOPE = 400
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
    scope: Mapping[str, int],
) -> list[tuple[str, float]]:
    """The names that the typed word starts, and some for later in the line, likeliest first."""
    related = _related_files(search, cursor, scores)
    ballots = [*_uses(search, cursor, related)]
    ballots += [(name, file, IMPORTED_VOTES, True) for name, file in scope.items()]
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


def names_in_scope(search: Search, cursor: Cursor) -> dict[str, int]:
    """The names in scope that the typed word starts, each with a file that has it."""
    found = (one for one in _in_scope(search, cursor) if one[0].startswith(cursor.word))
    scope = {name: file for name, file in islice(found, MAX_SCOPE) if search.allowed(file)}
    if scope and cursor.qualifier in SELF:
        pattern = rf"{cursor.qualifier}(?:\.|->|::)({cursor.word}\w+)"
        own = dict.fromkeys(re.findall(pattern, f"{cursor.above}{cursor.below}"), OWN_TEXT)
        scope |= islice(own.items(), MAX_SCOPE)
    return scope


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


def _in_scope(search: Search, cursor: Cursor) -> Iterator[tuple[str, int]]:
    """What the module or the type before the cursor has, and in which file."""
    family, own = family_of(cursor.language), search.ask(Store.id_of, cursor.path)
    for owner in cursor.owners:
        for file, one in search.ask(Store.defined_as, family, owner, MAX_DEFINITIONS, "owner"):
            if file != own or cursor.has(one.signature or one.name):
                yield one.name, file
    if not cursor.qualifier:
        return
    modules = search.ask(Store.files_called, family, cursor.qualifier, MAX_DEFINERS)
    packaged = search.ask(Store.files_called, family, cursor.qualifier, MAX_HITS, "folder")
    for file in dict.fromkeys(modules or packaged).keys() - {own}:
        if not ((found := search.allowed(file)) and _may_mean(cursor, found.path, not modules)):
            continue
        if modules or cursor.language != "python":
            defined = search.ask(Store.defined_in, file, MAX_DEFINITIONS)
            yield from ((one.name, file) for one in defined if not one.owner)
        elif (stem := Path(found.path).stem) != "__init__":
            yield stem, file
        else:  # It defines or imports whatever else its package offers.
            words = (w for w in search.ask(Store.words_in, file) if w.startswith(cursor.word))
            yield from ((w, file) for w in islice(words, MAX_SCOPE) if search.definers(family, w))


def _may_mean(cursor: Cursor, path: str, is_folder: bool) -> bool:
    """Whether the qualifier, which is that file's name or its folder's, may refer to it."""
    if cursor.language == "python" and re.search(rf"\bfrom {cursor.qualifier} ", cursor.head):
        is_in_package = stamp_of(Path(path).parents[is_folder] / "__init__.py")
        return not (is_in_package or cursor.qualifier in sys.stdlib_module_names)
    return cursor.package in path.replace("-", "_")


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
