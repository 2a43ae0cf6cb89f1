"""The user's last edits, merged from keystrokes. They stay in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from midspan.core.edits.line_changes import MAX_LINES_BY_HAND, LineChange
from midspan.core.edits.question import Edit, Lines
from midspan.core.edits.words import words_in

MAX_ENTRIES = 48
MAX_ENTRY_CHARS = 8000
MAX_NEW_LINES = 3
MAX_DRIFT_LINES = 3


@dataclass(eq=False)
class _Entry:
    document: str
    change: LineChange
    typed_at: int | None
    """The line that the last message touched, if it touched this entry."""

    def takes(self, change: LineChange) -> bool:
        """A later change within lines just written is an edit of its own, as a rename is."""
        own, stop = self.change, change.old_rows.stop
        if len(own.old) == len(own.new) == len(change.old) == len(change.new) == 1:
            return own.start == change.start
        if not (own.old or change.new) and own.start <= change.start and stop <= own.stop:
            return True
        if self.typed_at is None:
            return False
        if change.old:
            return bool(own.new) and change.start <= self.typed_at < stop
        is_adjacent = change.start == own.stop and not (own.old and own.new)
        return is_adjacent or own.start < change.start < own.stop


class EditHistory:
    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def record(self, document: str, changes: Sequence[LineChange], is_by_hand: bool) -> None:
        """Take one message's changes. Those not made by hand can only move or undo entries."""
        touched = [self._record(document, change, is_by_hand) for change in changes]
        for entry in self._entries:
            entry.typed_at = entry.typed_at if entry in touched else None
        del self._entries[:-MAX_ENTRIES]

    @property
    def documents(self) -> set[str]:
        return {entry.document for entry in self._entries}

    def edits(self, is_wanted: Callable[[str], bool]) -> list[tuple[str, Edit]]:
        """Oldest first, each with its document."""
        entries = (entry for entry in self._entries if is_wanted(entry.document))
        return [(entry.document, edit) for entry in entries for edit in as_edits(entry.change)]

    def is_being_typed(self, document: str, line: int) -> bool:
        return any((e.document, e.typed_at) == (document, line) for e in self._entries)

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        self._entries = [entry for entry in self._entries if not is_gone(entry.document)]

    def _record(self, document: str, change: LineChange, is_by_hand: bool) -> _Entry | None:
        own = [entry for entry in reversed(self._entries) if entry.document == document]
        taker = next((entry for entry in own if entry.takes(change)), None)
        whole = _followed_by(taker.change, change) if taker else change
        undone = next((entry for entry in own if _undoes(whole, entry.change)), None)
        for entry in own:
            entry.change = entry.change._replace(start=change.moved(entry.change.start))
            entry.typed_at = entry.typed_at and change.moved(entry.typed_at)
        is_kept = not undone and whole.old != whole.new
        if is_kept and not is_by_hand:
            return None
        self._entries = [entry for entry in self._entries if entry not in (taker, undone)]
        if not is_kept or sum(map(len, whole.old + whole.new)) > MAX_ENTRY_CHARS:
            return None
        self._entries.append(_Entry(document, whole, max(change.start, change.stop - 1)))
        return self._entries[-1]


def _followed_by(first: LineChange, then: LineChange) -> LineChange:
    """Merge two changes. They must overlap or touch, so that no line between is unknown."""
    lead, rest = then.start - first.start, then.old_rows.stop - first.stop
    old = then.old[: max(0, -lead)] + first.old + then.old[len(then.old) - max(0, rest) :]
    new = first.new[: max(0, lead)] + then.new + first.new[len(first.new) - max(0, -rest) :]
    upper = first if lead >= 0 else then
    return LineChange(upper.start, old, new, upper.above).trimmed()


def _undoes(change: LineChange, earlier: LineChange) -> bool:
    """The places may differ a little, as deleting and restoring lines can shift an entry."""
    is_there = abs(change.start - earlier.start) <= MAX_DRIFT_LINES
    return is_there and (change.old, change.new) == (earlier.new, earlier.old)


def as_edits(change: LineChange) -> Iterator[Edit]:
    """Splits a change into edits of single lines. One that cannot be split so gives none."""
    _, old, new, above = change
    if words_in(old) == words_in(new) or (len(old) != len(new) and change.is_cosmetic):
        return
    if not old:
        # Of a longer stretch of new code, only the last line says what comes next.
        last = max(at for at, line in enumerate(new) if line.strip())
        count = len(new) if _is_list(new) else MAX_NEW_LINES - 1
        first = 0 if last < count else last
        *higher, anchor = (*above, *new[:first])[-len(above) - 1 :] or ("",)
        yield Edit(anchor, (anchor, *new[first : first + count]), tuple(higher))
    elif not new and (len(old) <= MAX_NEW_LINES or _is_list(old)):
        yield from (Edit(line, (), above) for line in old if line.strip())
    elif len(old) == len(new):
        for at, (before, after) in enumerate(zip(old, new, strict=True)):
            if words_in([before]) != words_in([after]):
                yield Edit(before, (after,) if after.strip() else (), (*above, *new[:at])[at:])
    elif len(old) == 1 and len(new) <= MAX_NEW_LINES:
        yield Edit(old[0], new, above)
    elif new and _is_list(old) and _is_list(new):
        yield Edit(" ".join([old[0], *map(str.strip, old[1:])]), new, above)


def _is_list(lines: Lines) -> bool:
    """Whether they break only between a list's items, so that they mean the same on one line."""
    breaks = (a.endswith((",", "(")) or b.lstrip().startswith(")") for a, b in pairwise(lines))
    return len(lines) <= MAX_LINES_BY_HAND and all(breaks)
