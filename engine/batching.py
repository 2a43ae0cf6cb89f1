"""One engine for many clients, whose requests join and leave between passes."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from threading import Event, Lock

from midspan.core.completion import Completion, Request
from midspan.core.service import Load
from midspan.engine.admission import GAVE_WAY, STOPPED, Admission, Limits, Ticket
from midspan.engine.fallback import Engine
from midspan.engine.pipeline import Pipeline
from midspan.engine.predictors import Answered, Asked, Predictor
from midspan.engine.questions import Question
from midspan.engine.rows import Row
from midspan.engine.scheduler import ContextJob, DroppedError, HoleJob, Scheduler
from midspan.engine.shared_contexts import SharedContexts
from midspan.engine.window import Window


class BatchingService:
    """A `Service`. From now on nothing else may use `engine`.

    Without `batches`, requests run one after another, with the same queue and caches.
    """

    def __init__(self, engine: Engine, batches: bool = True, limits: Limits | None = None) -> None:
        self._engine, self._limits = engine, limits or Limits()
        if not batches:
            self._limits = replace(self._limits, running=1)
        self._lock = Lock()
        self._admission = Admission(self._limits)
        self._is_closed = False
        self._shared: tuple[Pipeline, SharedContexts] | None = None
        self._threads = ThreadPoolExecutor(self._limits.running, "midspan-request")
        self._scheduler = Scheduler(between_passes=self._drop_stale)

    def submit(self, request: Request, client: str, cancel: Event) -> Future[Completion]:
        ticket = Ticket(request, client, cancel, self._limits.wait_s)
        ticket.future.set_running_or_notify_cancel()  # From here on, only `cancel` cancels.
        self._drop_stale()
        with self._lock:
            if self._is_closed:
                ticket.end(Completion("", STOPPED))
                return ticket.future
            displaced = self._admission.add(ticket)
            self._start_waiting()
        if displaced:
            displaced.end(Completion("", GAVE_WAY))
        return ticket.future

    def load(self) -> Load:
        with self._lock:
            return Load(
                len(self._admission.waiting),
                len(self._admission.running),
                self._shared[1].bytes_held if self._shared else 0,
                self._scheduler.passes,
                self._scheduler.rows,
            )

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            tickets = [*self._admission.waiting, *self._admission.running]
            self._admission.waiting.clear()
        for ticket in tickets:
            ticket.end(Completion("", STOPPED))
        self._scheduler.close()
        self._threads.shutdown(wait=False)

    def _start_waiting(self) -> None:
        while ticket := self._admission.admit():
            self._threads.submit(self._answer, ticket)

    def _drop_stale(self) -> None:
        with self._lock:
            stale = self._admission.drop_stale()
        for ticket, why in stale:  # Outside the lock, since a future's callbacks may submit.
            ticket.end(Completion("", why))

    def _answer(self, ticket: Ticket) -> None:
        outcome: Completion | Exception
        try:
            outcome = self._engine.run(partial(self._complete, ticket))
        except DroppedError as error:
            outcome = Completion("", str(error))
        except Exception as error:
            outcome = error
        self._scheduler.leave(ticket)
        with self._lock:
            self._admission.running.remove(ticket)
            self._start_waiting()
        ticket.end(outcome)

    def _complete(self, ticket: Ticket, pipeline: Pipeline) -> Completion:
        with self._lock:
            if self._shared is None or self._shared[0] is not pipeline:
                self._shared = pipeline, SharedContexts(pipeline, self._limits.cache_bytes)
            contexts = ScheduledContexts(self._scheduler, ticket, self._shared[1])
        request = ticket.request
        if request.deadline_s is not None:
            request = replace(request, deadline_s=max(0.0, request.deadline_s - ticket.age_s))
        own = replace(pipeline, contexts=contexts, before_pass=lambda: None)
        return own.complete(request, ticket.cancel)


@dataclass(frozen=True)
class ScheduledContexts:
    """The `Contexts` of one request: its client's own, reached through the scheduler."""

    scheduler: Scheduler
    ticket: Ticket
    shared: SharedContexts

    def get(self, window: Window) -> tuple[Predictor, int]:
        def run(pause: Callable[[], None]) -> tuple[tuple[Predictor, int], int]:
            predictor, rows = self.shared.get(self.ticket.client, window, pause)
            return (ScheduledPredictor(self, predictor), rows), rows

        is_held = partial(self.shared.holds, self.ticket.client, window)
        return self.scheduler.call(ContextJob(self.ticket, self.shared, run, is_held))

    def refresh(self, window: Window, between_layers: Callable[[], None]) -> int:
        def run(pause: Callable[[], None]) -> tuple[int, int]:
            def both() -> None:
                between_layers()
                pause()

            rows = self.shared.refresh(self.ticket.client, window, both)
            return rows, rows

        def is_exact() -> bool:
            return not self.shared.needs_refresh(self.ticket.client, window)

        return self.scheduler.call(ContextJob(self.ticket, self.shared, run, is_exact))


@dataclass(frozen=True)
class ScheduledPredictor:
    contexts: ScheduledContexts
    predictor: Predictor

    def ask(self, rows: Sequence[Row], questions: Sequence[Question]) -> Answered:
        own, asked = self.contexts, Asked(self.predictor, rows, questions)
        return own.scheduler.call(HoleJob(own.ticket, own.shared, asked))
