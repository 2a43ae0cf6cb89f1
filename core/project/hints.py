"""What a keystroke's request carries from the index."""

from itertools import islice

from midspan.core.completion import Hints
from midspan.core.project.cursor import Cursor
from midspan.core.project.names import likely_names
from midspan.core.project.resolver import resolutions_at
from midspan.core.project.search import PHRASE_WEIGHT, Search

MAX_PASSAGES = 20
FOLLOWED_NAMES = 3
"""Passages that use the likeliest names show how the line goes on after them."""


def hints_for(search: Search, cursor: Cursor) -> Hints:
    def best_passages() -> tuple[str, ...]:
        return tuple(one.text for one in islice(search.passages(cursor, scores), MAX_PASSAGES))

    search.begin()
    scores = search.passage_scores(cursor)
    resolutions = resolutions_at(search, cursor)
    scope = [name for name in resolutions[""].names if name.startswith(cursor.word)]
    names = likely_names(search, cursor, scores, best_passages(), scope)
    typed = [name for name, _ in names if cursor.word and name.startswith(cursor.word)]
    for rank, name in enumerate(typed[:FOLLOWED_NAMES], 1):
        search.score(scores, cursor, (name,), PHRASE_WEIGHT / rank)
    return Hints(tuple(names), resolutions, best_passages())
