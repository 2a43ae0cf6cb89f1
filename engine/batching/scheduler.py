"""Whose steps go into the next pass, and how much of a long prompt rides with them.

Steps that decode are packed together. A long prompt is read in chunks that are sized by what a
row was measured to cost, so that it slows a keystroke by a bounded share, and is never stopped.
"""

import math
import time
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from statistics import median
from weakref import WeakKeyDictionary

from midspan.core.completion import Completion
from midspan.engine.batching.admission import Ticket
from midspan.engine.driver import Driver, Engine
from midspan.engine.runner.causal_runner import PassTimes
from midspan.engine.runner.steps import Runner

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
    """Call it from one thread. Any thread may read its counts."""

    def __init__(self, engine: Engine) -> None:
        self.passes = self.rows = self.cache_bytes = 0
        self.jobs: list[Ticket] = []
        self._driver = Driver(engine)
        self._costs: WeakKeyDictionary[Runner, Costs] = WeakKeyDictionary()
        self._seen_s: dict[str, float] = {}

    def add(self, job: Ticket) -> None:
        self._seen_s = self._typists() | {job.client: job.arrived_s}
        if (deadline_s := job.request.deadline_s) is not None:
            job.request = replace(job.request, deadline_s=max(0.0, deadline_s - job.age_s))
        self.jobs.append(job)
        self._driver.jobs.append(job)

    def turn(self) -> dict[Ticket, Completion | Exception]:
        """Runs one pass. Returns the jobs that have ended, with their outcomes."""
        if self._driver.ready_jobs():
            self._note_new_steps()
            self._run(*self._plan())
            self._note_new_steps()
            self._drop_stale()
        ended = {job: job.outcome for job in self.jobs if job.outcome is not None}
        self.jobs = [job for job in self.jobs if job not in ended]
        return ended

    def _note_new_steps(self) -> None:
        for job in self.jobs:
            if (step := job.step) and step is not job.noted_step:
                job.is_prefilling = step.runner.prefill_rows(step) > MAX_KEYSTROKE_ROWS
            job.noted_step = step

    def _plan(self) -> tuple[Runner, list[Ticket], int]:
        """The runner, jobs and prefill rows of the pass of whoever has waited longest."""
        steps = {job: job.step for job in self.jobs if job.step}
        # A prefetch gets only idle time.
        jobs = [job for job in steps if job.is_urgent] or list(steps)
        jobs.sort(key=lambda job: job.served_s)
        runner = steps[jobs[0]].runner
        costs = self._costs.setdefault(runner, Costs())
        left = {job: runner.prefill_rows(steps[job]) for job in jobs if steps[job].runner is runner}
        decoding = [job for job in left if not job.is_prefilling]
        reading = _reading_order({job: left[job] for job in left if job.is_prefilling})
        rows = sum(left[job] for job in decoding)
        if decoding and not rows and not any(job.last_rows for job in decoding):
            reading = [job for job in reading if time.perf_counter() - job.served_s > MAX_PAUSE_S]
        if readers := {job.client for job in reading}:
            if not all(job.is_prefilling for job in jobs):
                rows += costs.rows_lasting(RIDING_SHARE * len(readers), is_alone=False)
            elif self._typists().keys() - readers:
                rows += costs.rows_lasting(LONE_CHUNK_PASSES * len(readers), is_alone=True)
            else:
                rows = runner.chunk_rows
        return runner, [*decoding, *reading], min(rows, runner.chunk_rows)

    def _run(self, runner: Runner, jobs: list[Ticket], max_prefill_rows: int) -> None:
        meters = {job: (job.step.meter, replace(job.step.meter)) for job in jobs if job.step}
        self._driver.run_pass(jobs, max_prefill_rows)
        context_rows = rows = 0
        for job, (meter, before) in meters.items():
            job.last_rows = meter.rows - before.rows
            context_rows += meter.context_rows - before.context_rows
            rows += job.last_rows
            if job.step is not job.noted_step or job.is_prefilling:
                job.served_s = time.perf_counter()
        if rows:
            self._costs[runner].times.add(context_rows + rows, self._driver.last_pass_s)
            self._costs[runner].decoding_rows.append(rows)
        self.passes, self.rows = self.passes + 1, self.rows + context_rows + rows
        self.cache_bytes = sum(each.cache_bytes for each in self._costs)

    def _drop_stale(self) -> None:
        """Ends jobs that waited too long. A completion that has begun keeps its own deadline."""
        for job in self.jobs:
            if job.step and (why := job.why_not_start()):
                has_begun = job.step.meter.context_rows or job.step.meter.passes
                if not job.is_urgent or (job.is_prefilling and not has_begun):
                    self._driver.finish(job, Completion("", why))

    def _typists(self) -> dict[str, float]:
        since_s = time.perf_counter() - TYPING_S
        return {client: seen_s for client, seen_s in self._seen_s.items() if seen_s > since_s}


def _reading_order(rows_left: dict[Ticket, int]) -> list[Ticket]:
    """By rows left for each second waited, so short prompts overtake long ones, but not for ever.

    A client's claim is split among its prompts.
    """
    shares = Counter(job.client for job in rows_left)
    ranks = {job: shares[job.client] * rows / (job.age_s + 1e-6) for job, rows in rows_left.items()}
    return sorted(ranks, key=ranks.__getitem__)
