"""What to ask the model between keys, so that the next key finds its answer waiting."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from midspan.core.completion import Trigger
from midspan.core.edits.words import shared_length
from midspan.core.schema import Settings
from midspan.lsp.memory import FirstLine, Memory, Suggestions
from midspan.lsp.place import Place

IDLE_AFTER_S = 0.1
LONG_IDLE_AFTER_S = 0.5
"""After this much more idle time, the engine prefills a longer window and the project's context."""
TIME_SHARE = 0.5
"""At most this share of the time goes on answering likely keys."""
BURST_S = 2.0
"""Unused time counts towards that share for this long."""
LEAST_CHANCE = 0.005
"""A place that typing is less likely to reach gets no answer ahead."""
RESTED_CHANCE = 0.2
"""The chance that anything will be typed where the cursor has only come to rest."""
LATER_KEY_DISCOUNT = 0.7
"""A place counts for less with each key before it, since each leaves more time to get ready."""


@dataclass(frozen=True)
class Question:
    """One call of the completer. It may outlive the request that caused it, or precede it."""

    place: Place
    trigger: Trigger = Trigger.AUTOMATIC
    is_first_line: bool = False
    """Whether it asks for one line, and leaves the rest of a block to idle time."""
    extends: FirstLine | None = None
    reads_context: bool = False


Ask = Callable[[Question], Awaitable[Suggestions | None]]


class Prefetcher:
    def __init__(self, ask: Ask, is_on_battery: Callable[[], bool]) -> None:
        self.place: Place | None = None
        """The cursor that it is working ahead of."""
        self._ask, self._is_on_battery = ask, is_on_battery
        self._task: asyncio.Task[None] | None = None
        self._resumes_at_s = 0.0

    def is_on(self, settings: Settings) -> bool:
        return settings.prefetch and settings.auto_trigger and not self.saves_power(settings)

    def saves_power(self, settings: Settings) -> bool:
        return settings.battery_saver and self._is_on_battery()

    def may_answer(self, settings: Settings) -> bool:
        """The arena asks an arm only when the user waits: a prefetch would hide its speed."""
        return self.is_on(settings) and settings.arena == "off"

    def question_at(self, place: Place, settings: Settings) -> Question:
        """What a key that leads to `place` asks."""
        is_blank = place.prefix.rstrip(" \t")[-1:] in ("\r", "\n")
        may_start_block = is_blank and place.max_lines > 1
        return Question(place, is_first_line=may_start_block and self.may_answer(settings))

    def start(self, place: Place, shown: Suggestions, memory: Memory, settings: Settings) -> None:
        self.stop()
        self.place = place
        self._task = asyncio.create_task(self._work_ahead(place, shown, memory, settings))

    def stop(self) -> None:
        """This leaves the current job running, since the next request may take it over."""
        if self._task:
            self._task.cancel()
        self.place = self._task = None

    async def _work_ahead(
        self, cursor: Place, shown: Suggestions, memory: Memory, settings: Settings
    ) -> None:
        # The rest of a block is asked for at once. Its first line is in the engine's cache, and
        # typing through that line needs no model, so this takes nothing from the next key.
        first = memory.first_line
        if first and shown.items and first.suggestion.id == shown.items[0].id:
            await self._ask(Question(first.place, extends=first))
            shown = memory.recall(cursor, Trigger.AUTOMATIC) or shown
        # A server may be shared with others, or be paid for by the request.
        may_guess = self.may_answer(settings) and not settings.is_remote
        chance = RESTED_CHANCE if shown.source == "none" else 1.0
        if may_guess:
            await self._answer_likely_keys({cursor: chance}, memory, settings)
        await asyncio.sleep(IDLE_AFTER_S)
        place = cursor.after_typing(shown.items[0].text) if shown.items else cursor
        # This line is prefilled even with prefetch off, to keep the engine's cache up to date.
        next_line = place.after_enter() if self.is_on(settings) else None
        for each in filter(None, (place, next_line)):
            await self._ask(Question(each, Trigger.PREPARE))
            if (shown.items or memory.is_after_accept(place)) and self.may_answer(settings):
                await self._ask(Question(each))
        if self.is_on(settings) and settings.project:
            await asyncio.sleep(LONG_IDLE_AFTER_S)
            read = await self._ask(Question(place, Trigger.PREPARE, reads_context=True))
            if may_guess and read and read.cost.context_rows:
                # The model now knows more, so only an answer that is on screen is kept.
                first_stale = cursor.offset + 1 if shown.items else cursor.offset
                memory.forget_answers_from(cursor.document, first_stale)
                await self._answer_likely_keys({cursor: chance}, memory, settings)

    async def _answer_likely_keys(
        self, chances: dict[Place, float], memory: Memory, settings: Settings
    ) -> None:
        """A best-first search, in which each answer tells what may be typed after it."""
        while chances:
            place = max(chances, key=chances.__getitem__)
            if memory.recall(place, Trigger.AUTOMATIC) is None:
                await asyncio.sleep(self._resumes_at_s - time.monotonic())
                began_s = time.monotonic()
                try:
                    await self._ask(self.question_at(place, settings))
                finally:
                    earned_in_s = (time.monotonic() - began_s) / TIME_SHARE
                    self._resumes_at_s = max(self._resumes_at_s, began_s - BURST_S) + earned_in_s
            chances |= places_after(place, memory, chances.pop(place) * LATER_KEY_DISCOUNT)


def places_after(place: Place, memory: Memory, chance: float) -> dict[Place, float]:
    """The likely places where typing on from `place` would first need another answer."""
    found = memory.recall(place, Trigger.AUTOMATIC) or Suggestions()
    shown = [each.text for each in found.items]
    chances: defaultdict[str, float] = defaultdict(float)
    for way, probability in found.continuations:
        covered = max((shared_length(way, text) for text in shown), default=0)
        if way[:covered] in shown:  # One key, the accept, leads to the end of a suggestion.
            chances[way[:covered]] += chance * probability
        elif covered < len(way):
            chances[way[: covered + 1]] += chance * probability * LATER_KEY_DISCOUNT**covered
    places = {
        place.after_keys(keys): each for keys, each in chances.items() if each >= LEAST_CHANCE
    }
    return {after: each for after, each in places.items() if after}
