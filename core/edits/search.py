"""The requests that a search for the next edit makes of a completer, and reading their answers.

The rules propose rewrites, and the completer chooses one. Failing that, its model may write the
lines around a place anew, and one checked change is taken from those.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from enum import Enum, auto
from functools import partial
from threading import Event
from typing import NamedTuple

from midspan.core.completion import Completer, Request, Trigger
from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.page import Found, Page
from midspan.core.edits.question import (
    MAX_SITES,
    Edit,
    EditQuestion,
    Lines,
    Rewrite,
    Site,
    are_within_limits,
    shortened,
)
from midspan.core.edits.recent import RecentEdits
from midspan.core.edits.sites import find_sites
from midspan.core.edits.vetoes import is_harmless, is_pointless, strays

AUTOMATIC_SITES = 4
WINDOW_LINES = 21
"""Sweep's models were trained on windows of this height."""


class Author(Enum):
    RULES = auto()
    MODEL = auto()


class EditRequest(NamedTuple):
    request: Request
    read: Callable[[Rewrite], Found | None]
    """From the answer to a change, if that may be offered."""


def edit_requests(
    history: Sequence[Edit],
    pages: Sequence[Page],
    trigger: Trigger,
    eagerness: float,
    authors: Collection[Author],
    may_jump: bool = False,
) -> Iterator[EditRequest]:
    """Requests to be asked in turn, until one gives an edit. The cursor is in the first page."""
    if not (short := [edit for edit in history if are_within_limits((edit.old, *edit.new))]):
        return
    edits = [Edit(one.old, tuple(one.new), shortened(one.above)) for one in short]
    recent, own = RecentEdits(edits, pages), pages[0]
    request = Request("", "", own.language, trigger, eagerness=eagerness, path=own.path)
    limit = MAX_SITES if trigger is Trigger.INVOKED else AUTOMATIC_SITES
    if Author.RULES in authors and (found := find_sites(recent, limit, may_jump)):
        sites = tuple(one.page.site(one.change, one.proposals) for one in found)
        question = EditQuestion(tuple(recent.edits), sites)
        yield EditRequest(replace(request, next_edit=question), partial(_chosen, found))
    if Author.MODEL in authors and (question := _window_question(recent)).is_within_limits:
        yield EditRequest(replace(request, next_edit=question), partial(_written, recent))


def first_edit(
    completer: Completer, requests: Iterable[EditRequest], cancel: Event | None = None
) -> tuple[Found, float] | None:
    """Asks until a request gives an edit. Returns that, and the completer's confidence in it."""
    for request, read in requests:
        answer = completer.complete(request, cancel)
        if answer.rewrite and (found := read(answer.rewrite)):
            return found, answer.confidence
    return None


def _chosen(sites: Sequence[Found], rewrite: Rewrite) -> Found | None:
    if rewrite.site not in range(len(sites)):
        return None
    found = sites[rewrite.site]
    return found._replace(change=found.change._replace(new=rewrite.lines))


def _window(page: Page) -> range:
    """The lines that the model rewrites: around the nearest diagnostic, or else the cursor."""
    place = min(page.flagged, key=page.distance, default=page.cursor)
    start = max(0, min(place - WINDOW_LINES // 2, len(page.lines) - WINDOW_LINES))
    return range(start, min(start + WINDOW_LINES, len(page.lines)))


def _window_question(recent: RecentEdits) -> EditQuestion:
    page, window, latest = recent.page, _window(recent.page), recent.placed[-1]
    first, *rest = original = list(page.lines[window.start : window.stop])
    if latest.page is page and latest.line in window:
        at = latest.line - window.start
        original[at : at + len(latest.edit.new)] = [latest.edit.old]
    return EditQuestion(tuple(recent.edits), (Site(first, rest=tuple(rest)),), tuple(original))


def _written(recent: RecentEdits, rewrite: Rewrite) -> Found | None:
    """Of the model's changes that pass the checks, the smallest, and then the nearest."""
    page = recent.page
    changes = _changes(page, rewrite.lines)
    for change in sorted(changes, key=lambda one: (len(one.old), page.distance(one.start))):
        narrowed = change.narrowed()
        if (
            not any(line in page.refused for line in change.old_rows)
            and is_harmless(recent, page, narrowed)
            and not is_pointless(recent.edits, page.site(narrowed), narrowed.new)
            and not strays(recent, page, change)
        ):
            return Found(page, change)
    return None


def _changes(page: Page, written: Lines) -> Iterator[LineChange]:
    """Each changed line, each changed block, and all as one, since one may need another."""
    window = _window(page)
    blocks = list(_changed_blocks(page.lines[window.start : window.stop], written))
    for i, j, k, m in blocks:
        if j - i == m - k:
            yield from (page.change(window[i + n], [written[k + n]]) for n in range(j - i))
    if len(blocks) > 1:
        (i, _, k, _), (_, j, _, m) = blocks[0], blocks[-1]
        blocks.append((i, j, k, m))
    yield from (page.change(window[i], written[k:m], j - i) for i, j, k, m in blocks)


def _changed_blocks(old: Sequence[str], new: Lines) -> Iterator[tuple[int, int, int, int]]:
    """As in difflib, `old[i:j]` becomes `new[k:m]`. Trailing spaces are no change."""
    sides = [line.rstrip() for line in old], [line.rstrip() for line in new]
    for tag, i, j, k, m in SequenceMatcher(None, *sides, autojunk=False).get_opcodes():
        if j == len(old):
            # At the window's end, a model that stops early or late has not deleted or added lines.
            if tag == "replace":
                count = min(j - i, m - k)
                yield i, i + count, k, k + count
        elif tag == "insert":
            # It counts as a rewrite of the line above it, or else of the one below.
            yield (i - 1, j, k - 1, m) if i else (0, 1, 0, m + 1)
        elif tag != "equal":
            yield i, j, k, m
