"""Which requests wait, which are refused, and whose turn it is."""

import math
import time
from collections import Counter, OrderedDict
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from threading import Event

from midspan.core.completion import Completion, Request, Trigger
from midspan.core.errors import BusyError
from midspan.engine.driver import CANCELLED

REMEMBERED_CLIENTS = 4096
STOPPED = "the engine was stopped"
TOO_LATE = "the deadline passed while the engine was busy"
GAVE_WAY = "a more urgent request took its place"


@dataclass(frozen=True)
class Limits:
    running: int = 32
    running_per_client: int = 8
    waiting: int = 64
    waiting_per_client: int = 16
    wait_s: float = 30.0
    """The longest wait in the queue, or for a long prefill to start."""


@dataclass(eq=False)
class Ticket:
    """A submitted request, with its client, its arrival time and its future."""

    request: Request
    client: str
    cancel: Event
    max_wait_s: float = math.inf
    arrived_s: float = field(default_factory=time.perf_counter)
    future: Future[Completion] = field(default_factory=Future)

    @property
    def is_urgent(self) -> bool:
        """True for completions. Prefetches and next edits run only when none is waiting."""
        return self.request.trigger is not Trigger.PREPARE and not self.request.next_edit

    @property
    def age_s(self) -> float:
        return time.perf_counter() - self.arrived_s

    def request_now(self) -> Request:
        """With what is left of its deadline."""
        if (deadline_s := self.request.deadline_s) is None:
            return self.request
        return replace(self.request, deadline_s=max(0.0, deadline_s - self.age_s))

    def why_not_start(self) -> str:
        """Why work that it has been waiting for is no longer worth starting, if it is not."""
        if self.cancel.is_set():
            return CANCELLED
        deadline_s = math.inf if self.request.deadline_s is None else self.request.deadline_s
        return TOO_LATE if self.age_s > min(deadline_s, self.max_wait_s) else ""

    def end(self, outcome: Completion | Exception) -> None:
        """The first outcome stands: closing may overtake an answer."""
        with suppress(InvalidStateError):
            if isinstance(outcome, Completion):
                self.future.set_result(outcome)
            else:
                self.future.set_exception(outcome)


class Turns:
    """Clients in the order in which they were last served, or else first seen.

    The place is the client's and not the request's, so a keystroke that replaces a waiting request
    does not go to the back.
    """

    def __init__(self) -> None:
        self._places: OrderedDict[str, int] = OrderedDict()
        self._clock = count()

    def place(self, client: str) -> int:
        if client not in self._places:
            self.send_back(client)
        return self._places[client]

    def send_back(self, client: str) -> None:
        self._places[client] = next(self._clock)
        self._places.move_to_end(client)
        if len(self._places) > REMEMBERED_CLIENTS:
            self._places.popitem(last=False)


class Admission:
    """A bounded queue before a bounded number of running requests. It has no lock of its own."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._turns = limits, Turns()
        self.waiting: list[Ticket] = []
        self.running: set[Ticket] = set()

    def add(self, ticket: Ticket) -> Ticket | None:
        """Returns the waiting request that had to make room, if any. Raises `BusyError`."""
        own = [other for other in self.waiting if other.client == ticket.client]
        displaced = None
        if len(own) >= self._limits.waiting_per_client:
            displaced = self._displace(own, ticket)
        elif len(self.waiting) >= self._limits.waiting:
            displaced = self._displace(self.waiting, ticket)
        self._turns.place(ticket.client)
        self.waiting.append(ticket)
        return displaced

    def drop_stale(self) -> list[tuple[Ticket, str]]:
        stale = {ticket: why for ticket in self.waiting if (why := ticket.why_not_start())}
        self.waiting = [ticket for ticket in self.waiting if ticket not in stale]
        return list(stale.items())

    def admit(self) -> Ticket | None:
        """The next request to run, if there is room for one."""
        if len(self.running) >= self._limits.running:
            return None
        shares = Counter(ticket.client for ticket in self.running)
        # Prompts are read one at a time, so a second prefetch would only hold a place.
        takes_prefetch = all(ticket.is_urgent for ticket in self.running)
        ticket = min(
            (
                ticket
                for ticket in self.waiting
                if shares[ticket.client] < self._limits.running_per_client
                and (ticket.is_urgent or takes_prefetch)
            ),
            key=lambda one: (not one.is_urgent, shares[one.client], self._turns.place(one.client)),
            default=None,
        )
        if ticket:
            self.waiting.remove(ticket)
            self.running.add(ticket)
        return ticket

    def release(self, ticket: Ticket) -> None:
        self.running.remove(ticket)
        self._turns.send_back(ticket.client)

    def _displace(self, rivals: list[Ticket], ticket: Ticket) -> Ticket:
        """A prefetch gives way, or else the newest request of a client with far more waiting."""
        shares = Counter(rival.client for rival in rivals)
        weakest = max(
            reversed(rivals), key=lambda one: (not one.is_urgent, shares[one.client]), default=None
        )
        if not (weakest and ticket.is_urgent) or (
            weakest.is_urgent and shares[weakest.client] <= shares[ticket.client] + 1
        ):
            raise BusyError("the engine is busy: try again in a moment")
        self.waiting.remove(weakest)
        return weakest
