"""Whose steps go into the next pass, and how much of a long prompt rides with them.

Steps that decode are packed together. A long prompt is read in chunks that are sized by what a
row was measured to cost, so that it slows a keystroke by a bounded share, and is never stopped.
"""

import math
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple
from weakref import WeakKeyDictionary

from midspan.engine.batching.admission import Ticket
from midspan.engine.driver import Job
from midspan.engine.runner.causal_runner import PassTimes
from midspan.engine.runner.steps import Runner, Step

MAX_KEYSTROKE_ROWS = 32
"""A prefill of so few rows is a keystroke's own, such as an accepted line, and is not chunked."""
RIDING_SHARE = 1 / 3
"""How much longer a pass of others' steps may get, for each client whose prompt is being read."""
LONE_CHUNK_PASSES = 2.0
"""While others may type, a chunk that runs alone lasts as long as so many decoding passes."""
MAX_PAUSE_S = 0.1
"""The longest that a prefill is held back while other jobs need only the output head."""
REMEMBERED_PASSES = 32
TYPING_S = 60.0
"""For so long after a client's request, another may come from it at any moment."""


@dataclass(eq=False, kw_only=True)
class ClientJob(Job):
    ticket: Ticket
    noted_step: Step | None = None
    is_prefilling: bool = False
    """Whether `noted_step` came with a long prefill."""
    last_rows: int = 0
    """The rows after the prompt in its last pass. 0 means that all queried tokens were cached."""
    served_s: float = 0.0


class Pass(NamedTuple):
    runner: Runner
    jobs: list[ClientJob]
    max_prefill_rows: int


@dataclass
class Costs:
    """Of one runner's passes."""

    times: PassTimes = field(default_factory=PassTimes)
    decoding_rows: deque[int] = field(default_factory=lambda: deque([1], REMEMBERED_PASSES))
    """The rows of recent decoding passes. The median is used, as ranking passes are far larger."""

    def rows_lasting(self, passes: float, is_alone: bool) -> int:
        """How many rows of a prompt take as long as so many decoding passes."""
        fixed_rows, usual_rows = 1 / self.times.row_cost, median(self.decoding_rows)
        return math.ceil(passes * (fixed_rows + usual_rows) - is_alone * fixed_rows)


class Scheduler:
    """It only plans. Call it from one thread."""

    def __init__(self) -> None:
        self._costs: WeakKeyDictionary[Runner, Costs] = WeakKeyDictionary()
        self._seen_s: dict[str, float] = {}

    @property
    def cache_bytes(self) -> int:
        return sum(runner.cache_bytes for runner in self._costs)

    def note_arrival(self, ticket: Ticket) -> None:
        since_s = time.perf_counter() - TYPING_S
        self._seen_s = {client: s for client, s in self._seen_s.items() if s > since_s}
        self._seen_s[ticket.client] = ticket.arrived_s

    def note_pass(self, runner: Runner, context_rows: int, rows: int, seconds: float) -> None:
        """Call it for each pass that decoded."""
        if rows:
            self._costs[runner].times.add(context_rows + rows, seconds)
            self._costs[runner].decoding_rows.append(rows)

    def plan(self, ready: Sequence[ClientJob]) -> Pass:
        """The pass of whoever has waited longest. A prefetch gets only idle time."""
        waiting = {job: job.step for job in ready if job.step}
        jobs = [job for job in waiting if job.ticket.is_urgent] or list(waiting)
        jobs.sort(key=lambda job: job.served_s)
        runner = waiting[jobs[0]].runner
        costs = self._costs.setdefault(runner, Costs())
        left = {
            job: runner.prefill_rows(waiting[job]) for job in jobs if waiting[job].runner is runner
        }
        decoding = [job for job in left if not job.is_prefilling]
        reading = reading_order([job for job in left if job.is_prefilling], left)
        rows = sum(left[job] for job in decoding)
        if decoding and not rows and not any(job.last_rows for job in decoding):
            reading = [job for job in reading if time.perf_counter() - job.served_s > MAX_PAUSE_S]
        if readers := {job.ticket.client for job in reading}:
            if not all(job.is_prefilling for job in jobs):
                rows += costs.rows_lasting(RIDING_SHARE * len(readers), is_alone=False)
            elif self._typists() - readers:
                rows += costs.rows_lasting(LONE_CHUNK_PASSES * len(readers), is_alone=True)
            else:
                rows = runner.chunk_rows
        return Pass(runner, [*decoding, *reading], min(rows, runner.chunk_rows))

    def _typists(self) -> set[str]:
        since_s = time.perf_counter() - TYPING_S
        return {client for client, seen_s in self._seen_s.items() if seen_s > since_s}


def reading_order(jobs: Sequence[ClientJob], rows_left: dict[ClientJob, int]) -> list[ClientJob]:
    """By rows left for each second waited, so short prompts overtake long ones, but not for ever.

    A client's claim is split among its prompts.
    """
    shares = Counter(job.ticket.client for job in jobs)
    return sorted(
        jobs, key=lambda job: shares[job.ticket.client] * rows_left[job] / (job.ticket.age_s + 1e-6)
    )
