"""What becomes of an offered edit: it is made, typed through, refused or passed over."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from midspan.arena.events import EditOutcome
from midspan.core.edits.line_changes import LineChange
from midspan.core.edits.page import Page
from midspan.core.edits.question import Lines
from midspan.core.edits.words import WORD, shared_length, word_diff

MAX_REMEMBERED = 256


@dataclass(eq=False)
class Offer:
    """An offered edit. Its `line` follows the changes above it."""

    id: str
    document: str
    page: Page
    """The text that it was last found in."""
    line: int
    old: Lines
    new: Lines
    asked_at: tuple[str, int]
    """The cursor's document and line."""
    column: int
    """Where a jump leads. A jump is an offer that leaves its line as it is."""
    uri: str
    """For a file that is not open."""
    settle: Callable[[EditOutcome], None] = field(default=lambda outcome: None)
    typed: str | None = None
    """The line, once the user has begun to make the edit by hand."""
    is_made: bool = False

    @property
    def lines(self) -> Lines:
        return self.old if self.typed is None else (self.typed,)


class Offers:
    def __init__(self) -> None:
        self.current: Offer | None = None
        self._closed: deque[Offer] = deque(maxlen=MAX_REMEMBERED)
        """Refused offers stay until their line changes. Made ones stay in case they are undone."""

    def show(self, offer: Offer | None) -> Offer | None:
        """Make it the current offer. An equal one that is showing is kept, with its id."""
        old = self.current
        identity = attrgetter("document", "line", "new")
        if old and offer and identity(old) == identity(offer):
            old.asked_at, old.page = offer.asked_at, offer.page
        else:
            self._end("passed")
            self.current = offer
        return self.current

    def dismiss(self) -> None:
        self._closed += filter(None, [self._end("dismissed")])

    def refused_lines(self, document: str, lines: Sequence[str]) -> set[int]:
        own = [one for one in [*self._closed] if one.document == document and one.line < len(lines)]
        return {one.line for one in own if lines[one.line] == one.lines[0]}

    def follow(self, document: str, whole: LineChange) -> None:
        offer = self.current if self.current and self.current.document == document else None
        made = offer and LineChange(offer.line, offer.lines, offer.new).trimmed()
        if offer and made and whole.trimmed()[:3] == made[:3] and whole.old != whole.new:
            offer.is_made, offer.typed = True, None
            self._end("accepted")
        for change in whole.parts():
            self._follow_closed(document, change)
            if offer and offer is self.current:
                self._follow_current(offer, change)
        if offer and offer.is_made:
            self._closed.append(offer)

    def _follow_closed(self, document: str, change: LineChange) -> None:
        for one in [one for one in self._closed if one.document == document]:
            if not one.is_made and _touches(change, one):
                self._closed.remove(one)
            elif not (one.is_made and (change.start, change.new[:1]) == (one.line, one.old[:1])):
                one.line = change.moved(one.line)

    def _follow_current(self, offer: Offer, change: LineChange) -> None:
        is_one_line = {*map(len, (change.old, change.new, offer.old, offer.new))} == {1}
        if not _touches(change, offer):
            offer.line = change.moved(offer.line)
        elif is_one_line and is_on_the_way(offer.old[0], change.new[0], offer.new[0]):
            offer.typed = None if change.new == offer.old else change.new[0]
        else:
            self._end("passed")

    def forget(self, is_gone: Callable[[str], bool]) -> None:
        self._closed = deque((o for o in self._closed if not is_gone(o.document)), MAX_REMEMBERED)
        if self.current and is_gone(self.current.document):
            self._end("passed")

    def _end(self, outcome: EditOutcome) -> Offer | None:
        offer, self.current = self.current, None
        if offer:
            offer.settle(outcome)
        return offer


def _touches(change: LineChange, offer: Offer) -> bool:
    return offer.line - len(change.old) < change.start < offer.line + len(offer.old)


def is_on_the_way(old: str, now: str, goal: str) -> bool:
    """Whether only the part to be changed differs, and by pieces of the old and the new words."""
    if not (splices := word_diff(old, goal)):
        return False
    head, tail = old[: splices[0].start], old[splices[-1].stop :]
    if not (now.startswith(head) and now[len(head) :].endswith(tail)):
        return False
    olds, news = (WORD.findall(s[len(head) : len(s) - len(tail)]) or [""] for s in (old, goal))

    def is_mix(word: str) -> bool:
        return any(
            one.endswith(word[shared_length(word, start) :])
            for start in olds + news
            for one in olds
        )

    return all(map(is_mix, WORD.findall(now[len(head) : len(now) - len(tail)])))
