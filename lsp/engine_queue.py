"""The one queue for the engine's thread. Jobs run one at a time, the most urgent first."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import IntEnum
from threading import Event
from typing import Any, Generic, TypeVar

from midspan.core.errors import MidspanError
from midspan.core.logs import log_failure

Result = TypeVar("Result")

REPLY_S = 0.001
"""A reply is sent within this time, and a search would compete with that for Python's lock."""


class Priority(IntEnum):
    MODEL = 0
    """Loading and unloading."""
    CURSOR = 1
    """A suggestion that the user waits for. It stops a less urgent job that is running."""
    NEXT_EDIT = 2
    IDLE = 3


@dataclass(eq=False)
class Job(Generic[Result]):
    priority: Priority
    work: "Callable[[Job[Result]], Awaitable[Result]]"
    """Runs on the event loop when its turn comes, and has the engine's thread to itself."""
    stop: Event = field(default_factory=Event)
    result: asyncio.Future[Result | None] = field(default_factory=asyncio.Future)
    """None if the job was stopped before its turn. Any failure is a MidspanError."""

    @property
    def is_pending(self) -> bool:
        return not (self.result.done() or self.stop.is_set())

    def fail(self, reason: str) -> None:
        """Tell whoever waits at once. The job keeps its turn until its work has returned."""
        self.stop.set()
        if not self.result.done():
            self.result.set_exception(MidspanError(reason))


class EngineQueue:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="engine")
        self._jobs: list[Job[Any]] = []
        self._running: Job[Any] | None = None
        self._serving: asyncio.Task[None] | None = None

    def add(self, job: Job[Result], delay_s: float = 0) -> Job[Result]:
        if delay_s:
            asyncio.get_running_loop().call_later(delay_s, self.add, job)
            return job
        if not self._jobs:
            self._serving = asyncio.create_task(self._serve())
        self._jobs.append(job)
        self.promote(job, job.priority)
        return job

    def promote(self, job: Job[Any], priority: Priority) -> None:
        job.priority = min(job.priority, priority)
        if job.priority is Priority.CURSOR and self._running and self._running.priority > priority:
            self._running.stop.set()

    def stop(self, priority: Priority) -> None:
        for job in self._jobs:
            if job.priority is priority:
                job.stop.set()

    async def wait_for(self, priority: Priority) -> None:
        """Return once no job of this priority is waiting or running."""
        while jobs := [job for job in self._jobs if job.priority is priority and job.is_pending]:
            await asyncio.wait([job.result for job in jobs])

    def on_thread(self, call: Callable[[], Result]) -> Awaitable[Result]:
        """For the job that is running."""
        return asyncio.get_running_loop().run_in_executor(self._thread, call)

    async def _serve(self) -> None:
        while self._jobs:
            job = self._running = min(self._jobs, key=lambda job: job.priority)
            try:
                result = None if job.stop.is_set() else await job.work(job)
                if not job.result.done():
                    job.result.set_result(result)
            except MidspanError as error:
                job.fail(str(error))
            except Exception as error:
                log_failure("A job", error)
                job.fail("The server failed; its log has the stack")
            self._jobs.remove(job)
        self._running = None
