"""Follows the open documents line by line, for the history of edits and the offers made."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from lsprotocol import types

from midspan.core.edits.edit_history import EditHistory
from midspan.core.edits.line_changes import LINES_ABOVE, LineChange, is_by_hand
from midspan.core.edits.page import Page
from midspan.core.edits.words import lines_of
from midspan.core.errors import MidspanError
from midspan.core.paths import Stamp, on_this_system, stamp_of
from midspan.core.source_text import read_source
from midspan.lsp.edit_offers import Offers
from midspan.lsp.workspace import OpenFile, Workspace, document_key

MAX_WATCHED_CHARS = 4_000_000
MAX_CHANGES_AT_ONCE = 256
MAX_CHANGED_CHARS = 20_000
"""Of the lines that a range touches: a keystroke in minified code must not copy them."""


@dataclass
class Known:
    uri: str
    version: int
    on_disk: Stamp
    page: Page | None = None
    """As the last search saw it. Its syntax tree saves the next one most of a parse."""
    is_ignored: bool = True
    """Whether git ignored the file when it was last asked."""
    git_asked_at_s: float = -math.inf


class EditWatcher:
    def __init__(self, workspace: Workspace, is_on: Callable[[OpenFile], bool]) -> None:
        self.history, self.offers = EditHistory(), Offers()
        self.known: dict[str, Known] = {}
        self._workspace, self._is_on = workspace, is_on

    def is_watched(self, document: str) -> bool:
        file = self._workspace.files.get(document)
        has_text = file and file.text is not None and len(file.text) <= MAX_WATCHED_CHARS
        return bool(file and has_text and document in self.known and self._is_on(file))

    def opened(self, item: types.TextDocumentItem) -> None:
        key = document_key(item.uri)
        if key in self.known:  # Otherwise an offer that led to the file stands.
            self.closed(key)
        if file := self._workspace.files.get(key):
            self.known[key] = Known(item.uri, item.version, _stamp(file))

    def closed(self, document: str) -> None:
        self.known.pop(document, None)
        self.forget(document.__eq__)

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        self.history.forget(is_gone)
        self.offers.forget(is_gone)

    def edit(
        self, file: OpenFile, version: int, changes: Sequence[types.TextDocumentContentChangeEvent]
    ) -> None:
        """Make the changes in the workspace, and note what they did."""
        if known := self.known.get(file.key):
            known.version = version
        is_followed = len(changes) <= MAX_CHANGES_AT_ONCE and self.is_watched(file.key)
        wholes: list[LineChange] = []
        for change in changes:
            if not is_followed:
                self._workspace.edit(file, [change])
            elif whole := self._follow(file, change):
                wholes.append(whole)
            else:
                is_followed = False
        if not (is_followed and known):
            self.forget(file.key.__eq__)
            return
        made = [part for whole in wholes for part in whole.parts()]
        self.history.record(file.key, made, is_by_hand(made) and not _is_reload(file, known))
        for whole in wholes:
            self.offers.follow(file.key, whole)

    def _follow(
        self, file: OpenFile, change: types.TextDocumentContentChangeEvent
    ) -> LineChange | None:
        """Make one change, and return it as whole lines unless those are too long."""
        text = file.text
        assert text is not None
        start, end, limit = 0, text.last_line, math.inf
        if isinstance(change, types.TextDocumentContentChangePartial):
            start, end = sorted(min(at.line, end) for at in (change.range.start, change.range.end))
            limit = MAX_CHANGED_CHARS * (end - start + 1)
        top, first = (text.offset_at(max(0, line), 0) for line in (start - LINES_ABOVE, start))
        last = text.offset_at(end, 4 * len(text))
        before = lines_of(text.slice(top, last)) if last - top <= limit else None
        chars_after, above = len(text) - last, min(start, LINES_ABOVE)
        self._workspace.edit(file, [change])
        if before is None or file.text is None:
            return None
        new = lines_of(file.text.slice(first, len(file.text) - chars_after))
        return LineChange(start, tuple(before[above:]), tuple(new), tuple(before[:above]))


def _is_reload(file: OpenFile, known: Known) -> bool:
    """A reload arrives like any edit. It shows in a changed file that the text now equals."""
    stamp, path = _stamp(file), on_this_system(file.path)
    has_changed, known.on_disk = stamp != known.on_disk, stamp
    if has_changed and path and file.text is not None:
        with suppress(OSError, MidspanError):
            if path.is_file() and path.stat().st_size <= 4 * len(file.text) + 4:
                return lines_of(read_source(path)) == lines_of(file.text.slice(0, len(file.text)))
    return False


def _stamp(file: OpenFile) -> Stamp:
    path = on_this_system(file.path)
    return stamp_of(path) if path else None
