"""The next edit of one text, from any completer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from threading import Event

from midspan.core.completion import Completer, Request, Trigger
from midspan.core.edits.question import Edit, Lines
from midspan.core.edits.words import lines_of
from midspan.core.errors import MidspanError
from midspan.core.languages import language_of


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
    # Imported here, since the engine must load on a host without rapidfuzz and tree-sitter.
    from midspan.core.edits.page import Page
    from midspan.core.edits.search import Author, edit_requests, first_edit

    if any(isinstance(lines, str) for edit in history for lines in (edit.new, edit.above)):
        raise MidspanError("an edit's `new` and `above` are tuples of lines, not strings")
    page = Page(lines_of(text), max(0, line), language or language_of(PurePath(path)), path)
    authors = tuple(Author) if trigger is Trigger.INVOKED else (Author.RULES,)
    requests = edit_requests(history, [page], trigger, eagerness, authors)
    if not (edit := first_edit(completer, requests, cancel)):
        return None
    (_, change, *_), confidence = edit
    return NextEdit(change.start, change.new, confidence, len(change.old))
