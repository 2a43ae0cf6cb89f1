"""One engine for many clients, whose requests join and leave between passes."""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import replace
from threading import Condition, Event, Thread

from midspan.core.completion import Completion, Request
from midspan.core.service import Load
from midspan.engine.batching.admission import GAVE_WAY, STOPPED, Admission, Limits, Ticket
from midspan.engine.batching.scheduler import Scheduler
from midspan.engine.driver import Engine

CLOSE_PATIENCE_S = 2.0
LIMITS = Limits()


class BatchingService:
    """A `Service`. From now on nothing else may use `engine`: one thread runs its every pass.

    Without `batches`, requests run one after another, with the same queue and caches.
    """

    def __init__(self, engine: Engine, batches: bool = True, limits: Limits = LIMITS) -> None:
        self.description = engine.summary
        self._limits = limits if batches else replace(limits, running=1)
        self._admission, self._scheduler = Admission(self._limits), Scheduler(engine)
        self._changed, self._is_closed = Condition(), False
        self._thread = Thread(target=self._serve, name="midspan-model", daemon=True)
        self._thread.start()

    def submit(self, request: Request, client: str, cancel: Event) -> Future[Completion]:
        salt = f"salt {request.cache_salt}" if request.cache_salt else f"client {client}"
        request = replace(request, cache_salt=salt)
        ticket = Ticket(request, cancel, client=client, max_wait_s=self._limits.wait_s)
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
        done = self._scheduler
        return Load(waiting, running, done.cache_bytes, done.passes, done.rows)

    def close(self) -> None:
        """It does not wait out a pass that hangs, since that is why a server closes."""
        self._stop(Completion("", STOPPED))
        self._thread.join(CLOSE_PATIENCE_S)

    def _serve(self) -> None:
        try:
            while self._take_admitted():
                ended = self._scheduler.turn()
                self._drop_stale()
                self._admit(ended)
                for ticket, outcome in ended.items():
                    ticket.end(outcome)
        except Exception as error:  # With no thread to answer them, requests would wait for ever.
            self._stop(error)
            raise

    def _take_admitted(self) -> bool:
        """Waits for work. It returns False once the service is closed."""
        with self._changed:
            self._changed.wait_for(lambda: self._admission.running or self._is_closed)
            for ticket in self._admission.running:
                if ticket not in self._scheduler.jobs:
                    self._scheduler.add(ticket)
            return not self._is_closed

    def _admit(self, ended: Iterable[Ticket] = ()) -> None:
        with self._changed:
            if not self._is_closed:
                for ticket in ended:
                    self._admission.release(ticket)
            while self._admission.admit():
                self._changed.notify()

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
