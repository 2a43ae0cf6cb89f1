"""Where the next edit may be: cheap searches outward from the cursor, and then in other files."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import Indel

from midspan.core.credentials import credential_lines
from midspan.core.edits.calls import changed_calls
from midspan.core.edits.hunks import added_words, hunks_of
from midspan.core.edits.imports import missing_import
from midspan.core.edits.page import Page
from midspan.core.edits.proposals import History, propose, site_at
from midspan.core.edits.question import (
    MAX_LINE_CHARS,
    MAX_LINES,
    Edit,
    Lines,
    Proposal,
    Site,
    are_within_limits,
)
from midspan.core.edits.vetoes import does_harm, is_pointless
from midspan.core.edits.words import NAME, is_wordlike, narrowed, spliced
from midspan.core.scopes import VARIABLE

BLOCK_LINES = 256
MAX_HOLDERS, MAX_RELATIVES = 24, 12
MIN_LIKENESS = 0.65
LIKELY_LOG_ODDS = -1.5
IMPORT_LOG_ODDS, RENAME_LOG_ODDS, JUMP_LOG_ODDS = 1.5, 2.0, 0.0


class Found(NamedTuple):
    page: Page
    line: int
    site: Site
    column: int = 0
    """For a jump, whose one proposal is the line as it stands."""


def find_sites(history: History, pages: Sequence[Page], limit: int, may_jump: bool) -> list[Found]:
    """The rest of a rename in the cursor's file, alone. Or else all that may follow, best first."""
    if rename := next(_rest_of_renames(history, pages[:1]), None):
        return [rename]
    proposed = ((page, at, propose(history, page, at)) for page, at in candidates(history, pages))

    def rank(one: tuple[Page, int, list[Proposal]]) -> tuple[float, ...]:
        """The cursor's line, then likely ones by distance, then long shots."""
        page, at, (best, *_) = one
        if best.log_odds > LIKELY_LOG_ODDS or (page is pages[0] and at == page.cursor):
            return 0, pages.index(page), *_nearness(page, at)
        return 1, at not in page.flagged, -best.log_odds, pages.index(page), page.distance(at)

    ranked = sorted((one for one in proposed if one[2]), key=rank)
    likely = sum(not rank(one)[0] for one in ranked)
    guessed = (_harmless(history, *one) for one in ranked[: likely + limit // 2][: 2 * limit])
    jumps = _jumps(history, pages) if may_jump else ()
    last = islice(chain(jumps, _rest_of_renames(history, pages[1:])), 1)
    found = chain(_import_site(history, pages), guessed, last)
    usable = (one for one in found if one.site.proposals and _may_be_sent(one, pages[0]))
    return list(islice(usable, limit))


def candidates(history: History, pages: Sequence[Page]) -> list[tuple[Page, int]]:
    """The lines that are worth a guess. The cursor is in the first page."""
    own, edits = pages[0], history.edits
    places = chain(
        ((own, at) for at in (own.cursor, *sorted(own.flagged, key=own.distance)[:MAX_RELATIVES])),
        ((one.page, one.line) for one in _calls(history, pages)),
        islice(_search(pages, partial(_holding, _changed_phrases(edits))), MAX_HOLDERS),
        islice(_search(pages, partial(_related, edits, _related_names(edits))), MAX_RELATIVES),
    )
    return [place for place in dict.fromkeys(places) if _is_open(*place)]


def passes_checks(history: History, page: Page, line: int, count: int, new: Lines) -> bool:
    """Whether `new` may be offered in place of `count` lines, whoever wrote it."""
    line, old, new = narrowed(line, page.lines[line : line + count], new)
    rows = range(line, line + len(old))
    return not (
        line in page.refused
        or not (are_within_limits(old) and are_within_limits(new))
        or is_pointless(history.edits, site_at(page, line, len(old)), new)
        or does_harm(history.placed, history.changes, page, rows, new)
    )


def _found(page: Page, at: int, *proposals: Proposal) -> Found:
    fitting = tuple(one for one in proposals if are_within_limits(one.lines))
    return Found(page, at, replace(site_at(page, at), proposals=fitting))


def _may_be_sent(found: Found, own: Page) -> bool:
    """A site carries the lines around it, and another file's credentials must stay there."""
    page = found.page
    secret = () if page is own else credential_lines("\n".join(page.lines), page.language)
    return all(abs(line - found.line) > MAX_LINES for line in secret)


def _harmless(history: History, page: Page, at: int, proposals: list[Proposal]) -> Found:
    is_harmful = partial(does_harm, history.placed, history.changes, page, range(at, at + 1))
    return _found(page, at, *(one for one in proposals if not is_harmful(one.lines)))


def _rest_of_renames(history: History, pages: Sequence[Page]) -> Iterator[Found]:
    """The uses that a renamed variable still has under its old name, the newest rename's first."""
    renames = [(one, *one.rename) for one in history.changes[::-1] if one.rename and one.is_certain]
    for change, old, _ in renames:
        page, scopes = change.placed.page, change.placed.page.scopes
        assert change.binding
        if page not in pages:
            continue
        for at in sorted(scopes.lines_with(old, change.binding.home), key=partial(_nearness, page)):
            splices = [
                scopes.renamed(use._replace(marks=()) if new.mark("shorthand") else use, new.text)
                for one, name, new in renames
                if one.placed.page is page and _is_open(page, at)
                for use in scopes.words_on(at, name)
                if use.role in VARIABLE and scopes.binding(use, new.text) == one.binding
            ]
            found = _found(page, at, Proposal((spliced(page.lines[at], splices),), RENAME_LOG_ODDS))
            if splices and found.site.proposals:
                yield found


def _import_site(history: History, pages: Sequence[Page]) -> Iterator[Found]:
    page, *others = pages
    missing = history.placed[-1].page is page and missing_import(history.placed[-1], others)
    if missing and _is_open(page, missing[0]):
        yield _found(page, missing[0], Proposal(missing[1], IMPORT_LOG_ODDS))


def _calls(history: History, pages: Sequence[Page]) -> Iterator[Found]:
    """Where other calls would gain or lose an argument. That may be below the callee's line."""
    for change in dict.fromkeys(history.argument_changes.values()):
        for page, at in islice(_search(pages, partial(_holding, [[change.callee]])), MAX_HOLDERS):
            for (line, column), new in changed_calls(change, page.scopes, at):
                yield _found(page, line, Proposal(new, JUMP_LOG_ODDS))._replace(column=column)


def _jumps(history: History, pages: Sequence[Page]) -> Iterator[Found]:
    for one in _calls(history, pages):
        is_here = one.page is pages[0] and one.line == one.page.cursor
        stays = [new.lines for new in one.site.proposals] == [(one.site.line,)]
        if stays and _is_open(one.page, one.line) and not is_here:
            yield one


def _nearness(page: Page, at: int) -> tuple[bool, float]:
    """A line with an error goes before all but the cursor's."""
    return at not in page.flagged and at != page.cursor, page.distance(at)


def _is_open(page: Page, at: int) -> bool:
    line = page.lines[at] if 0 <= at < len(page.lines) else ""
    return bool(line.strip()) and len(line) <= MAX_LINE_CHARS and at not in page.refused


def _search(
    pages: Sequence[Page], hits_in: Callable[[Sequence[str]], Iterator[int]]
) -> Iterator[tuple[Page, int]]:
    """Nearest first, and only as far as the caller reads."""
    for page in pages:
        cursor, lines = min(page.cursor, len(page.lines)), page.lines
        for reach in range(0, max(cursor, len(lines) - cursor), BLOCK_LINES):
            below = cursor + reach, cursor + reach + BLOCK_LINES
            above = max(0, cursor - reach - BLOCK_LINES), max(0, cursor - reach)
            hits = {a + hit for a, b in (below, above) for hit in hits_in(lines[a:b])}
            nearest = sorted(hits, key=page.distance)
            yield from ((page, at) for at in nearest if _is_open(page, at))


def _holding(phrases: Sequence[Sequence[str]], lines: Sequence[str]) -> Iterator[int]:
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


def _changed_phrases(history: Sequence[Edit]) -> list[tuple[str, ...]]:
    phrases = [hunk.old for edit in history for hunk in hunks_of(edit)]
    return [phrase for phrase in dict.fromkeys(phrases) if any(map(is_wordlike, phrase))]


def _related_names(history: Sequence[Edit]) -> list[str]:
    """Names to search for: from before an insertion, a deleted line or a line that was copied."""
    names: list[str] = []
    for edit in history[-2:]:
        old = NAME.findall(edit.old)
        for hunk in hunks_of(edit):
            names += [*filter(is_wordlike, hunk.source.words[: hunk.start])][-1:] * (not hunk.old)
        if not edit.new:
            names += sorted(old, key=len)[-2:]
        elif len(edit.new) > 1 and added_words(edit):
            names += [name for name in old if name not in NAME.findall(edit.new[-1])][:2]
    return [name for name in dict.fromkeys(names) if len(name) > 2]
