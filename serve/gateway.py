"""Where requests of every protocol meet the engine: its state, time-outs and merged requests."""

import asyncio
import time
from dataclasses import dataclass
from threading import Event

from midspan.core.completion import Completion, DownloadMessage, Request
from midspan.core.errors import BusyError, MidspanError
from midspan.core.logs import log_failure
from midspan.core.service import Load, Service
from midspan.serve.limits import Cause, RefusedError
from midspan.serve.wire import Status

STUCK_AFTER_TIMEOUTS = 2


@dataclass(eq=False)
class _Job:
    request: Request
    answer: asyncio.Future[Completion]
    cancel: Event
    waiters: int = 0


class Gateway:
    """It lives on the event loop. Only `report` and `fail` may be called from another thread."""

    def __init__(self, model: str, timeout_s: float) -> None:
        """`model` is the setting, which stands until a service says what it has loaded."""
        self.status = Status(state="loading", model=model, message="Loading the model")
        self._timeout_s = timeout_s
        self._service: Service | None = None
        self._jobs: set[_Job] = set()
        self._passes, self._moved_at = 0, time.monotonic()

    def report(self, message: str, fraction: float | None) -> None:
        """A `Progress`. It shows the watchdog that an engine that is moving to the CPU is alive."""
        self._moved_at = time.monotonic()
        if self.status.state == "loading":
            is_download = isinstance(message, DownloadMessage)
            step = {"message": str(message), "fraction": fraction, "is_download": is_download}
            self.status = self.status.model_copy(update=step)

    def open(self, service: Service) -> None:
        self._service, model = service, getattr(service, "description", "") or self.status.model
        self.status = Status(state="ready", model=model)

    def fail(self, reason: str) -> None:
        self.status = Status(state="failed", model=self.status.model, message=reason)

    def close(self, reason: str = "The server is stopping") -> None:
        if self.status.state != "failed":
            self.status = Status(state="loading", model=self.status.model, message=reason)
        if service := self._service:
            self._service = None
            service.close()

    def load(self) -> Load:
        return self._service.load() if self._service else Load()

    def check_not_stuck(self) -> None:
        """The watchdog: call it now and then. Only a new process mends what it finds."""
        now, passes = time.monotonic(), self.load().passes
        if not self._jobs or passes != self._passes:
            self._moved_at, self._passes = now, passes
        elif now - self._moved_at > (limit_s := STUCK_AFTER_TIMEOUTS * self._timeout_s):
            self.fail(f"The engine has been stuck for {limit_s:g} s")

    def ready_service(self) -> Service:
        if self.status.state == "failed":
            raise RefusedError(Cause.FAILED, self.status.message)
        if self._service is None:
            raise RefusedError(Cause.LOADING, self.status.message)
        return self._service

    async def complete(
        self, request: Request, client: str, abandoned: asyncio.Future[None] | None = None
    ) -> Completion:
        """The engine's answer, or `RefusedError`.

        Once `abandoned` is done the work is cancelled, but this still waits for it to end. So
        whoever bounds the calls in flight has bounded the engine's backlog too.
        """
        job = self._job_for(request, client)
        job.waiters += 1
        try:
            async with asyncio.timeout(self._timeout_s):
                try:
                    either = [job.answer, abandoned or job.answer]
                    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    job.waiters -= 1
                    if not job.waiters and not job.answer.done():
                        job.cancel.set()
                await asyncio.wait([job.answer])
        except TimeoutError:
            message = f"The engine gave no answer within {self._timeout_s:g} s"
            raise RefusedError(Cause.TIMEOUT, message) from None
        if error := job.answer.exception():
            raise _refusal_for(error)
        return job.answer.result()

    def _job_for(self, request: Request, client: str) -> _Job:
        """Some plugins send one request three times at once. They share the work."""
        service, cancel = self.ready_service(), Event()
        for job in self._jobs:
            is_own = job.request.cache_salt == request.cache_salt
            if is_own and job.request == request and not job.cancel.is_set():
                return job
        try:
            answer = asyncio.wrap_future(service.submit(request, client, cancel))
        except BusyError as error:
            raise _refusal_for(error) from None
        self._jobs.add(job := _Job(request, answer, cancel))
        job.answer.add_done_callback(lambda _: self._finish(job))
        return job

    def _finish(self, job: _Job) -> None:
        self._jobs.remove(job)
        self._moved_at = time.monotonic()
        error = None if job.answer.cancelled() else job.answer.exception()
        if error and not isinstance(error, MidspanError):
            log_failure("The engine", error)


def _refusal_for(error: BaseException) -> RefusedError:
    if isinstance(error, RefusedError):
        return error
    cause = Cause.BUSY if isinstance(error, BusyError) else Cause.FAILED
    if isinstance(error, MidspanError):
        return RefusedError(cause, str(error))
    name = type(error).__name__
    return RefusedError(cause, f"The engine failed with {name}; its log has the stack")
