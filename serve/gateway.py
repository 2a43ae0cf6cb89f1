"""Where requests of every protocol meet the engine: its state, time-outs and merged requests."""

import asyncio
import logging
import math
import time
import traceback
from dataclasses import dataclass
from functools import partial
from threading import Event, Lock

from midspan.core.completion import Completion, DownloadMessage, Request
from midspan.core.errors import MidspanError
from midspan.core.service import BusyError, Load, Service
from midspan.serve.limits import Cause, RefusedError
from midspan.serve.wire import Status

LOAD_SILENCE_S = 900
STUCK_AFTER_TIMEOUTS = 2

log = logging.getLogger("midspan")


@dataclass
class _Job:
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
        self._jobs: dict[tuple[str, Request], _Job] = {}
        self._unfinished: dict[asyncio.Future[Completion], float] = {}
        """When each began, oldest first."""
        self._showing = Lock()
        self._passes = 0
        self._moved_at = time.monotonic()
        self._loading_until = 0.0

    def report(self, message: str, fraction: float | None) -> None:
        """A `Progress`. An engine that is ready may still load a part, such as its verifier."""
        self._loading_until = time.monotonic() + LOAD_SILENCE_S
        self._show(message, fraction)

    def open(self, service: Service) -> None:
        self._service, self._loading_until = service, 0.0
        model = getattr(service, "description", "") or self.status.model
        self._show("", state="ready", model=model)

    def fail(self, reason: str) -> None:
        self._show(reason, state="failed")

    def close(self, reason: str = "The server is stopping") -> None:
        if self.status.state != "failed":
            self._show(reason, state="loading")
        if service := self._service:
            self._service = None
            service.close()

    def load(self) -> Load:
        return self._service.load() if self._service else Load()

    def check_not_stuck(self) -> None:
        """The watchdog: call it now and then. Only a new process mends what it finds."""
        now, passes = time.monotonic(), self.load().passes
        if not self._unfinished or passes != self._passes or now < self._loading_until:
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
        self, request: Request, client: str, abandoned: asyncio.Future[None]
    ) -> Completion:
        """The engine's answer, or `RefusedError`.

        Once `abandoned` is done the work is cancelled, but this still waits for it to end. So
        whoever bounds the calls in flight has bounded the engine's backlog too.
        """
        job = self._job_for(request, client)
        deadline = time.monotonic() + self._timeout_s
        job.waiters += 1
        try:
            await self._wait({job.answer, abandoned}, deadline)
        finally:
            job.waiters -= 1
            if not job.waiters and not job.answer.done():
                job.cancel.set()
        await self._wait({job.answer}, deadline)
        if error := job.answer.exception():
            raise _refusal_for(error)
        return job.answer.result()

    def _job_for(self, request: Request, client: str) -> _Job:
        """Some plugins send one request three times at once. They share the work."""
        service, key = self.ready_service(), (client, request)
        job = self._jobs.get(key)
        if job is None or job.cancel.is_set():
            cancel, began_at = Event(), time.monotonic()
            try:
                future = service.submit(request, client, cancel)
            except BusyError as error:
                raise _refusal_for(error) from None
            if not self._unfinished:
                self._moved_at = time.monotonic()
            job = self._jobs[key] = _Job(asyncio.wrap_future(future), cancel)
            self._unfinished[job.answer] = began_at
            job.answer.add_done_callback(partial(self._finish, key))
        return job

    def _finish(self, key: tuple[str, Request], answer: asyncio.Future[Completion]) -> None:
        del self._unfinished[answer]
        self._moved_at = time.monotonic()
        if key in self._jobs and self._jobs[key].answer is answer:
            del self._jobs[key]
        if self._loading_until and not self._may_be_loading() and self.status.state == "ready":
            self._loading_until = 0.0
            self._show("")
        error = None if answer.cancelled() else answer.exception()
        if error and not isinstance(error, MidspanError):
            # Its message may quote someone's code.
            stack = "".join(traceback.format_tb(error.__traceback__)).rstrip()
            log.error("The engine failed with %s\n%s", type(error).__name__, stack)

    def _may_be_loading(self) -> bool:
        """A late load is part of some request. A busy server is never without later ones."""
        oldest_at = next(iter(self._unfinished.values()), math.inf)
        return oldest_at + LOAD_SILENCE_S <= self._loading_until

    async def _wait(
        self, any_of: set[asyncio.Future[Completion] | asyncio.Future[None]], deadline: float
    ) -> None:
        while not any(each.done() for each in any_of):
            left_s = max(deadline, self._loading_until) - time.monotonic()
            if left_s <= 0:
                message = f"The engine gave no answer within {self._timeout_s:g} s"
                raise RefusedError(Cause.TIMEOUT, message)
            await asyncio.wait(any_of, timeout=left_s, return_when=asyncio.FIRST_COMPLETED)

    def _show(self, message: str, fraction: float | None = None, **changes: object) -> None:
        is_download = isinstance(message, DownloadMessage)
        changes |= {"message": str(message), "fraction": fraction, "is_download": is_download}
        with self._showing:
            self.status = self.status.model_copy(update=changes)


def _refusal_for(error: BaseException) -> RefusedError:
    if isinstance(error, RefusedError):
        return RefusedError(error.cause, error.message)
    if isinstance(error, MidspanError):
        return RefusedError(
            Cause.BUSY if isinstance(error, BusyError) else Cause.FAILED, str(error)
        )
    return RefusedError(
        Cause.FAILED, f"The engine failed with {type(error).__name__}; its log has the stack"
    )
