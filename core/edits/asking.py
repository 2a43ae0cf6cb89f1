"""The next edit of one text, from any completer."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from pathlib import PurePath
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

from midspan.core.completion import Completer, Request, Trigger
from midspan.core.edits.page import Page
from midspan.core.edits.question import (
    MAX_SITES,
    Edit,
    EditQuestion,
    Lines,
    Rewrite,
    are_within_limits,
    shortened,
)
from midspan.core.edits.words import lines_of
from midspan.core.errors import MidspanError
from midspan.core.languages import language_of

if TYPE_CHECKING:
    from midspan.core.edits.sites import Found

AUTOMATIC_SITES = 4


class Author(Enum):
    """Who writes an edit."""

    RULES = auto()
    MODEL = auto()


class EditRequest(NamedTuple):
    request: Request
    read: Callable[[Rewrite], tuple["Found", Lines] | None]
    """From the answer to a place and its new lines, if they may be offered."""


@dataclass(frozen=True)
class NextEdit:
    line: int
    """From 0."""
    new: Lines
    """Empty for a deletion."""
    confidence: float
    replaced: int = 1
    """How many lines `new` replaces, from `line` on."""


def next_edit(
    completer: Completer,
    text: str,
    history: Sequence[Edit],
    line: int = 0,
    *,
    language: str = "",
    path: str = "",
    trigger: Trigger = Trigger.AUTOMATIC,
    eagerness: float = Request.eagerness,
    cancel: Event | None = None,
) -> NextEdit | None:
    """What follows from `history`, which `text` already shows, with the cursor on `line`."""
    if any(isinstance(lines, str) for edit in history for lines in (edit.new, edit.above)):
        raise MidspanError("an edit's `new` and `above` are tuples of lines, not strings")
    page = Page(lines_of(text), max(0, line), language or language_of(PurePath(path)), path)
    authors = tuple(Author) if trigger is Trigger.INVOKED else (Author.RULES,)
    return next_edit_on(page, completer, history, trigger, eagerness, cancel, authors)


def next_edit_on(
    page: Page,
    completer: Completer,
    history: Sequence[Edit],
    trigger: Trigger,
    eagerness: float,
    cancel: Event | None = None,
    authors: Collection[Author] = (Author.RULES,),
) -> NextEdit | None:
    for request, read in edit_requests(history, [page], trigger, eagerness, authors):
        completion = completer.complete(request, cancel)
        if completion.rewrite and (edit := read(completion.rewrite)):
            found, new = edit
            return NextEdit(found.line, new, completion.confidence, len(found.site.old))
    return None


def edit_requests(
    history: Sequence[Edit],
    pages: Sequence[Page],
    trigger: Trigger,
    eagerness: float,
    authors: Collection[Author],
    may_jump: bool = False,
) -> Iterator[EditRequest]:
    """To be asked in turn, until one gives an edit. The cursor is in the first page."""
    # Imported here, since the engine must load on a host without rapidfuzz and tree-sitter.
    from midspan.core.edits.proposals import History
    from midspan.core.edits.sites import find_sites
    from midspan.core.edits.writing import window_question, written_edit

    if not (short := [edit for edit in history if are_within_limits((edit.old, *edit.new))]):
        return
    recent = History([Edit(one.old, tuple(one.new), shortened(one.above)) for one in short], pages)
    own, limit = pages[0], MAX_SITES if trigger is Trigger.INVOKED else AUTOMATIC_SITES
    request = Request("", "", own.language, trigger, eagerness=eagerness, path=own.path)
    if Author.RULES in authors and (found := find_sites(recent, pages, limit, may_jump)):
        question = EditQuestion(tuple(recent.edits), tuple(one.site for one in found))
        yield EditRequest(replace(request, next_edit=question), partial(_chosen, found))
    if Author.MODEL in authors and (window := window_question(recent, own)):
        yield EditRequest(replace(request, next_edit=window), partial(written_edit, recent, own))


def _chosen(found: Sequence["Found"], rewrite: Rewrite) -> tuple["Found", Lines] | None:
    return (found[rewrite.site], rewrite.lines) if rewrite.site in range(len(found)) else None
