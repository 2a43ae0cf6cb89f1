"""What became of each suggestion, counted for `midspan/explain` and for `midspan stats`."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from midspan.core.logs import log
from midspan.core.stats import Counts, StatsWriter
from midspan.lsp.memory import Suggestion

MAX_TRACKED = 1024
LINE_BREAK_AND_INDENTATION = re.compile(r"\n[ \t]*")

Outcome = Literal["offered", "shown", "partlyAccepted", "accepted"]


@dataclass
class _Offer:
    language: str
    text: str
    """As first offered. Typing through it and taking words both use it up from the front."""
    offered_chars: int
    """How much of its end was last offered."""
    untaken_chars: int
    outcomes: set[Outcome] = field(default_factory=set)
    counts: Counts = Counts()  # noqa: RUF009 (it is frozen)


class Outcomes:
    """Each outcome counts once for a suggestion. An id that was never offered is ignored."""

    def __init__(self, writer: StatsWriter) -> None:
        self.writer = writer
        self.totals: dict[Outcome, int] = dict.fromkeys(get_args(Outcome), 0)
        self._offers: dict[str, _Offer] = {}
        self._has_warned = False

    def offered(self, suggestions: Sequence[Suggestion], language: str) -> None:
        for each in suggestions:
            chars = len(each.text)
            offer = self._offers.setdefault(each.id, _Offer(language, each.text, chars, chars))
            offer.offered_chars = chars
            self._record(each.id, "offered")
        while len(self._offers) > MAX_TRACKED:
            del self._offers[next(iter(self._offers))]
        # An editor that does not report what it shows is taken to show the first.
        if suggestions and not self.totals["shown"]:
            self._count(self._offers[suggestions[0].id])

    def shown(self, suggestion_id: str) -> None:
        if offer := self._record(suggestion_id, "shown"):
            self._count(offer)

    def accepted(self, suggestion_id: str, chars_left: int, item_chars: int | None = None) -> None:
        """A partial accept gives the length of its own item, since the request for the rest may
        have overtaken it. The keys saved are those that would type the text, less the accept."""
        if offer := self._record(suggestion_id, "partlyAccepted" if item_chars else "accepted"):
            start = len(offer.text) - min(item_chars or offer.offered_chars, offer.untaken_chars)
            taken = offer.text[start : max(len(offer.text) - chars_left, 0)]
            keys = len(LINE_BREAK_AND_INDENTATION.sub("\n", taken))
            offer.untaken_chars = min(chars_left, offer.untaken_chars)
            self._count(offer, accepted=1 - offer.counts.accepted, keys_saved=max(keys - 1, 0))

    def save(self) -> None:
        try:
            self.writer.save()
        except OSError as error:
            if not self._has_warned:
                log.warning("The counts for `midspan stats` cannot be saved: %s", error)
            self._has_warned = True

    def _record(self, suggestion_id: str, outcome: Outcome) -> _Offer | None:
        if offer := self._offers.get(suggestion_id):
            log.debug("Suggestion %s: %s", suggestion_id, outcome)
            self.totals[outcome] += outcome not in offer.outcomes
            offer.outcomes.add(outcome)
        return offer

    def _count(self, offer: _Offer, accepted: int = 0, keys_saved: int = 0) -> None:
        gained = Counts(shown=1 - offer.counts.shown, accepted=accepted, keys_saved=keys_saved)
        offer.counts += gained
        self.writer.add(datetime.datetime.now().astimezone().date(), offer.language, gained)
