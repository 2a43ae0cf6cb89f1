"""The next edit of one text, from any completer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from threading import Event
from typing import TYPE_CHECKING

from midspan.core.completion import Completer, Request, Trigger
from midspan.core.edits.page import Page
from midspan.core.edits.question import (
    MAX_SITES,
    Edit,
    EditQuestion,
    Lines,
    are_within_limits,
    shortened,
)
from midspan.core.edits.words import lines_of
from midspan.core.errors import MidspanError
from midspan.core.languages import language_of

if TYPE_CHECKING:
    from midspan.core.edits.sites import Found

AUTOMATIC_SITES = 4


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
    return next_edit_on(page, completer, history, trigger, eagerness, cancel)


def next_edit_on(
    page: Page,
    completer: Completer,
    history: Sequence[Edit],
    trigger: Trigger,
    eagerness: float,
    cancel: Event | None = None,
) -> NextEdit | None:
    request, places = edit_request(history, [page], trigger, eagerness)
    completion = completer.complete(request, cancel) if places else None
    if not (completion and (rewrite := completion.rewrite)):
        return None
    found = places[rewrite.site]
    return NextEdit(found.line, rewrite.lines, completion.confidence, len(found.site.old))


def edit_request(
    history: Sequence[Edit],
    pages: Sequence[Page],
    trigger: Trigger,
    eagerness: float,
    may_jump: bool = False,
) -> tuple[Request, list["Found"]]:
    """The request, and the place of each of its sites. The cursor is in the first page."""
    # Imported here, since the engine must load on a host without rapidfuzz and tree-sitter.
    from midspan.core.edits.proposals import History
    from midspan.core.edits.sites import find_sites

    short = [edit for edit in history if are_within_limits((edit.old, *edit.new))]
    recent = History([Edit(one.old, tuple(one.new), shortened(one.above)) for one in short], pages)
    own, limit = pages[0], MAX_SITES if trigger is Trigger.INVOKED else AUTOMATIC_SITES
    found = find_sites(recent, pages, limit, may_jump) if short else []
    question = EditQuestion(tuple(recent.edits), tuple(one.site for one in found))
    request = Request(
        "", "", own.language, trigger, eagerness=eagerness, path=own.path, next_edit=question
    )
    return request, found
