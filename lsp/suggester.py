"""Answering the newest request: from memory, from work under way, or by asking the model."""

import asyncio
import time
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

from pygls.exceptions import JsonRpcContentModified, JsonRpcRequestCancelled

from midspan.arena.contest import Round, new_id
from midspan.arena.ledger import Ledger, Spot
from midspan.core.completion import Completion, Trigger
from midspan.core.errors import MidspanError
from midspan.core.insertion_rules import opens_bracket
from midspan.core.logs import log
from midspan.core.schema import Settings
from midspan.lsp.engine_queue import Job, Priority
from midspan.lsp.gatherer import Gatherer
from midspan.lsp.memory import Entry, Memory, Suggestion, Suggestions
from midspan.lsp.place import Place
from midspan.lsp.prefetcher import Prefetcher, Question, is_on, question_at
from midspan.lsp.status import Status
from midspan.lsp.worker import Worker

BUSY_AFTER_S = 0.025
"""Telling the editor and the indexer would take a core from a pass, so a quick answer does not."""
# Editors often cancel a request and at once send the same again, as when their menu opens.
RESEND_GRACE_S = 0.05
SUPERSEDED = "A newer request came"
TOO_LONG = "The answer needs more lines than `max_lines` allows"

Channel = Literal["ghost text", "menu"]


class _Waiter(NamedTuple):
    """A request from the editor that has no reply yet."""

    document: str
    job: Job[Suggestions]
    refusal: asyncio.Future[Exception]

    def refuse(self, error: Exception) -> None:
        if not self.refusal.done():
            self.refusal.set_result(error)


class Suggester:
    def __init__(self, worker: Worker, status: Status, ledger: Ledger, gatherer: Gatherer) -> None:
        self.memory = Memory()
        self.last_asked: Place | None = None
        """Where the model was last asked on the user's behalf."""
        self.last_prompt = ""
        """What the model read there, if the completer said."""
        self._worker, self._status, self._ledger, self._gatherer = worker, status, ledger, gatherer
        self._loop, self._prefetcher = asyncio.get_running_loop(), Prefetcher(self._ask_ahead)
        self._latest: tuple[Question, Job[Suggestions]] | None = None
        self._waiters: dict[Channel, _Waiter] = {}

    async def suggest(
        self, place: Place, trigger: Trigger, settings: Settings, channel: Channel
    ) -> Suggestions:
        self._worker.load(insist=trigger is Trigger.INVOKED)
        self._prefetcher.watch(place)
        memory = self.memory
        if (found := memory.recall(place, trigger)) is None:
            if trigger is Trigger.INVOKED:
                job = self._job_for(Question(place, trigger), Priority.CURSOR)
            elif self._worker.can_answer_now:
                delay_s = settings.debounce_ms / 1000
                job = self._job_for(question_at(place, settings), Priority.CURSOR, delay_s)
            else:
                return Suggestions(reason=self._status.facts.message)
            self._prefetcher.stop()
            self.last_asked, self.last_prompt = place, ""
            found = await self._wait(_Waiter(place.document, job, asyncio.Future()), channel)
            if self.memory is not memory:  # After a reset, this file may be private.
                return Suggestions(reason=found.reason)
            if self.last_asked is place:
                self.last_prompt = found.prompt
        found = memory.unless_deleted(found, place, trigger)
        self._work_ahead(place, found, settings)
        return found

    def cursor_rested(self, place: Place, settings: Settings) -> None:
        self._worker.load()
        shown, planned = self.memory.recall(place), self._prefetcher.place
        is_planned = (shown and shown.items) or (planned and planned.is_same(place))
        if is_on(settings) and not is_planned:
            self._work_ahead(place, Suggestions(), settings)

    def supersede(self, channel: Channel) -> None:
        if waiter := self._waiters.pop(channel, None):
            waiter.refuse(JsonRpcRequestCancelled(SUPERSEDED))

    def text_changed(self, documents: set[str]) -> None:
        """Refuse what waits on these. Its job goes on, since what was typed may agree with it."""
        # The answers in other files may have drawn on what these held.
        self.memory.forget_answers(lambda at: at.document not in documents)
        self._refuse_waiters(documents)

    def forget(self, document: str) -> None:
        self._refuse_waiters({document})
        self.memory.forget(document)
        if self._prefetcher.place and self._prefetcher.place.document == document:
            self._prefetcher.stop()
        if self._latest and self._latest[0].place.document == document:
            self._stop_latest()
        if self.last_asked and self.last_asked.document == document:
            self.last_asked, self.last_prompt = None, ""

    def reset(self, reason: str) -> None:
        """Answer what waits with `reason`, stop all work, and forget everything."""
        for waiter in self._waiters.values():
            waiter.job.fail(reason)
        self._prefetcher.stop()
        self._stop_latest()
        self.memory, self.last_asked, self.last_prompt = Memory(), None, ""

    def _job_for(
        self, question: Question, priority: Priority = Priority.IDLE, delay_s: float = 0
    ) -> Job[Suggestions]:
        """The latest job if it asks the very same. Otherwise that is stopped for a new one."""
        if self._latest:
            asked, job = self._latest
            is_alike = (asked.trigger, asked.extends) == (question.trigger, question.extends)
            if job.is_pending and is_alike and question.place.is_same(asked.place):
                self._worker.queue.promote(job, priority)
                return job
        self._stop_latest()
        job = Job(priority, partial(self._ask, question, self.memory))
        self._latest = question, job
        return self._worker.queue.add(job, delay_s)

    async def _ask(self, question: Question, memory: Memory, job: Job[Suggestions]) -> Suggestions:
        """After a reset, `memory` is the old one, so a late answer is dropped with it."""
        place, trigger = question.place, question.trigger
        wants_text = trigger is not Trigger.PREPARE
        # The job before this one may have finished with an answer that still fits.
        if wants_text and not question.extends and (recalled := memory.recall(place, trigger)):
            return recalled
        request = place.request(trigger, 1 if question.is_first_line else place.max_lines)
        request = replace(request, hints=await self._gatherer.hints(place, question.reads_context))
        # An idle prefill searches too, so that the next key finds most of its search remembered.
        is_key = trigger is Trigger.AUTOMATIC and job.priority is Priority.CURSOR
        search = None if question.reads_context else self._gatherer.hint_search(place, is_key)
        completion = await self._worker.complete(request, job, search)
        log.debug("%s: %d characters, %s", trigger, len(completion.text), completion.cost)
        found = _with_ids(completion, place.max_lines)
        if isinstance(completion, Round):
            spot = Spot(place.document, place.offset, place.prefix, place.suffix)
            self._ledger.answered(completion, [each.id for each in found.items], spot)
        if not wants_text or (job.stop.is_set() and not found.items):
            return found
        if question.extends:
            memory.extend(question.extends, found)
        else:
            awaits_block = question.is_first_line and completion.may_go_on and bool(found.items)
            memory.remember(Entry(place, trigger, found, awaits_block))
        return found

    async def _wait(self, waiter: _Waiter, channel: Channel) -> Suggestions:
        self._waiters[channel], started_s = waiter, time.perf_counter()
        # The status is sent while the model works and after the reply, so it delays neither.
        busy, latency = self._loop.call_later(BUSY_AFTER_S, self._show_busy, {}), {}
        try:
            outcomes: list[asyncio.Future[Any]] = [waiter.job.result, waiter.refusal]
            await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
            if waiter.refusal.done():
                raise waiter.refusal.result()
            latency["latency_ms"] = round(1000 * (time.perf_counter() - started_s))
            return waiter.job.result.result() or Suggestions(reason=SUPERSEDED)
        except MidspanError as error:
            return Suggestions(reason=str(error))
        except asyncio.CancelledError:
            self._loop.call_later(RESEND_GRACE_S, self._stop_unless_awaited, waiter.job)
            raise
        finally:
            if self._waiters.get(channel) is waiter:
                del self._waiters[channel]
            busy.cancel()
            self._loop.call_soon(self._loop.call_soon, self._show_busy, latency)

    def _show_busy(self, latency: dict[str, int]) -> None:
        self._status.update(busy=bool(self._waiters), **latency)
        self._gatherer.pause_indexing(bool(self._waiters))

    def _stop_unless_awaited(self, job: Job[Suggestions]) -> None:
        if not any(waiter.job is job for waiter in self._waiters.values()):
            job.stop.set()

    def _refuse_waiters(self, documents: set[str]) -> None:
        for waiter in self._waiters.values():
            if waiter.document in documents:
                waiter.refuse(JsonRpcContentModified("The document changed"))

    def _stop_latest(self) -> None:
        if self._latest:
            self._latest[1].stop.set()
            self._latest = None

    def _work_ahead(self, place: Place, shown: Suggestions, settings: Settings) -> None:
        if self._waiters:
            return
        if self._latest:
            asked = self._latest[0]
            is_block = asked.extends and asked.extends is self.memory.first_line(shown)
            if asked.place.typed_since(place) is None and not is_block:
                self._stop_latest()
        self._gatherer.prepare(place)
        self._prefetcher.start(place, shown, self.memory, settings)

    async def _ask_ahead(self, question: Question) -> Suggestions | None:
        if not self._worker.model:
            return None
        await asyncio.wait([result := self._job_for(question).result])
        return None if result.exception() else result.result()


def _with_ids(completion: Completion, max_lines: int) -> Suggestions:
    whole = (completion.text, *completion.alternatives) if completion.text else ()
    texts = filter(None, dict.fromkeys(_first_lines(text, max_lines) for text in whole))
    items = tuple(Suggestion(new_id(), text) for text in texts)
    why_none = TOO_LONG if whole else completion.reason or "The model had nothing to add"
    cost, prompt, ways = completion.cost, completion.prompt, completion.continuations
    return Suggestions(items, "" if items else why_none, "model", cost, prompt, ways)


def _first_lines(text: str, max_lines: int) -> str:
    """For an engine that does not know the limit: the most lines that leave no bracket open."""
    lines = text.split("\n", max_lines)
    if len(lines) <= max_lines:
        return text
    starts = ("\n".join(lines[:count]).rstrip() for count in range(max_lines, 0, -1))
    return next((start for start in starts if not opens_bracket(start)), "")
