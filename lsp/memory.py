"""Recent answers, reused while the user types through one or backspaces into it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from midspan.arena.ledger import TextAround
from midspan.core.completion import Cost, Trigger
from midspan.core.insertion_rules import glues, takes_indenting_tab
from midspan.lsp.document import LINE_END
from midspan.lsp.place import CLOSERS, Place

MAX_ANSWERS = 256
MAX_ACCEPTS = 8
FIRST_KEYS = 4
LANDED_CHARS = 80
"""This much of an accepted text is looked for in the document, to see that it got there."""
MAX_AUTO_CLOSED = 8
MAX_INDENT_CHARS = 200
DELETED = "This was accepted here and then deleted, so it comes only when asked for"


@dataclass(frozen=True)
class Suggestion:
    id: str
    """It stays the same while the user types through the text."""
    text: str


@dataclass(frozen=True)
class Suggestions:
    items: tuple[Suggestion, ...] = ()
    """Best first."""
    reason: str = ""
    """Why there are none."""
    source: Literal["model", "memory", "none"] = "none"
    cost: Cost = Cost()  # noqa: RUF009 (it is frozen)
    prompt: str = ""
    continuations: tuple[tuple[str, float], ...] = ()


@dataclass(eq=False)
class Entry:
    place: Place
    trigger: Trigger
    found: Suggestions
    awaits_block: bool = False
    """Whether it was cut to its first line to come sooner, and the rest is yet to be asked for."""
    extends: str = ""
    """The id of the first line that this is the whole block of, if any."""

    def __post_init__(self) -> None:
        self.texts = "".join(each.text for each in self.found.items)

    def rests_at(self, place: Place) -> tuple[Suggestion, ...]:
        """What is left of the suggestions that agree with what was typed since."""
        typed = place.typed_since(self.place)
        if typed is None:
            return ()
        if (place.max_lines, place.snippets) != (self.place.max_lines, self.place.snippets):
            return ()
        # Typing the `(` of `len(xs)` makes most editors add the `)` at once.
        closers = place.inserted_since(self.place, MAX_AUTO_CLOSED if typed else 0)
        if closers is None or set(closers) - set(CLOSERS.values()):
            return ()
        rests = []
        for each in self.found.items:
            if each.text.startswith(typed) and each.text.endswith(closers):
                rest = each.text[len(typed) : len(each.text) - len(closers)]
                if not rest:  # The editor may ask before it says that this one was accepted.
                    break
                if not typed or _may_be_offered(rest, place):
                    rests.append(Suggestion(each.id, rest))
        return tuple(rests)


class Memory:
    def __init__(self) -> None:
        self._entries: list[Entry] = []
        """The newest first."""
        self._accepts: list[tuple[int, Place]] = []
        """The offset where each accepted text starts, and the cursor after it."""

    def remember(self, entry: Entry) -> None:
        entry.found = replace(entry.found, source="memory", cost=Cost(), prompt="")
        self._entries = [entry, *self._entries[: MAX_ANSWERS - 1]]

    def first_line(self, shown: Suggestions) -> Entry | None:
        """The entry behind `shown`, if it awaits its block."""
        waiting = (entry for entry in self._entries if entry.awaits_block and shown.items)
        return next((each for each in waiting if each.found.items[0].id == shown.items[0].id), None)

    def extend(self, first: Entry, block: Suggestions) -> None:
        """What is already shown never changes, so a block that starts otherwise is dropped."""
        first.awaits_block, shown = False, first.found.items[0]
        longer = next((each for each in block.items if each.text.startswith(shown.text)), shown)
        if longer.text != shown.text and first in self._entries:
            whole = Suggestions((longer,))
            self.remember(Entry(first.place, Trigger.AUTOMATIC, whole, extends=shown.id))

    def forget(self, document: str) -> None:
        self.forget_answers(lambda at: at.document == document)
        self._accepts = [(start, at) for start, at in self._accepts if at.document != document]

    def forget_answers(self, is_stale: Callable[[Place], bool]) -> None:
        self._entries = [entry for entry in self._entries if not is_stale(entry.place)]

    def recall(self, place: Place, trigger: Trigger = Trigger.AUTOMATIC) -> Suggestions | None:
        """What is left of the newest answer that still fits. Someone who asks is owed the best
        guess, so neither an automatic answer nor silence will do for an invoked request."""
        silence = None
        for entry in self._entries_before(place):
            if trigger is Trigger.INVOKED and entry.trigger is not Trigger.INVOKED:
                continue
            if rests := entry.rests_at(place):
                ways = _after(entry.found.continuations, place.typed_since(entry.place) or "")
                return replace(entry.found, items=rests, continuations=ways)
            if not entry.found.items and place.is_same(entry.place):
                silence = entry.found
        return None if trigger is Trigger.INVOKED else silence

    def accept(self, suggestion_id: str, chars_left: int, text_around: TextAround) -> None:
        """Accepting all of a suggestion also drops the others that were offered for its place."""
        offers = {each.id: (one, each.text) for one in self._entries for each in one.found.items}
        if suggestion_id not in offers:
            return
        entry, text = offers[suggestion_id]
        after = entry.place.after_typing(text[: max(0, len(text) - chars_left)])
        ending = after.prefix[-min(after.offset, LANDED_CHARS) :]
        if ending in (text_around(after.document, after.offset) or ""):
            self._accepts = [*self._accepts, (entry.place.offset, after)][-MAX_ACCEPTS:]
        if not chars_left:
            for rival in self._entries_before(after):
                is_own = rival.place.offset == after.offset or rival.extends == suggestion_id
                if not is_own and rival.rests_at(after):
                    self._entries.remove(rival)

    def is_after_accept(self, place: Place) -> bool:
        return any(place.typed_since(after) == "" for _, after in self._accepts)

    def unless_deleted(self, found: Suggestions, place: Place, trigger: Trigger) -> Suggestions:
        """`found` without what was accepted here and then deleted, until the user asks for it."""
        for start, after in list(self._accepts):
            if not (deleted := after.typed_since(place)):
                continue
            kept = tuple(
                each
                for each in found.items
                if place.offset + len(each.text) <= start
                or not (each.text.startswith(deleted) or deleted.startswith(each.text))
            )
            if kept != found.items and trigger is Trigger.INVOKED:
                self._accepts.remove((start, after))
            elif kept != found.items:
                found = replace(found, items=kept, reason="" if kept else DELETED)
        return found

    def _entries_before(self, place: Place) -> list[Entry]:
        """The entries that may fit. The first keys rule out most, with no window compared."""
        offset, prefix = place.offset, place.prefix
        return [
            entry
            for entry in self._entries
            # In a CRLF file, a line break is two characters.
            if 0 <= (typed := offset - entry.place.offset) <= 2 * len(entry.texts)
            and (not typed or prefix[-typed:][:FIRST_KEYS].splitlines()[0] in entry.texts)
        ]


def _after(ways: tuple[tuple[str, float], ...], typed: str) -> tuple[tuple[str, float], ...]:
    """The rests of the ways that start with `typed`, with their probabilities given that."""
    if not typed:
        return ways
    rests = [(text[len(typed) :], each) for text, each in ways if text.startswith(typed)]
    total = sum(each for _, each in rests) or 1.0
    return tuple((text, each / total) for text, each in rests)


def _may_be_offered(rest: str, place: Place) -> bool:
    if not rest.strip():  # Accepting `await ` word by word must not leave it glued to the tail.
        return glues(place.prefix, place.suffix)
    tail = LINE_END.split(place.suffix[:MAX_INDENT_CHARS])[0]
    return not takes_indenting_tab(place.line[-MAX_INDENT_CHARS:], rest, tail)
