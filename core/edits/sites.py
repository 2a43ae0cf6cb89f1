"""Where the next edit may be: what must follow from the last ones, and then the guesses."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, repeat
from typing import NamedTuple

from midspan.core.edits.blocks import wrapped
from midspan.core.edits.calls import further_keywords
from midspan.core.edits.candidates import candidates
from midspan.core.edits.lists import lists_named
from midspan.core.edits.members import initialised, missing_parameter, new_arms, new_member
from midspan.core.edits.missing_imports import missing_import, superseded_imports
from midspan.core.edits.page import Finder, Page, PlacedEdit
from midspan.core.edits.proposals import History, propose, site_at
from midspan.core.edits.question import (
    MAX_LINES,
    Lines,
    Proposal,
    Site,
    are_within_limits,
)
from midspan.core.edits.referents import kind_of_text
from midspan.core.edits.vetoes import does_harm, is_pointless
from midspan.core.edits.words import Rewritten, narrowed, spliced, words_in
from midspan.core.scopes import VARIABLE

LIKELY_LOG_ODDS = -1.5
IMPORT_LOG_ODDS, CERTAIN_LOG_ODDS, FOLLOWING_LOG_ODDS, JUMP_LOG_ODDS = 1.5, 2.0, 1.0, 0.0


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
    # A client that takes no jumps may not open files either, and must still get the rest.
    return sites if may_jump else sorted(sites, key=lambda one: one.page not in pages)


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
        """The cursor's line, then by distance the likely and the fairly likely, then long shots."""
        page, at, (best, *_) = one
        if best.log_odds > LIKELY_LOG_ODDS or (page is own and at == page.cursor):
            is_plain, distance = _nearness(page, at)
            return 0, pages.index(page), is_plain, is_plain and best.log_odds < 0, distance
        return 1, at not in page.flagged, -best.log_odds, pages.index(page), page.distance(at)

    ranked = sorted((one for one in proposed if one[2]), key=rank)
    likely = sum(not rank(one)[0] for one in ranked)
    near = sum(rank(one)[:2] == (0, 0) for one in ranked)
    guessed = (_harmless(history, *one) for one in ranked[: likely + limit // 2][: 2 * limit])
    yield from islice(guessed, min(near, limit - 1))
    yield from first_of(
        chain(_rest_of_renames(history, pages[1:]), _renamed_uses(history, pages_with))
    )
    yield from guessed


def passes_checks(history: History, page: Page, line: int, count: int, new: Lines) -> bool:
    """Whether `new` may be offered in place of `count` lines, whoever wrote it."""
    made = narrowed(line, page.lines[line : line + count], new)
    found = _checked(history, page, made)
    return found is not None and not is_pointless(history.edits, found.site, made.new)


def _found(page: Page, at: int, *proposals: Proposal) -> Found:
    fitting = tuple(one for one in proposals if are_within_limits(one.lines))
    return Found(page, at, replace(site_at(page, at), proposals=fitting))


def _may_be_sent(found: Found, own: Page) -> bool:
    """A site carries the lines around it, and another file's credentials must stay there."""
    first, last = found.line - MAX_LINES, found.line + len(found.site.rest) + MAX_LINES
    return found.page is own or not any(first <= at <= last for at in found.page.credential_lines)


def _harmless(history: History, page: Page, at: int, proposals: list[Proposal]) -> Found:
    is_harmful = partial(does_harm, history.placed, history.changes, page, range(at, at + 1))
    # Each check costs a parse, which a runner-up must be worth.
    worthy = (one for one in proposals if one is proposals[0] or one.log_odds > LIKELY_LOG_ODDS)
    return _found(page, at, *(one for one in worthy if not is_harmful(one.lines)))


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
                if one.placed.page is page and page.is_open(at)
                for use in scopes.words_on(at, name)
                if use.role in VARIABLE and scopes.binding(use, new.text) == one.binding
            ]
            renamed = Proposal((spliced(page.lines[at], splices),), CERTAIN_LOG_ODDS)
            found = _found(page, at, renamed)
            if splices and found.site.proposals:
                yield found


def _import_site(newest: PlacedEdit, page: Page, pages_with: Finder) -> Iterator[Found]:
    missing = newest.page is page and missing_import(newest, pages_with)
    if missing and page.is_open(missing[0]):
        yield _found(page, missing[0], Proposal(missing[1], IMPORT_LOG_ODDS))


def _completions(history: History, pages_with: Finder) -> Iterator[Found]:
    """Their rules use no name that may be missing."""
    for page, made in _left_half_done(history, pages_with):
        if found := _checked(history, page, narrowed(*made), words_in(made.new)):
            yield found


def _left_half_done(history: History, pages_with: Finder) -> Iterator[tuple[Page, Rewritten]]:
    own, newest = history.pages[0], history.placed[-1]
    yield from zip(repeat(own), wrapped(newest, own))
    for placed in (one for one in history.placed[::-1] if one.page in history.pages):
        page = placed.page
        yield from zip(repeat(page), chain(missing_parameter(placed), superseded_imports(placed)))
        yield from further_keywords(placed, pages_with, history.pages)
        if member := new_member(placed):
            yield from zip(repeat(page), initialised(member, page))
            for other in pages_with(member.siblings[0]) if member.is_variant else ():
                yield from zip(repeat(other), new_arms(member, other))


def _mended_calls(history: History, pages_with: Finder, may_jump: bool) -> Iterator[Found]:
    """The calls of functions whose parameters have changed. Some can only be pointed to."""
    for change in history.signatures:
        target = change.target
        for page in [target.page] if target.is_local else pages_with(target.name):
            lists = [
                one for one in lists_named(page.scopes, target.name) if change.concerns(page, one)
            ]
            for listed in sorted(lists, key=lambda one: page.distance(one.start[0])):
                if made := change.mended(listed):
                    yield from filter(None, [_checked(history, page, made)])
                    continue
                line, column = change.first_difference(listed)
                is_here = page is history.pages[0] and page.cursor in listed.rows
                if may_jump and page.is_open(line) and not is_here:
                    stays = Proposal((page.lines[line],), JUMP_LOG_ODDS)
                    yield _found(page, line, stays)._replace(column=column)


def _renamed_uses(history: History, pages_with: Finder) -> Iterator[Found]:
    """Those of a renamed definition, outside its own file."""
    for old, target in history.renamed_definitions:
        for page in pages_with(old) if not target.is_local else ():
            lines = page.scopes.lines_with(old) if page is not target.page else ()
            for at in sorted(lines, key=page.distance):
                splices = [
                    page.scopes.renamed(use, target.word.text)
                    for use in page.scopes.words_on(at, old)
                    if not kind_of_text(use) and target.is_meant_by(page, use)
                ]
                made = Rewritten(at, (page.lines[at],), (spliced(page.lines[at], splices),))
                if splices and (found := _checked(history, page, made)):
                    yield found


def _checked(
    history: History, page: Page, made: Rewritten, vouched: Sequence[str] = ()
) -> Found | None:
    line, old, new = made
    if old == new or line in page.refused:
        return None
    if not (are_within_limits(old) and are_within_limits(new)):
        return None
    if does_harm(history.placed, history.changes, page, range(line, line + len(old)), new, vouched):
        return None
    site = replace(site_at(page, line, len(old)), proposals=(Proposal(new, FOLLOWING_LOG_ODDS),))
    return Found(page, line, site)


def _nearness(page: Page, at: int) -> tuple[bool, float]:
    """A line with an error goes before all but the cursor's."""
    return at not in page.flagged and at != page.cursor, page.distance(at)
