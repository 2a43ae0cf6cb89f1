"""The driver: it runs requests' steps, alone or in shared passes, and survives a failed device."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Event
from typing import Protocol

from midspan.core.completion import Completion, Request
from midspan.engine.runner.steps import Step, Steps

CANCELLED = "the request was cancelled"


class Model(Protocol):
    """A loaded model that may be able to move to another device."""

    def steps(self, request: Request, cancel: Event | None) -> Steps[Completion]: ...

    def device_failure(self, error: Exception) -> str:
        """What went wrong, if `error` is the device's fault and there is another to move to."""
        ...

    def leave_device(self, failure: str) -> Completion | None:
        """If the model cannot move, it returns the answer for the requests that failed."""
        ...


@dataclass(eq=False)
class Job:
    """One request, and how far it has come."""

    request: Request
    cancel: Event | None = None
    steps: Steps[Completion] | None = None
    step: Step | None = None
    """The one that waits for a pass."""
    outcome: Completion | Exception | None = None
    worked_s: float = 0.0
    """Without the time that it waited for other requests."""

    @property
    def is_cancelled(self) -> bool:
        return bool(self.cancel and self.cancel.is_set())


class Driver:
    """Call it from one thread. A job leaves `jobs` when it has an outcome."""

    def __init__(self, model: Model) -> None:
        self._model, self.jobs = model, list[Job]()
        self.last_pass_s = 0.0
        self._device_failure = ""

    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        self.jobs.append(job := Job(request, cancel))
        while job.outcome is None:
            if self.ready_jobs() and job.step:
                self.run_pass([job], job.step.runner.chunk_rows)
        if isinstance(job.outcome, Exception):
            raise job.outcome
        return job.outcome

    def ready_jobs(self) -> list[Job]:
        """Those that wait for a pass, once cancelled ones have ended and new ones have begun."""
        for job in list(self.jobs):
            if job.is_cancelled:
                self.finish(job, Completion("", CANCELLED))
            elif job.step is None:
                self._advance(job, None)
        self._recover()
        return [job for job in self.jobs if job.step]

    def run_pass(self, jobs: Sequence[Job], max_prefill_rows: int) -> None:
        """The jobs' steps must have one runner."""
        self._run(jobs, max_prefill_rows)
        self._recover()

    def finish(self, job: Job, outcome: Completion | Exception) -> None:
        job.outcome, job.steps, job.step = outcome, None, None
        self.jobs.remove(job)

    def _run(self, jobs: Sequence[Job], max_prefill_rows: int) -> None:
        steps = [job.step for job in jobs if job.step]
        rows_before = [step.meter.context_rows for step in steps]
        began_s = time.perf_counter()
        try:
            results = steps[0].runner.run(steps, max_prefill_rows)
        except Exception as error:
            if len(jobs) == 1:
                self._fail(jobs[0], error)
                return
        else:
            seconds = self.last_pass_s = time.perf_counter() - began_s
            for job, step, rows, result in zip(jobs, steps, rows_before, results, strict=True):
                job.worked_s += seconds * (result is not None or step.meter.context_rows > rows)
                if result is not None:
                    self._advance(job, result)
            return
        # Neither one request's fault, nor the memory that a batch takes, may fail the others.
        for job in jobs:
            self._run([job], max_prefill_rows)

    def _advance(self, job: Job, result: object) -> None:
        """To the job's next step, or to its end."""
        began_s = time.perf_counter()
        try:
            if job.steps is None:
                job.steps = self._model.steps(job.request, job.cancel)
                if job.is_cancelled:  # It may have waited for a model to load.
                    return
                began_s = time.perf_counter()
            job.step = job.steps.send(result)
        except StopIteration as stop:
            worked_ms = 1000 * (job.worked_s + time.perf_counter() - began_s)
            cost = replace(stop.value.cost, elapsed_ms=worked_ms)
            self.finish(job, replace(stop.value, cost=cost))
        except Exception as error:
            self._fail(job, error)
        job.worked_s += time.perf_counter() - began_s

    def _fail(self, job: Job, error: Exception) -> None:
        if failure := self._model.device_failure(error):
            self._device_failure, job.steps, job.step = failure, None, None
        else:
            self.finish(job, error)

    def _recover(self) -> None:
        """Every job starts again on the CPU. If that cannot be, only those that failed are lost."""
        failure, self._device_failure = self._device_failure, ""
        if not failure:
            return
        failed = [job for job in self.jobs if job.steps is None]
        for job in self.jobs:
            job.steps = job.step = None  # They would keep the old model in memory.
        try:
            lost: Completion | Exception | None = self._model.leave_device(failure)
        except Exception as error:
            lost = error
        if lost:
            for job in failed:
                self.finish(job, lost)
