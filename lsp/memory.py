"""Recent answers, reused while the user types through one or backspaces into it."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from midspan.core.completion import Cost, Trigger
from midspan.core.insertion_rules import glues, takes_indenting_tab
from midspan.lsp.document import LINE_END
from midspan.lsp.place import Place

MAX_ANSWERS = 256
MAX_ACCEPTS = 8
LANDED_CHARS = 80
"""This much of an accepted text is looked for in the document, to see that it got there."""
AUTO_CLOSED = ")]}\"'`"
MAX_AUTO_CLOSED = 8
MAX_INDENT_CHARS = 200
DELETED = "This was accepted here and then deleted, so it comes only when asked for"

TextAround = Callable[[str, int], str | None]
"""(document, offset) -> the text there now"""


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


@dataclass(frozen=True)
class FirstLine:
    """A suggestion that was cut to one line to come sooner, and where it was made."""

    place: Place
    suggestion: Suggestion


@dataclass(frozen=True)
class _Entry:
    place: Place
    trigger: Trigger
    found: Suggestions
    first_keys: str
    """What typing through a suggestion can start with. In a CRLF file, a line break is CR first."""
    extends: str
    """The id of the first line that this is the whole block of, if any."""


@dataclass(frozen=True)
class _Accept:
    start: int
    after: Place
    """The cursor after the accept. It has no snippets, since they change as the cursor moves."""

    def deleted_at(self, place: Place) -> str:
        """What has gone from the end of the accepted text, for the cursor to be at `place`."""
        return self.after.typed_since(replace(place, snippets=())) or ""


class Memory:
    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque(maxlen=MAX_ANSWERS)
        self._accepts: deque[_Accept] = deque(maxlen=MAX_ACCEPTS)
        self.first_line: FirstLine | None = None
        """The latest first line whose block has not been asked for yet."""

    def remember(
        self, place: Place, trigger: Trigger, found: Suggestions, extends: str = ""
    ) -> None:
        keys = "".join(each.text[0] for each in found.items).replace("\n", "\r\n")
        kept = Suggestions(found.items, found.reason, "memory", continuations=found.continuations)
        self._entries.appendleft(_Entry(place, trigger, kept, keys, extends))

    def extend(self, first: FirstLine, block: Suggestions) -> None:
        """What is already shown never changes, so a block that starts otherwise is dropped."""
        if self.first_line is first:
            self.first_line, shown = None, first.suggestion
            longer = next((each for each in block.items if each.text.startswith(shown.text)), shown)
            if longer.text != shown.text:
                self.remember(first.place, Trigger.AUTOMATIC, Suggestions((longer,)), shown.id)

    def forget(self, document: str) -> None:
        self.forget_answers_from(document, 0)
        accepts = (each for each in self._accepts if each.after.document != document)
        self._accepts = deque(accepts, maxlen=MAX_ACCEPTS)
        if self.first_line and self.first_line.place.document == document:
            self.first_line = None

    def forget_answers_beside(self, documents: set[str]) -> None:
        """Forget the answers in other files, which may have drawn on what `documents` held."""
        self._forget_answers(lambda at: at.document not in documents)

    def forget_answers_from(self, document: str, offset: int) -> None:
        self._forget_answers(lambda at: at.document == document and at.offset >= offset)

    def _forget_answers(self, is_stale: Callable[[Place], bool]) -> None:
        kept = (entry for entry in self._entries if not is_stale(entry.place))
        self._entries = deque(kept, maxlen=MAX_ANSWERS)

    def recall(self, place: Place, trigger: Trigger) -> Suggestions | None:
        """What is left of the newest answer that still fits. Someone who asks is owed the best
        guess, so neither an automatic answer nor silence will do for an invoked request."""
        silence = None
        for entry in self._entries_before(place):
            if trigger is Trigger.INVOKED and entry.trigger is not Trigger.INVOKED:
                continue
            if suggestions := _still_fitting(entry, place):
                ways = _after(entry.found.continuations, place.typed_since(entry.place) or "")
                return replace(entry.found, items=suggestions, continuations=ways)
            if not entry.found.items and place.is_same(entry.place):
                silence = entry.found
        return None if trigger is Trigger.INVOKED else silence

    def accept(self, suggestion_id: str, chars_left: int, text_around: TextAround) -> None:
        """Accepting all of a suggestion also drops the others that were offered for its place."""
        offers = ((entry, each) for entry in self._entries for each in entry.found.items)
        if (offer := next((one for one in offers if one[1].id == suggestion_id), None)) is None:
            return
        start, text = offer[0].place, offer[1].text
        after = start.after_typing(text[: max(0, len(text) - chars_left)])
        ending = after.prefix[-min(after.offset, LANDED_CHARS) :]
        if ending in (text_around(after.document, after.offset) or ""):
            self._accepts.append(_Accept(start.offset, replace(after, snippets=())))
        if not chars_left:
            self._drop_rivals(suggestion_id, after)

    def is_after_accept(self, place: Place) -> bool:
        here = replace(place, snippets=())
        return any(here.typed_since(each.after) == "" for each in self._accepts)

    def unless_deleted(self, found: Suggestions, place: Place, trigger: Trigger) -> Suggestions:
        """`found` without what was accepted here and then deleted, until the user asks for it."""
        for accept in list(self._accepts):
            if not (deleted := accept.deleted_at(place)):
                continue
            kept = tuple(
                each
                for each in found.items
                if place.offset + len(each.text) <= accept.start
                or not (each.text.startswith(deleted) or deleted.startswith(each.text))
            )
            if kept == found.items:
                continue
            if trigger is Trigger.INVOKED:
                self._accepts.remove(accept)
            else:
                found = replace(found, items=kept, reason="" if kept else DELETED)
        return found

    def _drop_rivals(self, chosen_id: str, after: Place) -> None:
        rivals = [
            entry
            for entry in self._entries_before(after)
            if entry.place.offset < after.offset
            and entry.extends != chosen_id
            and _still_fitting(entry, after)
        ]
        for entry in rivals:
            self._entries.remove(entry)

    def _entries_before(self, place: Place) -> Iterator[_Entry]:
        """The entries that may fit. One character rules out most, with no text compared."""
        offset, prefix = place.offset, place.prefix
        for entry in self._entries:
            typed = offset - entry.place.offset
            if not typed or (0 < typed <= len(prefix) and prefix[-typed] in entry.first_keys):
                yield entry


def _still_fitting(entry: _Entry, place: Place) -> tuple[Suggestion, ...]:
    typed = place.typed_since(entry.place)
    if typed is None or place.max_lines != entry.place.max_lines:
        return ()
    # Typing the `(` of `len(xs)` makes most editors add the `)` at once.
    closers = place.inserted_since(entry.place, MAX_AUTO_CLOSED if typed else 0)
    if closers is None or closers.strip(AUTO_CLOSED):
        return ()
    rests = []
    for each in entry.found.items:
        if each.text.startswith(typed) and each.text.endswith(closers):
            rest = each.text[len(typed) : len(each.text) - len(closers)]
            if not rest:  # The editor may ask before it says that this one was accepted.
                break
            if not typed or _may_be_offered(rest, place):
                rests.append(Suggestion(each.id, rest))
    return tuple(rests)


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
