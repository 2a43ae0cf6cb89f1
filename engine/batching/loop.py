"""One turn of a shared engine's loop: plan a pass, have it run, and end the finished requests."""

import time
from collections.abc import Callable
from dataclasses import replace

from midspan.core.completion import Completion
from midspan.engine.batching.admission import Ticket
from midspan.engine.batching.scheduler import MAX_KEYSTROKE_ROWS, ClientJob, Pass, Scheduler
from midspan.engine.driver import Driver, Engine

End = Callable[[Ticket, Completion | Exception], None]


class Loop:
    """Call it from one thread. Any thread may read its counts."""

    def __init__(self, engine: Engine, end: End) -> None:
        self.passes = self.rows = self.cache_bytes = 0
        self.jobs: list[ClientJob] = []
        self._driver, self._end, self._scheduler = Driver(engine), end, Scheduler()

    def add(self, ticket: Ticket) -> None:
        self._scheduler.note_arrival(ticket)
        job = ClientJob(ticket.request_now(), ticket.cancel, ticket=ticket)
        job.served_s = ticket.arrived_s
        self.jobs.append(job)
        self._driver.jobs.append(job)

    def turn(self) -> None:
        if self._driver.ready_jobs():
            self._note_new_steps()
            self._run(self._scheduler.plan([job for job in self.jobs if job.step]))
            self._note_new_steps()
            self._drop_stale()
        for job in list(self.jobs):
            if job.outcome is not None:
                self.jobs.remove(job)
                self._end(job.ticket, job.outcome)

    def _note_new_steps(self) -> None:
        for job in self.jobs:
            if job.step is not job.noted_step:
                job.noted_step = step = job.step
                job.is_prefilling = bool(
                    step and step.runner.prefill_rows(step) > MAX_KEYSTROKE_ROWS
                )

    def _run(self, planned: Pass) -> None:
        meters = {
            job: (job.step.meter, replace(job.step.meter)) for job in planned.jobs if job.step
        }
        self._driver.run_pass(planned.jobs, planned.max_prefill_rows)
        context_rows = rows = passes = 0
        for job, (meter, before) in meters.items():
            job.last_rows = meter.rows - before.rows
            context_rows += meter.context_rows - before.context_rows
            rows += job.last_rows
            passes += meter.passes - before.passes
            if job.step is not job.noted_step or job.is_prefilling:
                job.served_s = time.perf_counter()
        if passes:
            self._scheduler.note_pass(planned.runner, context_rows, rows, self._driver.last_pass_s)
        self.passes, self.rows = self.passes + 1, self.rows + context_rows + rows
        self.cache_bytes = self._scheduler.cache_bytes

    def _drop_stale(self) -> None:
        """Ends jobs that waited too long. A completion that has begun keeps its own deadline."""
        for job in self.jobs:
            if job.step and (why := job.ticket.why_not_start()):
                has_begun = job.step.meter.context_rows or job.step.meter.passes
                if not job.ticket.is_urgent or (job.is_prefilling and not has_begun):
                    self._driver.finish(job, Completion("", why))
