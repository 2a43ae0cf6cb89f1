"""Where the next edit may be: what must follow from the last ones, and then the guesses."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice

from midspan.core.edits.blocks import wrapped
from midspan.core.edits.calls import further_keywords
from midspan.core.edits.candidates import candidates
from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.lists import lists_named
from midspan.core.edits.members import initialised, missing_parameter, new_arms, new_member
from midspan.core.edits.missing_imports import missing_import, superseded_imports
from midspan.core.edits.page import Found, Page
from midspan.core.edits.proposals import propose
from midspan.core.edits.question import MAX_LINES, Proposal, are_within_limits
from midspan.core.edits.recent import RecentEdits
from midspan.core.edits.vetoes import is_harmless
from midspan.core.edits.words import spliced

LIKELY_LOG_ODDS = -1.5
IMPORT_LOG_ODDS, CERTAIN_LOG_ODDS, FOLLOWING_LOG_ODDS, JUMP_LOG_ODDS = 1.5, 2.0, 1.0, 0.0


def find_sites(recent: RecentEdits, limit: int, may_jump: bool) -> list[Found]:
    """The changes that may follow, best first. None is needed after one that is certain."""
    sites: list[Found] = []
    for one in filter(partial(_may_be_sent, recent), _in_order(recent, limit, may_jump)):
        sites.append(one)
        if len(sites) == limit or one.proposals[0].log_odds >= CERTAIN_LOG_ODDS:
            break
    # A client that takes no jumps may not open files either, and must still get the rest.
    return sites if may_jump else sorted(sites, key=lambda one: one.page not in recent.pages)


def _in_order(recent: RecentEdits, limit: int, may_jump: bool) -> Iterator[Found]:
    def first_of(*sites: Iterator[Found]) -> Iterator[Found]:
        return islice(filter(partial(_may_be_sent, recent), chain(*sites)), 1)

    own, *others = recent.pages
    yield from _rest_of_renames(recent, [own])
    yield from _import(recent)
    yield from first_of(_completions(recent))
    yield from first_of(_mended_calls(recent, may_jump))
    likely, long_shots = _guesses(recent)
    guesses = [*likely, *long_shots[: limit // 2]][: 2 * limit]
    # The guesses in this file leave room for a rename in another.
    near = min(sum(one.page is own for one in likely), limit - 1)
    yield from _without_harm(recent, guesses[:near])
    yield from first_of(_rest_of_renames(recent, others), _renamed_uses(recent))
    yield from _without_harm(recent, guesses[near:])


def _may_be_sent(recent: RecentEdits, found: Found) -> bool:
    """A site carries the lines around it, and another file's credentials must stay there."""
    rows = found.change.old_rows
    around = range(rows.start - MAX_LINES, rows.stop + MAX_LINES)
    is_secret = found.page is not recent.page and found.page.credential_lines.intersection(around)
    return are_within_limits(found.change.new) and not is_secret


def _found(page: Page, change: LineChange, log_odds: float, column: int = 0) -> Found:
    return Found(page, change, [Proposal(change.new, log_odds)], column)


def _rest_of_renames(recent: RecentEdits, pages: Sequence[Page]) -> Iterator[Found]:
    """The uses that a renamed variable still has under its old name, the newest rename's first."""
    renames = [one for one in recent.renames[::-1] if one.placed.page in pages and one.is_certain]
    for rename in renames:
        page, scopes = rename.placed.page, rename.scopes
        assert rename.binding
        lines = filter(page.is_open, scopes.lines_with(rename.old, rename.binding.home))
        for at in sorted(lines, key=partial(_nearness, page)):
            splices = [part for one in renames if one.scopes is scopes for part in one.made_on(at)]
            if splices:
                change = page.change(at, [spliced(page.lines[at], splices)])
                yield _found(page, change, CERTAIN_LOG_ODDS)


def _import(recent: RecentEdits) -> Iterator[Found]:
    newest = recent.placed[-1]
    change = missing_import(newest, recent.pages_with) if newest.page is recent.page else None
    if change and recent.page.is_open(change.start):
        yield _found(recent.page, change, IMPORT_LOG_ODDS)


def _completions(recent: RecentEdits) -> Iterator[Found]:
    for page, whole in _left_half_done(recent):
        if is_harmless(recent, page, change := whole.narrowed(), names_exist=True):
            yield _found(page, change, FOLLOWING_LOG_ODDS)


def _left_half_done(recent: RecentEdits) -> Iterator[tuple[Page, LineChange]]:
    yield from ((recent.page, one) for one in wrapped(recent.placed[-1], recent.page))
    for placed in (one for one in recent.placed[::-1] if one.page in recent.pages):
        page = placed.page
        yield from ((page, one) for one in missing_parameter(placed))
        yield from ((page, one) for one in superseded_imports(placed))
        yield from further_keywords(placed, recent.pages_with, recent.pages)
        if member := new_member(placed):
            yield from ((page, one) for one in initialised(member, page))
            for other in recent.pages_with(member.siblings[0]) if member.is_variant else ():
                yield from ((other, one) for one in new_arms(member, other))


def _mended_calls(recent: RecentEdits, may_jump: bool) -> Iterator[Found]:
    """The calls of functions whose parameters have changed. Some can only be pointed to."""
    for signature in recent.signatures:
        target = signature.target
        for page in [target.page] if target.is_local else recent.pages_with(target.name):
            lists = filter(partial(signature.concerns, page), lists_named(page.scopes, target.name))
            for listed in sorted(lists, key=lambda one: page.distance(one.start[0])):
                line, column = signature.first_difference(listed)
                is_here = page is recent.page and page.cursor in listed.rows
                if change := signature.mended(listed):
                    if is_harmless(recent, page, change):
                        yield _found(page, change, FOLLOWING_LOG_ODDS)
                elif may_jump and page.is_open(line) and not is_here:
                    yield _found(page, page.change(line, [page.lines[line]]), JUMP_LOG_ODDS, column)


def _renamed_uses(recent: RecentEdits) -> Iterator[Found]:
    """The uses of a renamed definition, outside its own file."""
    for old, target in recent.renamed_definitions():
        for page in recent.pages_with(old) if not target.is_local else ():
            lines = page.scopes.lines_with(old) if page is not target.page else ()
            for at in sorted(lines, key=page.distance):
                splices = [
                    page.scopes.renamed(use, target.word.text)
                    for use in page.scopes.words_on(at, old)
                    if not use.prose and target.is_meant_by(page, use)
                ]
                change = page.change(at, [spliced(page.lines[at], splices)])
                if is_harmless(recent, page, change):
                    yield _found(page, change, FOLLOWING_LOG_ODDS)


def _guesses(recent: RecentEdits) -> tuple[list[Found], list[Found]]:
    """The likely ones by their distance, and the long shots by their odds."""
    likely, long_shots = [], []
    for page, at in candidates(recent):
        if proposals := propose(recent, page, at):
            found = Found(page, page.change(at, proposals[0].lines), proposals)
            log_odds, file = proposals[0].log_odds, recent.pages.index(page)
            is_plain, distance = _nearness(page, at)
            if log_odds > LIKELY_LOG_ODDS or (page is recent.page and at == page.cursor):
                likely.append(((file, is_plain, is_plain and log_odds < 0, distance), found))
            else:
                long_shots.append(((at not in page.flagged, -log_odds, file, distance), found))
    return _by_rank(likely), _by_rank(long_shots)


def _by_rank(ranked: Iterable[tuple[tuple[float, ...], Found]]) -> list[Found]:
    return [found for _, found in sorted(ranked, key=lambda one: one[0])]


def _without_harm(recent: RecentEdits, guesses: Sequence[Found]) -> Iterator[Found]:
    for page, change, (best, *others), *_ in guesses:
        # Each check costs a parse, which a runner-up must be worth.
        worthy = [best, *(one for one in others if one.log_odds > LIKELY_LOG_ODDS)]
        kept = [one for one in worthy if is_harmless(recent, page, change._replace(new=one.lines))]
        if kept:
            yield Found(page, change, kept)


def _nearness(page: Page, at: int) -> tuple[bool, float]:
    """A line with an error goes before all but the cursor's."""
    return at not in page.flagged and at != page.cursor, page.distance(at)
