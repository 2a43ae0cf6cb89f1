"""One engine for many clients, whose requests join and leave between passes."""

from concurrent.futures import Future
from dataclasses import replace
from threading import Condition, Event, Thread

from midspan.core.completion import Completion, Request
from midspan.core.service import Load
from midspan.engine.batching.admission import GAVE_WAY, STOPPED, Admission, Limits, Ticket
from midspan.engine.batching.loop import Loop
from midspan.engine.driver import Engine

CLOSE_PATIENCE_S = 2.0


class BatchingService:
    """A `Service`. From now on nothing else may use `engine`: one thread runs its every pass.

    Without `batches`, requests run one after another, with the same queue and caches.
    """

    def __init__(self, engine: Engine, batches: bool = True, limits: Limits | None = None) -> None:
        self.description = engine.summary
        self._limits = limits or Limits()
        if not batches:
            self._limits = replace(self._limits, running=1)
        self._changed = Condition()
        self._admission = Admission(self._limits)
        self._admitted: list[Ticket] = []
        self._is_closed = False
        self._loop = Loop(engine, self._end)
        self._thread = Thread(target=self._serve, name="midspan-model", daemon=True)
        self._thread.start()

    def submit(self, request: Request, client: str, cancel: Event) -> Future[Completion]:
        salt = f"salt {request.cache_salt}" if request.cache_salt else f"client {client}"
        request = replace(request, cache_salt=salt)
        ticket = Ticket(request, client, cancel, self._limits.wait_s)
        ticket.future.set_running_or_notify_cancel()  # From here on, only `cancel` cancels.
        self._drop_stale()
        with self._changed:
            if self._is_closed:
                ticket.end(Completion("", STOPPED))
                return ticket.future
            displaced = self._admission.add(ticket)
            self._admit()
        if displaced:
            displaced.end(Completion("", GAVE_WAY))
        return ticket.future

    def load(self) -> Load:
        with self._changed:
            waiting, running = len(self._admission.waiting), len(self._admission.running)
        return Load(waiting, running, self._loop.cache_bytes, self._loop.passes, self._loop.rows)

    def close(self) -> None:
        """It does not wait out a pass that hangs, since that is why a server closes."""
        self._stop(Completion("", STOPPED))
        self._thread.join(CLOSE_PATIENCE_S)

    def _serve(self) -> None:
        try:
            while self._take_admitted():
                self._loop.turn()
                self._drop_stale()
        except Exception as error:  # With no thread to answer them, requests would wait for ever.
            self._stop(error)
            raise

    def _take_admitted(self) -> bool:
        """Waits for work. It returns False once the service is closed."""
        with self._changed:
            if not (self._loop.jobs or self._admitted or self._is_closed):
                self._changed.wait()
            while self._admitted:
                self._loop.add(self._admitted.pop(0))
            return not self._is_closed

    def _admit(self) -> None:
        while ticket := self._admission.admit():
            self._admitted.append(ticket)
            self._changed.notify()

    def _end(self, ticket: Ticket, outcome: Completion | Exception) -> None:
        self._drop_stale()
        with self._changed:
            if not self._is_closed:
                self._admission.release(ticket)
                self._admit()
        ticket.end(outcome)

    def _drop_stale(self) -> None:
        with self._changed:
            stale = self._admission.drop_stale()
        for ticket, why in stale:  # Outside the lock, since a future's callbacks may submit.
            ticket.end(Completion("", why))

    def _stop(self, outcome: Completion | Exception) -> None:
        with self._changed:
            self._is_closed = True
            tickets = [*self._admission.waiting, *self._admission.running]
            self._admission = Admission(self._limits)
            self._changed.notify()
        for ticket in tickets:
            ticket.end(outcome)
