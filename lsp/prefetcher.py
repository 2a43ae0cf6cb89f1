"""What to ask the model between keys, so that the next key finds its answer waiting."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from midspan.core.completion import Trigger
from midspan.core.edits.words import shared_length
from midspan.core.schema import Settings
from midspan.lsp.memory import Entry, Memory, Suggestions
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
    extends: Entry | None = None
    """A first line, whose whole block it asks for."""
    reads_context: bool = False


def is_on(settings: Settings) -> bool:
    return settings.prefetch and settings.auto_trigger


def may_answer(settings: Settings) -> bool:
    """The arena asks an arm only when the user waits: a prefetch would hide its speed."""
    return is_on(settings) and settings.arena == "off"


def question_at(place: Place, settings: Settings) -> Question:
    """What a key that leads to `place` asks."""
    is_blank = place.prefix.rstrip(" \t")[-1:] in ("\r", "\n")
    return Question(place, is_first_line=is_blank and place.max_lines > 1 and may_answer(settings))


class Prefetcher:
    def __init__(self, ask: Callable[[Question], Awaitable[Suggestions | None]]) -> None:
        self.place: Place | None = None
        """The cursor that it is working ahead of."""
        self._ask = ask
        self._task: asyncio.Task[None] | None = None
        self._resumes_at_s = 0.0
        self._last_cursor: Place | None = None
        self._closed: set[str] = set()
        """The brackets and quotes that the editor closed when they were last typed."""

    def start(self, place: Place, shown: Suggestions, memory: Memory, settings: Settings) -> None:
        self.stop()
        self.place = place
        self._task = asyncio.create_task(self._work_ahead(place, shown, memory, settings))

    def stop(self) -> None:
        """This leaves the current job running, since the next request may take it over."""
        if self._task:
            self._task.cancel()
        self.place = self._task = None

    def watch(self, cursor: Place) -> None:
        """LSP does not say whether an editor closes brackets, so that is learnt from its keys."""
        before, self._last_cursor = self._last_cursor, cursor
        key = cursor.prefix[-1:]
        if before and (closer := before.closer_for(key)) and cursor.typed_since(before) == key:
            self._closed.discard(key)
            if cursor.inserted_since(before, limit=1) == closer:
                self._closed.add(key)

    async def _work_ahead(
        self, cursor: Place, shown: Suggestions, memory: Memory, settings: Settings
    ) -> None:
        await asyncio.sleep(0)  # The reply to the key is written first.
        # The rest of a block is asked for at once. Its first line is in the engine's cache, and
        # typing through that line needs no model, so this takes nothing from the next key.
        if first := memory.first_line(shown):
            await self._ask(Question(first.place, extends=first))
            shown = memory.recall(cursor) or shown
        # A server may be shared with others, or be paid for by the request.
        may_guess = may_answer(settings) and not settings.is_remote
        chance = RESTED_CHANCE if shown.source == "none" else 1.0
        if may_guess:
            await self._answer_likely_keys({cursor: chance}, memory, settings)
        await asyncio.sleep(IDLE_AFTER_S)
        place = cursor.after_typing(shown.items[0].text) if shown.items else cursor
        # This line is prefilled even with prefetch off, to keep the engine's cache up to date.
        next_line = place.after_enter() if is_on(settings) else None
        for each in filter(None, (place, next_line)):
            await self._ask(Question(each, Trigger.PREPARE))
            if (shown.items or memory.is_after_accept(place)) and may_answer(settings):
                await self._ask(Question(each))
        if is_on(settings) and settings.project:
            await asyncio.sleep(LONG_IDLE_AFTER_S)
            read = await self._ask(Question(place, Trigger.PREPARE, reads_context=True))
            if may_guess and read and read.cost.context_rows:
                # The model now knows more, so only an answer that is on screen is kept.
                document, stale = cursor.document, cursor.offset + bool(shown.items)
                memory.forget_answers(lambda at: at.document == document and at.offset >= stale)
                await self._answer_likely_keys({cursor: chance}, memory, settings)

    async def _answer_likely_keys(
        self, chances: dict[Place, float], memory: Memory, settings: Settings
    ) -> None:
        """A best-first search, in which each answer tells what may be typed after it."""
        while chances:
            await asyncio.sleep(0)  # A key must not wait while remembered answers are searched.
            place = max(chances, key=chances.__getitem__)
            if memory.recall(place) is None:
                await asyncio.sleep(self._resumes_at_s - time.monotonic())
                began_s = time.monotonic()
                try:
                    await self._ask(question_at(place, settings))
                finally:
                    earned_in_s = (time.monotonic() - began_s) / TIME_SHARE
                    self._resumes_at_s = max(self._resumes_at_s, began_s - BURST_S) + earned_in_s
            chance = chances.pop(place) * LATER_KEY_DISCOUNT
            chances |= self._places_after(place, memory.recall(place) or Suggestions(), chance)

    def _places_after(self, place: Place, found: Suggestions, chance: float) -> dict[Place, float]:
        """The likely places where typing on from `place` may first need another answer."""
        shown = [each.text for each in found.items]
        # They go by the text that is inserted as it is, and the key that follows it, if one does.
        chances: defaultdict[tuple[str, str], float] = defaultdict(float)
        for way, probability in found.continuations:
            covered = max((shared_length(way, text) for text in shown), default=0)
            # A closer that the editor adds changes the suffix, so the suggestion may fit no longer.
            turns = [at for at, key in enumerate(way[:covered]) if key in self._closed]
            if way[:covered] in shown:  # One key, the accept, leads to the end of a suggestion.
                chances[way[:covered], ""] += chance * probability
            elif covered < len(way):
                turns.append(covered)
            for at in turns[:1]:
                chances[way[:at], way[at]] += chance * probability * LATER_KEY_DISCOUNT**at
        places = {
            place.after_typing(text).after_key(key, self._closed): each
            for (text, key), each in chances.items()
            if each >= LEAST_CHANCE
        }
        return {after: each for after, each in places.items() if after}
