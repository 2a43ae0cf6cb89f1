"""Which requests wait, which are refused, and whose turn it is."""

import math
import time
from collections import Counter
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from midspan.core.completion import Completion, Trigger
from midspan.core.errors import BusyError
from midspan.engine.driver import CANCELLED, Job
from midspan.engine.runner.steps import Step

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


@dataclass(eq=False, kw_only=True)
class Ticket(Job):
    """A client's job, from its arrival to its answer."""

    client: str
    max_wait_s: float = math.inf
    arrived_s: float = field(default_factory=time.perf_counter)
    future: Future[Completion] = field(default_factory=Future)
    served_s: float = 0.0
    noted_step: Step | None = None
    is_prefilling: bool = False
    """Whether `noted_step` came with a long prefill."""
    last_rows: int = 0
    """The rows after the prompt in its last pass. 0 means that all queried tokens were cached."""

    def __post_init__(self) -> None:
        self.served_s = self.arrived_s
        if self.request.deadline_s is not None:
            self.max_wait_s = min(self.max_wait_s, self.request.deadline_s)

    @property
    def is_urgent(self) -> bool:
        """True for completions. Prefetches and next edits run only when none is waiting."""
        return self.request.trigger is not Trigger.PREPARE and not self.request.next_edit

    @property
    def age_s(self) -> float:
        return time.perf_counter() - self.arrived_s

    def why_not_start(self) -> str:
        """Why work that it has been waiting for is no longer worth starting, if it is not."""
        return CANCELLED if self.is_cancelled else TOO_LATE if self.age_s > self.max_wait_s else ""

    def end(self, outcome: Completion | Exception) -> None:
        """The first outcome stands: closing may overtake an answer."""
        with suppress(InvalidStateError):
            if isinstance(outcome, Completion):
                self.future.set_result(outcome)
            else:
                self.future.set_exception(outcome)


class Admission:
    """A bounded queue before a bounded number of running requests. It has no lock of its own."""

    def __init__(self, limits: Limits) -> None:
        self.waiting: list[Ticket] = []
        self.running: list[Ticket] = []
        self.turns: dict[str, int] = {}
        """When each client was last served, or else first seen. The turn is the client's and not
        the request's, so a keystroke that replaces a waiting request does not go to the back."""
        self._limits, self._clock = limits, count()

    def add(self, ticket: Ticket) -> Ticket | None:
        """Returns the waiting request that had to make room, if any. Raises `BusyError`."""
        own = [other for other in self.waiting if other.client == ticket.client]
        displaced = None
        if len(own) >= self._limits.waiting_per_client:
            displaced = self._displace(own, ticket)
        elif len(self.waiting) >= self._limits.waiting:
            displaced = self._displace(self.waiting, ticket)
        if ticket.client not in self.turns:
            self._send_back(ticket.client)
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
        eligible = [
            ticket
            for ticket in self.waiting
            if shares[ticket.client] < self._limits.running_per_client
            and (ticket.is_urgent or takes_prefetch)
        ]

        def rank(ticket: Ticket) -> tuple[bool, int, int]:
            return not ticket.is_urgent, shares[ticket.client], self.turns.get(ticket.client, 0)

        if ticket := min(eligible, key=rank, default=None):
            self.waiting.remove(ticket)
            self.running.append(ticket)
        return ticket

    def release(self, ticket: Ticket) -> None:
        self.running.remove(ticket)
        self._send_back(ticket.client)

    def _send_back(self, client: str) -> None:
        self.turns.pop(client, None)
        self.turns[client] = next(self._clock)
        if len(self.turns) > REMEMBERED_CLIENTS:
            del self.turns[next(iter(self.turns))]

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
