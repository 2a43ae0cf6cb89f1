"""Running requests, alone or in shared passes, on the fastest back end that still works."""

import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from threading import Event

from midspan.core.completion import Completion, Request, Trigger
from midspan.core.errors import MidspanError
from midspan.core.free_memory import release_memory
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.larger_model import LargerModel
from midspan.engine.runner.backend_config import BackendConfig
from midspan.engine.runner.steps import Step, Steps

DEVICE_FAULT = re.compile(r"\b(CUDA|HIP|MPS|Metal)\b|(?i:cublas|cudnn)|stream is capturing")
"""Device faults are told by their message: they are plain RuntimeErrors, like a wrong shape."""

CANCELLED = "the request was cancelled"


class BackendError(Exception):
    """A back end ran, and gave wrong results."""


class Engine:
    """The completer that `load` returns: a model, on the first of `configs` that works."""

    def __init__(
        self,
        configs: Sequence[BackendConfig],
        open_backend: Callable[[BackendConfig], Pipeline],
        problems: list[str],
        description: str = "",
    ) -> None:
        """`problems` says why the engine is slower than it could be. Each step down adds one."""
        self.problems, self.description = problems, description
        self._untried, self._open_backend = list(configs), open_backend
        self.config, self.pipeline = self._step_down()
        self.larger_model: LargerModel | None = None

    @property
    def summary(self) -> str:
        larger = f", and {self.larger_model.name} when you ask" if self.larger_model else ""
        return self.description + larger

    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        return Driver(self).complete(request, cancel)

    def steps(self, request: Request, cancel: Event | None = None) -> Steps[Completion]:
        pipeline, problems = self.pipeline, self.problems
        needs_generation = not request.next_edit or request.next_edit.original
        if self.larger_model and request.trigger is Trigger.INVOKED and needs_generation:
            request = self.larger_model.prepare(request, cancel)
            pipeline = self.larger_model.pipeline or pipeline
            problems = [*problems, *filter(None, [self.larger_model.problem])]
        return with_notice(pipeline.steps(request), problems[-1] if problems else "")

    def device_failure(self, error: Exception) -> str:
        """What went wrong, if `error` is the device's fault and there is another to move to."""
        if not (isinstance(error, RuntimeError) and self._configs_elsewhere()):
            return ""
        if isinstance(error, sys.modules["torch"].OutOfMemoryError):
            return f"the {self.config.device} device ran out of memory"
        is_fault = DEVICE_FAULT.search(str(error))
        return f"the {self.config.device} device failed ({cause_of(error)})" if is_fault else ""

    def leave_device(self, failure: str) -> Completion | None:
        """Unloads the larger model, which may free enough memory, or else moves to the CPU.

        If the model cannot move, returns the answer for the requests that failed.
        """
        larger, self.larger_model = self.larger_model, None
        if larger and larger.pipeline:
            larger.pipeline = None
            self.problems.append(f"{failure}, so {larger.name} was unloaded")
            release_memory()
            return None
        elsewhere = self._configs_elsewhere()
        self._untried = list(elsewhere)
        try:
            self.config, self.pipeline = self._step_down()
        except Exception as error:  # The next request may find the memory free again.
            self._untried = elsewhere
            if not isinstance(error, MidspanError):
                raise
            return Completion("", failure, notice=f"{failure}; {error}")
        self.problems.append(f"{failure}, so the CPU took over")
        release_memory()
        return None

    def _configs_elsewhere(self) -> list[BackendConfig]:
        return [config for config in self._untried if config.device != self.config.device]

    def _step_down(self) -> tuple[BackendConfig, Pipeline]:
        while True:
            config = self._untried.pop(0)
            try:
                return config, self._open_backend(config)
            except MidspanError:
                raise
            except Exception as error:  # Compilers, drivers and captures each raise their own.
                if not self._untried:
                    raise
                self.problems.append(f"{config} is not used: {cause_of(error)}")
            release_memory()


def with_notice(steps: Steps[Completion], notice: str) -> Steps[Completion]:
    return replace((yield from steps), notice=notice)


def cause_of(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0]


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

    def __init__(self, engine: Engine) -> None:
        self._engine, self.jobs = engine, list[Job]()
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
        """Ends the cancelled jobs, begins the new ones, and returns those that wait for a pass."""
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
                job.steps = self._engine.steps(job.request, job.cancel)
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
        if failure := self._engine.device_failure(error):
            self._device_failure, job.steps, job.step = failure, None, None
        else:
            self.finish(job, error)

    def _recover(self) -> None:
        """After a device fault, restarts all jobs on what still works, or ends the failed ones."""
        failure, self._device_failure = self._device_failure, ""
        if not failure:
            return
        failed = [job for job in self.jobs if job.steps is None]
        for job in self.jobs:
            job.steps = job.step = None  # They would keep the old model in memory.
        try:
            lost: Completion | Exception | None = self._engine.leave_device(failure)
        except Exception as error:
            lost = error
        if lost:
            for job in failed:
                self.finish(job, lost)
