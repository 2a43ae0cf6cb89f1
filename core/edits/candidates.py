"""Lines worth a guess: cheap searches outward from the cursor, then in other files."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

from rapidfuzz import process
from rapidfuzz.distance import Indel

from midspan.core.edits.lists import lists_opened_on
from midspan.core.edits.page import Page
from midspan.core.edits.question import Edit
from midspan.core.edits.recent import RecentEdits
from midspan.core.edits.words import NAME, added_words, hunks_of, is_wordlike

BLOCK_LINES = 256
MAX_HOLDERS, MAX_RELATIVES = 24, 12
MIN_LIKENESS = 0.65


def candidates(recent: RecentEdits) -> list[tuple[Page, int]]:
    own, pages, edits = recent.page, recent.pages, recent.edits
    phrases = {hunk.old for _, hunk in recent.hunks if any(map(is_wordlike, hunk.old))}
    places = chain(
        ((own, at) for at in (own.cursor, *sorted(own.flagged, key=own.distance)[:MAX_RELATIVES])),
        _calls(recent),
        islice(_search(pages, partial(_holding, phrases)), MAX_HOLDERS),
        islice(_search(pages, partial(_related, edits, _related_names(edits))), MAX_RELATIVES),
    )
    return [(page, at) for page, at in dict.fromkeys(places) if page.is_open(at)]


def _calls(recent: RecentEdits) -> Iterator[tuple[Page, int]]:
    """Where other calls would gain or lose an argument. That may be below the callee's line."""
    for change in dict.fromkeys(recent.argument_changes.values()):
        holders = _search(recent.pages, partial(_holding, [[change.callee]]))
        for page, at in islice(holders, MAX_HOLDERS):
            made = map(change.made_in, lists_opened_on(page.scopes, at))
            yield from ((page, one.start) for one in made if one)


def _search(
    pages: Sequence[Page], hits_in: Callable[[Sequence[str]], Iterator[int]]
) -> Iterator[tuple[Page, int]]:
    """Yields the lines that `hits_in` finds, nearest first. It searches only as far as needed."""
    for page in pages:
        cursor, lines = min(page.cursor, len(page.lines)), page.lines
        for reach in range(0, max(cursor, len(lines) - cursor), BLOCK_LINES):
            below = cursor + reach, cursor + reach + BLOCK_LINES
            above = max(0, cursor - reach - BLOCK_LINES), max(0, cursor - reach)
            hits = {a + hit for a, b in (below, above) for hit in hits_in(lines[a:b])}
            nearest = sorted(hits, key=page.distance)
            yield from ((page, at) for at in nearest if page.is_open(at))


def _holding(phrases: Iterable[Sequence[str]], lines: Sequence[str]) -> Iterator[int]:
    """The lines that have all the words of some phrase, whole and in a row."""
    text = "\n".join(lines)
    for phrase in phrases:
        if (longest := max(phrase, key=len)) in text:
            parts = (rf"\b{word}\b" if is_wordlike(word) else re.escape(word) for word in phrase)
            search = re.compile(r"\s*".join(parts)).search
            yield from (at for at, line in enumerate(lines) if longest in line and search(line))


def _related(history: Sequence[Edit], names: Sequence[str], lines: Sequence[str]) -> Iterator[int]:
    yield from _holding([[name] for name in names], lines)
    bare = list(map(str.strip, lines))
    for old in {edit.old.strip() for edit in history[-2:]}:
        alike = process.extract(
            old, bare, scorer=Indel.normalized_similarity, score_cutoff=MIN_LIKENESS, limit=None
        )
        yield from (at for _, _, at in alike)


def _related_names(history: Sequence[Edit]) -> list[str]:
    """Names to search for: from before an insertion, a deleted line or a line that was copied."""
    names: list[str] = []
    for edit in history[-2:]:
        old = NAME.findall(edit.old)
        for hunk in hunks_of(edit):
            before = [*filter(is_wordlike, hunk.source.words[: hunk.start])]
            if before and not hunk.old:
                names.append(before[-1])
        if not edit.new:
            names += sorted(old, key=len)[-2:]
        elif len(edit.new) > 1 and added_words(edit):
            names += [name for name in old if name not in NAME.findall(edit.new[-1])][:2]
    return [name for name in dict.fromkeys(names) if len(name) > 2]
