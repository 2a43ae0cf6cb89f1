"""Where the next edit may be: cheap searches outward from the cursor, and then in other files."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from rapidfuzz import process
from rapidfuzz.distance import Indel

from midspan.core.edits.blocks import wrapped
from midspan.core.edits.hunks import added_words, hunks_of
from midspan.core.edits.imports import missing_import
from midspan.core.edits.lists import lists_named, lists_opened_on
from midspan.core.edits.members import initialised, missing_parameter, new_arms
from midspan.core.edits.page import Finder, Page, PlacedEdit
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
from midspan.core.edits.referents import kind_of_text
from midspan.core.edits.signatures import named_alike
from midspan.core.edits.vetoes import does_harm, is_pointless
from midspan.core.edits.words import NAME, Rewritten, is_wordlike, narrowed, spliced, words_in
from midspan.core.scopes import VARIABLE

BLOCK_LINES = 256
MAX_HOLDERS, MAX_RELATIVES = 24, 12
MIN_LIKENESS = 0.65
LIKELY_LOG_ODDS = -1.5
IMPORT_LOG_ODDS, CERTAIN_LOG_ODDS, CALL_LOG_ODDS, JUMP_LOG_ODDS = 1.5, 2.0, 1.0, 0.0


class Found(NamedTuple):
    page: Page
    line: int
    site: Site
    column: int = 0
    """For a jump, whose one proposal is the line as it stands."""


def find_sites(history: History, pages: Sequence[Page], limit: int, may_jump: bool) -> list[Found]:
    """What may follow, best first, up to a certain one. The cursor is in the first page."""
    sites: list[Found] = []
    for one in _in_order(history, pages, limit, may_jump):
        if one.site.proposals and _may_be_sent(one, pages[0]):
            sites.append(one)
            if len(sites) == limit or one.site.proposals[0].log_odds >= CERTAIN_LOG_ODDS:
                break
    return sites


def _in_order(
    history: History, pages: Sequence[Page], limit: int, may_jump: bool
) -> Iterator[Found]:
    """Guesses come after what must follow, and leave room for a rename in another file."""
    own = pages[0]

    def pages_with(name: str) -> Iterator[Page]:
        # Most files that hold a name's letters need no parse to be ruled out.
        holds = re.compile(rf"{re.escape(name)}\b").search
        return (one for one in chain(pages, own.others_with(name)) if holds("\n".join(one.lines)))

    def first_of(sites: Iterator[Found]) -> Iterator[Found]:
        return islice((one for one in sites if _may_be_sent(one, own)), 1)

    yield from _rest_of_renames(history, [own])
    yield from _import_site(history.placed[-1], own, pages_with)
    yield from first_of(_completions(history, pages_with))
    yield from first_of(_mended_calls(history, pages_with, may_jump))
    proposed = ((page, at, propose(history, page, at)) for page, at in candidates(history, pages))

    def rank(one: tuple[Page, int, list[Proposal]]) -> tuple[float, ...]:
        """The cursor's line, then likely ones by distance, then long shots."""
        page, at, (best, *_) = one
        if best.log_odds > LIKELY_LOG_ODDS or (page is own and at == page.cursor):
            return 0, pages.index(page), *_nearness(page, at)
        return 1, at not in page.flagged, -best.log_odds, pages.index(page), page.distance(at)

    ranked = sorted((one for one in proposed if one[2]), key=rank)
    likely = sum(not rank(one)[0] for one in ranked)
    near = sum(rank(one)[:2] == (0, 0) for one in ranked)
    guessed = (_harmless(history, *one) for one in ranked[: likely + limit // 2][: 2 * limit])
    yield from islice(guessed, min(near, limit - 1))
    far = chain(
        _rest_of_renames(history, pages[1:]),
        _renamed_uses(history, pages_with),
    )
    yield from first_of(far)
    yield from guessed


def candidates(history: History, pages: Sequence[Page]) -> list[tuple[Page, int]]:
    """The lines that are worth a guess. The cursor is in the first page."""
    own, edits = pages[0], history.edits
    places = chain(
        ((own, at) for at in (own.cursor, *sorted(own.flagged, key=own.distance)[:MAX_RELATIVES])),
        _calls(history, pages),
        islice(_search(pages, partial(_holding, _changed_phrases(edits))), MAX_HOLDERS),
        islice(_search(pages, partial(_related, edits, _related_names(edits))), MAX_RELATIVES),
    )
    return [place for place in dict.fromkeys(places) if _is_open(*place)]


def passes_checks(history: History, page: Page, line: int, count: int, new: Lines) -> bool:
    """Whether `new` may be offered in place of `count` lines, whoever wrote it."""
    made = narrowed(line, page.lines[line : line + count], new)
    site = site_at(page, made.line, len(made.old))
    return not is_pointless(history.edits, site, made.new) and bool(
        _checked(history, page, made, 0)
    )


def _found(page: Page, at: int, *proposals: Proposal) -> Found:
    fitting = tuple(one for one in proposals if are_within_limits(one.lines))
    return Found(page, at, replace(site_at(page, at), proposals=fitting))


def _may_be_sent(found: Found, own: Page) -> bool:
    """A site carries the lines around it, and another file's credentials must stay there."""
    first, last = found.line - MAX_LINES, found.line + len(found.site.rest) + MAX_LINES
    return found.page is own or not any(first <= at <= last for at in found.page.credential_lines)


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
            found = _found(
                page, at, Proposal((spliced(page.lines[at], splices),), CERTAIN_LOG_ODDS)
            )
            if splices and found.site.proposals:
                yield found


def _import_site(newest: PlacedEdit, page: Page, pages_with: Finder) -> Iterator[Found]:
    missing = newest.page is page and missing_import(newest, pages_with)
    if missing and _is_open(page, missing[0]):
        yield _found(page, missing[0], Proposal(missing[1], IMPORT_LOG_ODDS))


def _completions(history: History, pages_with: Finder) -> Iterator[Found]:
    """What the newest edits have left half done. Their rules use no name that may be missing."""
    own, newest = history.pages[0], history.placed[-1]
    places = chain(
        ((own, one) for one in wrapped(newest, own)),
        ((own, one) for one in missing_parameter(newest) if newest.page is own),
        (
            one
            for placed in history.placed
            for one in named_alike(placed, pages_with, history.pages)
        ),
        ((page, one) for page, new in history.members for one in initialised(new, page)),
        (
            (page, one)
            for _, new in history.members
            for page in pages_with(new.siblings[0])
            for one in new_arms(new, page)
        ),
    )
    for page, made in places:
        if found := _checked(history, page, narrowed(*made), CALL_LOG_ODDS, words_in(made.new)):
            yield found


def _mended_calls(history: History, pages_with: Finder, may_jump: bool) -> Iterator[Found]:
    """The calls of functions whose parameters have changed. Some can only be pointed to."""
    for change in history.signatures:
        name = change.definition.name
        for page in [change.definition.page] if change.definition.is_local else pages_with(name):
            lists = sorted(
                lists_named(page.scopes, name), key=lambda at: page.distance(at.start[0])
            )
            for listed in (one for one in lists if _is_open(page, one.start[0])):
                (line, column), is_here = listed.start, page is history.pages[0]
                for made in change.mended(page, listed):
                    if made and made.line in page.refused:
                        break
                    if made and (found := _checked(history, page, made, CALL_LOG_ODDS)):
                        yield found
                        break
                    if not made and may_jump and not (is_here and page.cursor in listed.rows):
                        stays = Proposal((page.lines[line],), JUMP_LOG_ODDS)
                        yield _found(page, line, stays)._replace(column=column)


def _renamed_uses(history: History, pages_with: Finder) -> Iterator[Found]:
    """Those of a renamed definition, outside its own file."""
    for old, definition in history.renamed_definitions:
        for page in pages_with(old) if not definition.is_local else ():
            lines = page.scopes.lines_with(old) if page is not definition.page else ()
            for at in sorted(lines, key=page.distance):
                splices = [
                    page.scopes.renamed(use, definition.word.text)
                    for use in page.scopes.words_on(at, old)
                    if not kind_of_text(use) and definition.is_meant_by(page, use)
                ]
                made = Rewritten(at, (page.lines[at],), (spliced(page.lines[at], splices),))
                if splices and (found := _checked(history, page, made, CALL_LOG_ODDS)):
                    yield found


def _checked(
    history: History, page: Page, made: Rewritten, log_odds: float, vouched: Sequence[str] = ()
) -> Found | None:
    line, old, new = made
    if line in page.refused or not (are_within_limits(old) and are_within_limits(new)):
        return None
    if does_harm(history.placed, history.changes, page, range(line, line + len(old)), new, vouched):
        return None
    site = replace(site_at(page, line, len(old)), proposals=(Proposal(new, log_odds),))
    return Found(page, line, site)


def _calls(history: History, pages: Sequence[Page]) -> Iterator[tuple[Page, int]]:
    """Where other calls would gain or lose an argument. That may be below the callee's line."""
    for change in dict.fromkeys(history.argument_changes.values()):
        for page, at in islice(_search(pages, partial(_holding, [[change.callee]])), MAX_HOLDERS):
            made = map(change.made_in, lists_opened_on(page.scopes, at))
            yield from ((page, one.line) for one in made if one)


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
