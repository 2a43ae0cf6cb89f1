"""The one thread that runs the model, and the order in which it serves requests.

Each request runs the ordinary pipeline on a thread of its own, which posts a job here wherever it
would have used the model, and sleeps until the job is done.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from queue import SimpleQueue
from threading import Condition, Thread
from typing import Any

import torch

from midspan.engine.admission import CANCELLED, STOPPED, Ticket, Turns
from midspan.engine.predictors import Asked
from midspan.engine.shared_contexts import SharedContexts

MIN_GRACE_S = 0.001
GRACE_IN_PASSES = 0.1
"""How long a pass waits for the members of the last one, which are choosing their next rows."""


class DroppedError(Exception):
    """A job will not be done. The message is the reason for its request's empty answer."""


@dataclass(eq=False)
class Job:
    ticket: Ticket
    contexts: SharedContexts
    outcome: SimpleQueue[Any] = field(default_factory=SimpleQueue, kw_only=True)


@dataclass(eq=False)
class HoleJob(Job):
    asked: Asked


@dataclass(eq=False)
class ContextJob(Job):
    run: Callable[[Callable[[], None]], tuple[Any, int]]
    """(what to call between layers) -> the result, and the rows encoded"""
    is_quick: Callable[[], bool]
    """Whether the cache can answer it with no pass."""


class Scheduler:
    """Hole passes are packed. Context passes run one at a time, and pause for them between layers.

    When both kinds are waiting they get equal time, so neither starves. A prefetch gets only the
    time that nobody else wants.
    """

    def __init__(self, between_passes: Callable[[], None]) -> None:
        self.passes = self.rows = 0
        self._between_passes = between_passes
        self._changed = Condition()
        self._jobs: list[Job] = []
        self._expected: set[Ticket] = set()
        self._is_closed = False
        self._hole_turns, self._context_turns = Turns(), Turns()
        self._hole_pass_s = self._holes_resume_s = 0.0
        self._thread = Thread(target=self._serve, name="midspan-model", daemon=True)
        self._thread.start()

    def call(self, job: Job) -> Any:
        with self._changed:
            if self._is_closed:
                raise DroppedError(STOPPED)
            self._jobs.append(job)
            self.leave(job.ticket)
        if isinstance(outcome := job.outcome.get(), Exception):
            raise outcome
        return outcome

    def leave(self, ticket: Ticket) -> None:
        """No pass should wait for `ticket` any longer."""
        with self._changed:
            self._expected.discard(ticket)
            if self._jobs:
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    @torch.inference_mode()
    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._is_closed)
                if self._is_closed:
                    break
            self._step()
        for job in self._posted(Job):
            self._finish(job, DroppedError(STOPPED))

    def _step(self, paused: ContextJob | None = None) -> bool:
        """Run a pass that outranks the `paused` one. Returns whether there was any."""
        self._gather()
        holes, contexts = self._posted(HoleJob), self._posted(ContextJob)
        is_paused_urgent = paused is not None and self._is_awaited(paused, contexts)
        if paused:
            contexts = [job for job in contexts if job.ticket.is_urgent and not is_paused_urgent]
        is_contested = is_paused_urgent or any(job.ticket.is_urgent for job in contexts)
        if holes and not (is_contested and time.perf_counter() < self._holes_resume_s):
            self._run_holes(holes)
        elif contexts:
            turns = self._context_turns
            self._run_context(
                min(contexts, key=lambda j: (not j.ticket.is_urgent, turns.place(j.ticket.client)))
            )
        else:
            return False
        self._drop_stale()
        return True

    @staticmethod
    def _is_awaited(job: ContextJob, others: list[ContextJob]) -> bool:
        """A prefetch becomes urgent once its client waits for a context: likely this very one."""
        client = job.ticket.client
        return any(one.ticket.is_urgent for one in (job, *others) if one.ticket.client == client)

    def _gather(self) -> None:
        """Answer what needs no pass, and let those just answered post their next job."""
        give_up_s = time.perf_counter() + max(MIN_GRACE_S, GRACE_IN_PASSES * self._hole_pass_s)
        while True:
            for job in self._posted(Job):
                if job.ticket.cancel.is_set():
                    self._finish(job, DroppedError(CANCELLED))
                elif isinstance(job, ContextJob) and job.is_quick():
                    self._finish(job, self._attempt(job, lambda: None))
            with self._changed:
                if not self._expected or (left_s := give_up_s - time.perf_counter()) <= 0:
                    self._expected.clear()
                    return
                if not self._jobs:
                    return
                self._changed.wait(left_s)

    def _run_holes(self, jobs: list[HoleJob]) -> None:
        jobs.sort(key=lambda job: self._hole_turns.place(job.ticket.client))
        contexts = jobs[0].contexts
        jobs = [job for job in jobs if job.contexts is contexts]
        began_s = time.perf_counter()
        answered = self._ask(jobs)
        ended_s = time.perf_counter()
        self._hole_pass_s = ended_s - began_s
        self._holes_resume_s = ended_s + self._hole_pass_s
        for job, outcome in zip(jobs, answered, strict=False):
            self._hole_turns.send_back(job.ticket.client)
            self._finish(job, outcome)

    def _ask(self, jobs: list[HoleJob]) -> list[Any]:
        contexts = jobs[0].contexts
        try:
            contexts.before_pass()
            answers = contexts.ask([job.asked for job in jobs])
        except Exception as error:
            # One request's fault, or the memory that packing takes, must not fail the others.
            return [self._ask([job])[0] for job in jobs] if len(jobs) > 1 else [error]
        self.passes += 1
        self.rows += sum(rows for _, rows in answers)
        return answers

    def _run_context(self, job: ContextJob) -> None:
        def between_layers() -> None:
            self._drop_stale()
            while not self._is_closed and self._step(paused=job):
                if not job.ticket.is_urgent and (why := job.ticket.why_not_start()):
                    if not self._is_awaited(job, self._posted(ContextJob)):
                        raise DroppedError(why)
            if self._is_closed:
                raise DroppedError(STOPPED)
            job.contexts.before_pass()

        with self._changed:
            self._jobs.remove(job)
        self._context_turns.send_back(job.ticket.client)
        self._finish(job, self._attempt(job, between_layers))

    def _attempt(self, job: ContextJob, between_layers: Callable[[], None]) -> Any:
        try:
            result, rows = job.run(between_layers)
        except Exception as error:
            return error
        self.passes, self.rows = self.passes + bool(rows), self.rows + rows
        return result

    def _drop_stale(self) -> None:
        for job in self._posted(ContextJob):
            if not job.is_quick() and (why := job.ticket.why_not_start()):
                self._finish(job, DroppedError(why))
        self._between_passes()

    def _posted(self, kind: type[Any]) -> list[Any]:
        with self._changed:
            return [job for job in self._jobs if isinstance(job, kind)]

    def _finish(self, job: Job, outcome: Any) -> None:
        with self._changed:
            if job in self._jobs:
                self._jobs.remove(job)
            self._expected.add(job.ticket)
        job.outcome.put(outcome)
