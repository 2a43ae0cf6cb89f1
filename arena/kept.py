"""How much of an accepted text is still there.

It is found by its surroundings rather than followed through edits, because a formatter replaces
the whole file and editors differ on whether the edit or the acceptance is told first.
"""

import re
from difflib import SequenceMatcher
from itertools import accumulate

from midspan.core.source_text import with_lf

ANCHOR_CHARS = 200
TOKEN = re.compile(r"\w+|\s+|.")


def kept_chars(prefix: str, text: str, suffix: str, now: str) -> int:
    """`text` was inserted between `prefix` and `suffix`. `now` is that part of the file, later."""
    parts = prefix[-ANCHOR_CHARS:], suffix[:ANCHOR_CHARS], now
    before, after, now = map(with_lf, parts)
    if before + text in now:
        return len(text)
    # The surroundings are found first, so that a copy of the text elsewhere is not taken for it.
    now = now[_find_most_of(before, now).start :]
    now = now[: max(_find_most_of(after, now).stop, len(before + text))]

    tokens, offsets = _tokenise(before + text + after)
    matcher = SequenceMatcher(a=tokens, b=TOKEN.findall(now), autojunk=False)
    kept = 0
    for first, _, count in matcher.get_matching_blocks():
        # Spaces and brackets alone would be found in whatever replaced the text.
        if re.search(r"\w", "".join(tokens[first : first + count])):
            start = max(offsets[first], len(before))
            kept += max(min(offsets[first + count], len(before + text)) - start, 0)
    return kept


def _find_most_of(part: str, whole: str) -> range:
    """Where the longest run of `part`'s tokens lies in `whole`; all of it if there is none."""
    tokens, offsets = _tokenise(whole)
    matcher = SequenceMatcher(a=TOKEN.findall(part), b=tokens, autojunk=False)
    _, first, count = matcher.find_longest_match()
    return range(offsets[first], offsets[first + count]) if count else range(len(whole))


def _tokenise(text: str) -> tuple[list[str], list[int]]:
    tokens = TOKEN.findall(text)
    return tokens, [0, *accumulate(map(len, tokens))]
