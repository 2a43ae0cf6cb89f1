"""Recent answers, reused while the user types through one or backspaces into it."""

from collections import deque
from dataclasses import dataclass
from typing import Literal

from midspan.core.completion import Cost, Trigger
from midspan.lsp.place import Place

MAX_ANSWERS = 128
AUTO_CLOSED = ")]}\"'`"
MAX_AUTO_CLOSED = 8


@dataclass(frozen=True)
class Suggestion:
    id: str
    """It stays the same while the user types through the text."""
    text: str


@dataclass(frozen=True)
class Answer:
    suggestions: tuple[Suggestion, ...] = ()
    """Best first."""
    reason: str = ""
    """Why there are none."""
    source: Literal["model", "memory", "none"] = "none"
    cost: Cost = Cost()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True)
class _Entry:
    place: Place
    trigger: Trigger
    answer: Answer
    first_keys: str
    """What typing through a suggestion can start with. In a CRLF file, a line break is CR first."""


class Memory:
    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque(maxlen=MAX_ANSWERS)
        self.answers_seen = 0

    def remember(self, place: Place, trigger: Trigger, answer: Answer) -> None:
        first_keys = "".join(each.text[0] for each in answer.suggestions).replace("\n", "\r\n")
        self._entries.appendleft(_Entry(place, trigger, answer, first_keys))
        self.answers_seen += 1

    def forget(self, document: str) -> None:
        kept = (entry for entry in self._entries if entry.place.document != document)
        self._entries = deque(kept, maxlen=MAX_ANSWERS)

    def recall(self, place: Place, trigger: Trigger) -> Answer | None:
        """What is left of the newest answer that still fits. Someone who asks is owed the best
        guess, so neither an automatic answer nor silence will do for an invoked request."""
        silence = None
        offset, prefix = place.offset, place.prefix
        for entry in self._entries:
            # A look at one character spares most entries the comparing of whole windows.
            typed = offset - entry.place.offset
            if typed and not (0 < typed <= len(prefix) and prefix[-typed] in entry.first_keys):
                continue
            if trigger is Trigger.INVOKED and entry.trigger is not Trigger.INVOKED:
                continue
            if suggestions := _still_fitting(entry, place):
                return Answer(suggestions, source="memory")
            if not entry.answer.suggestions and place.is_same(entry.place):
                silence = Answer(reason=entry.answer.reason, source="memory")
        return None if trigger is Trigger.INVOKED else silence


def _still_fitting(entry: _Entry, place: Place) -> tuple[Suggestion, ...]:
    typed = place.typed_since(entry.place)
    if typed is None:
        return ()
    # Typing the `(` of `len(xs)` makes most editors add the `)` at once.
    closers = place.inserted_since(entry.place, MAX_AUTO_CLOSED if typed else 0)
    if closers is None or closers.strip(AUTO_CLOSED):
        return ()
    rests = (
        Suggestion(each.id, each.text[len(typed) : len(each.text) - len(closers)])
        for each in entry.answer.suggestions
        if each.text.startswith(typed) and each.text.endswith(closers)
    )
    return tuple(rest for rest in rests if rest.text.strip() or (rest.text and not typed))
