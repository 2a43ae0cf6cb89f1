"""Follows what becomes of each of the arena's answers, and writes that to the log."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from midspan.arena.contest import Round, new_id
from midspan.arena.events import ArmAnswer, EditOffer, EditOutcome, Reaction, ReactionKind, Vote
from midspan.arena.kept import kept_chars
from midspan.arena.log import EventLog

KEPT_AFTER_S = 30
SETTLE_AFTER_S = 2
"""An editor asks again after an acceptance, and that request may arrive before the acceptance."""
MAX_SUGGESTIONS = 1024
CODE_CHARS = 4000
SEARCHED_CHARS = 8000
"""How far accepted text may move, either way, and still be found."""

TextAround = Callable[[str, int], str | None]
"""(document, offset) -> the text there now; None once the document is closed"""


class Spot(NamedTuple):
    document: str
    offset: int
    prefix: str
    suffix: str


@dataclass(eq=False)
class _Offer:
    """An answer in the editor's hands. Typing through it, or cycling it, is still one offer."""

    answers: tuple[ArmAnswer, ...]
    spot: Spot
    may_log_code: bool = True
    is_shown: bool = False
    is_settled: bool = False
    taken: str = ""
    taken_at: float = 0


@dataclass(eq=False)
class _Suggestion:
    text: str
    offer: _Offer
    pair: list["_Suggestion"]
    """Top first. Both sides share the list, which is emptied by their vote."""


class Ledger:
    """It ignores the ids of suggestions that did not come from the arena."""

    def __init__(self, log: EventLog, clock: Callable[[], float] = time.monotonic) -> None:
        self.log, self.logs_code, self._clock = log, False, clock
        self._suggestions: dict[str, _Suggestion] = {}
        self._open: dict[_Offer, float] = {}
        """When each is to be settled: never, while the editor still has it."""
        self._to_check: list[_Offer] = []

    def answered(self, round_: Round, ids: Sequence[str], spot: Spot) -> None:
        """The arms have answered, whether or not anyone still waits. `ids` name the texts."""
        for answer in round_.answers:
            self.log.write(answer)
        prefix, suffix = spot.prefix[-SEARCHED_CHARS:], spot.suffix[:SEARCHED_CHARS]
        spot = spot._replace(prefix=prefix, suffix=suffix)
        credited = tuple(answer for answer in round_.answers if answer.result == "text")
        shared, pair = _Offer(credited, spot), list[_Suggestion]()
        for key, text in zip(ids, filter(None, (round_.text, *round_.alternatives)), strict=True):
            suggestion = self._suggestions[key] = _Suggestion(text, shared, pair)
            if round_.is_pair:
                suggestion.offer = _Offer((credited[len(pair)],), spot)
                pair.append(suggestion)
        while len(self._suggestions) > MAX_SUGGESTIONS:
            del self._suggestions[next(iter(self._suggestions))]

    def edit_settled(self, round_: Round, key: str, outcome: EditOutcome) -> None:
        """Next edits are never paired: one arm answers, and is not named."""
        [answer] = round_.answers
        about = {name: getattr(answer, name) for name in ("arm", "language", "latency_ms")}
        self.log.write(EditOffer(id=key, outcome=outcome, **about))

    def is_pair(self, ids: Sequence[str]) -> bool:
        """Whether these are both sides of a pair that is yet to be voted on."""
        sides = [self._suggestions.get(key) for key in ids]
        return any(side and side.pair == sides for side in sides)

    def offered(self, ids: Iterable[str]) -> None:
        """The editor has been given these, in place of whatever it had."""
        for offer, settles_at in self._open.items():
            self._open[offer] = min(settles_at, self._clock() + SETTLE_AFTER_S)
        for suggestion in filter(None, map(self._suggestions.get, ids)):
            self._keep_open(suggestion.offer)

    def shown(self, key: str) -> None:
        suggestion = self._suggestions.get(key)
        if suggestion and not suggestion.offer.is_shown:
            suggestion.offer.is_shown = True
            self._react("shown", suggestion.offer)

    def partly_accepted(self, key: str, chars_left: int) -> None:
        suggestion = self._suggestions.get(key)
        if suggestion and suggestion.offer in self._open:
            taken = suggestion.text[: max(len(suggestion.text) - chars_left, 0)]
            suggestion.offer.taken, suggestion.offer.taken_at = taken, self._clock()

    def accepted(self, key: str) -> None:
        suggestion = self._suggestions.get(key)
        if suggestion and not (suggestion.offer.is_settled and suggestion.offer.taken):
            self._keep_open(suggestion.offer)
            self.partly_accepted(key, chars_left=0)
            self._settle(suggestion.offer, "accepted")

    def vote(self, key: str) -> Vote | None:
        """The user chose this side of a pair. Only a first choice counts: it reveals the arms."""
        suggestion = self._suggestions.get(key)
        if not (suggestion and suggestion.pair):
            return None
        sides, slot = list(suggestion.pair), suggestion.pair.index(suggestion)
        suggestion.pair.clear()
        [top], [bottom] = (side.offer.answers for side in sides)
        vote = Vote(pair=top.pair, top=top.arm, bottom=bottom.arm, slot=slot, language=top.language)
        if self.logs_code and suggestion.offer.may_log_code:
            vote = _with_code(vote, suggestion.offer.spot, sides[0].text, sides[1].text)
        self.log.write(vote)
        return vote

    def forget_code(self) -> None:
        """A file may have become private, so votes on earlier answers are logged without code."""
        for suggestion in self._suggestions.values():
            suggestion.offer.may_log_code = False

    def tick(self, text_around: TextAround) -> None:
        """Call about once a second."""
        now = self._clock()
        for offer in [each for each, settles_at in self._open.items() if now >= settles_at]:
            self._settle(offer)
        for offer in [each for each in self._to_check if now - each.taken_at >= KEPT_AFTER_S]:
            self._to_check.remove(offer)
            spot = offer.spot
            if (text := text_around(spot.document, spot.offset)) is not None:
                kept = kept_chars(spot.prefix, offer.taken, spot.suffix, text)
                self._react("kept", offer, chars=kept, accepted_chars=len(offer.taken))

    def close(self) -> None:
        for offer in list(self._open):
            self._settle(offer)

    def _keep_open(self, offer: _Offer) -> None:
        """An answer that comes back after its outcome was logged is a cache hit of the same arm."""
        if offer.is_settled:
            offer.answers = tuple(
                replace(answer, id=new_id(), cache_hit=True, latency_ms=0, equal=False)
                for answer in offer.answers
            )
            offer.is_settled, offer.is_shown, offer.taken = False, False, ""
            for answer in offer.answers:
                self.log.write(answer)
        self._open[offer] = math.inf

    def _settle(self, offer: _Offer, outcome: ReactionKind | None = None) -> None:
        del self._open[offer]
        offer.is_settled = True
        outcome = outcome or ("partly_accepted" if offer.taken else "dismissed")
        self._react(outcome, offer, chars=len(offer.taken))
        if offer.taken:
            self._to_check.append(replace(offer))

    def _react(self, event: ReactionKind, offer: _Offer, **counts: Any) -> None:
        for each in offer.answers:
            about = {name: getattr(each, name) for name in ("id", "mode", "arm", "language")}
            self.log.write(Reaction(event=event, **about, **counts))


def _with_code(vote: Vote, spot: Spot, top: str, bottom: str) -> Vote:
    """Code that holds a credential is left out. The scanner's library is slow to import."""
    from midspan.core.credentials import credential_lines

    results = (spot.prefix + text + spot.suffix for text in (top, bottom))
    if any(credential_lines(result, vote.language) for result in results):
        return vote
    prefix, suffix = spot.prefix[-CODE_CHARS:], spot.suffix[:CODE_CHARS]
    return replace(vote, prefix=prefix, suffix=suffix, top_text=top, bottom_text=bottom)
