"""One engine for many clients, whose requests join and leave between passes."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from threading import Event, Lock

from midspan.core.completion import Completion, Request, Trigger
from midspan.core.service import Load
from midspan.engine.admission import GAVE_WAY, STOPPED, Admission, Limits, Ticket
from midspan.engine.fallback import Engine
from midspan.engine.pipeline import Pipeline
from midspan.engine.predictors import Answered, Asked, Predictor
from midspan.engine.questions import Question
from midspan.engine.rows import Row
from midspan.engine.scheduler import DroppedError, Pause, Scheduler
from midspan.engine.shared_contexts import SharedContexts, is_long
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
        self._shared: dict[str, SharedContexts] = {}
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
                sum(shared.bytes_held for shared in self._shared.values()),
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
            # An invoked request may stop to load its verifier, and a prefetch must give way.
            if len(self._admission.running) == 1 and ticket.request.trigger is Trigger.AUTOMATIC:
                self._scheduler.host(partial(self._answer, ticket))
            else:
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
        with self._lock:
            self._admission.release(ticket)
            self._start_waiting()
        ticket.end(outcome)
        self._scheduler.leave(ticket)

    def _complete(self, ticket: Ticket, pipeline: Pipeline) -> Completion:
        request = ticket.request
        if request.deadline_s is not None:
            request = replace(request, deadline_s=max(0.0, request.deadline_s - ticket.age_s))
        ticket.waited_s = 0.0
        completion = self._scheduled(ticket, "denoiser", pipeline).complete(request, ticket.cancel)
        worked_ms = completion.cost.elapsed_ms - 1000 * ticket.waited_s
        return replace(completion, cost=replace(completion.cost, elapsed_ms=worked_ms))

    def _scheduled(self, ticket: Ticket, role: str, pipeline: Pipeline) -> Pipeline:
        """A copy for one request, whose passes go through the scheduler."""
        with self._lock:
            shared = self._shared.get(role)
            if shared is None or shared.source is not pipeline.contexts:  # The route has changed.
                report, max_bytes = self._engine.problems.append, self._limits.cache_bytes
                shared = SharedContexts(pipeline.contexts, pipeline.before_pass, report, max_bytes)
                self._shared[role] = shared
        contexts = ScheduledContexts(self._scheduler, ticket, shared)
        return replace(pipeline, contexts=contexts, before_pass=lambda: None)


@dataclass(frozen=True)
class ScheduledContexts:
    """The `Contexts` of one request: its client's own, reached through the scheduler."""

    scheduler: Scheduler
    ticket: Ticket
    shared: SharedContexts

    def get(self, window: Window) -> tuple[Predictor, int]:
        key = self.ticket.client, window
        run, is_cached = partial(self.shared.get, *key), partial(self.shared.holds, *key)
        predictor, rows = self.scheduler.run_long(self.ticket, self.shared, run, is_cached)
        return ScheduledPredictor(self, predictor), rows

    def refresh(self, window: Window, between_layers: Callable[[], None]) -> int:
        def run(pause: Pause) -> tuple[None, int]:
            def stop_or_pause() -> None:
                between_layers()
                pause()

            return None, self.shared.refresh(self.ticket.client, window, stop_or_pause)

        def is_exact() -> bool:
            return not self.shared.needs_refresh(self.ticket.client, window)

        return self.scheduler.run_long(self.ticket, self.shared, run, is_exact)[1]

    def ask(self, asked: Asked) -> Answered:
        if not is_long(asked):
            return self.scheduler.run_short(self.ticket, self.shared, asked)
        # Once decoding has begun, the deadline is the pipeline's, which gives the part done.
        return self.scheduler.run_long(
            self.ticket,
            self.shared,
            lambda pause: self.shared.ask([asked], pause)[0],
            may_expire=False,
        )


@dataclass(frozen=True)
class ScheduledPredictor:
    contexts: ScheduledContexts
    predictor: Predictor

    def ask(self, rows: Sequence[Row], questions: Sequence[Question]) -> Answered:
        return self.contexts.ask(Asked(self.predictor, rows, questions))
