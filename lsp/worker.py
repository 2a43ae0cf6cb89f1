"""The completer's life: loading, answering, connecting again and unloading."""

import asyncio
import math
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from lsprotocol.types import MessageType

from midspan.arena.contest import Contest
from midspan.core.completion import (
    Completer,
    Completion,
    DownloadMessage,
    Hints,
    Progress,
    Request,
    Trigger,
)
from midspan.core.errors import BusyError, MidspanError, UnreachableError
from midspan.core.free_memory import release_memory
from midspan.core.logs import log, log_failure
from midspan.core.schema import ENGINE_KEYS, Settings
from midspan.core.service import Remote
from midspan.lsp.engine_queue import REPLY_S, EngineQueue, Job, Priority, Result
from midspan.lsp.status import State, Status
from midspan.lsp.watchdog import Watchdog

CompleterFactory = Callable[[Settings, Progress], Completer]

RETRY_LOAD_S = 60
# They grow until an answer comes, so an engine that dies at every request is not started in a loop.
RECONNECT_DELAYS_S = (0, 1, 1, 2, 4, 8)
MAX_RECONNECT_DELAY_S = 15
KEPT_CRASHING = "The model kept crashing, so it now runs on the CPU"
# After one of these, every later CUDA call in the process fails. Neither torch nor Triton gives
# them a type of their own.
STICKY_ERROR = re.compile(r"CUDA(?: driver error| error|\]): (?!out of memory)|device-side assert")


class Worker:
    """Its methods are called on the event loop. The completer only runs on the engine's thread."""

    def __init__(self, factory: CompleterFactory, status: Status, watchdog: Watchdog) -> None:
        self.queue = EngineQueue()
        self.model = ""
        """What the completer calls itself. Empty unless it is ready."""
        self._factory, self._status, self._watchdog = factory, status, watchdog
        self._loop = asyncio.get_running_loop()
        self._settings = Settings()
        self._completer: Completer | None = None
        self._load_job: Job[None] | None = None
        """The latest, finished or not. None while the model is not wanted."""
        self._notice = self._crash_warning = ""
        self._used_at_s = self._failed_at_s = time.monotonic()
        self._reconnect_at_s, self._reconnect_delays_s = math.inf, iter(RECONNECT_DELAYS_S)

    @property
    def can_answer_now(self) -> bool:
        """Not while a call loads a model, unless an arm does that on its own thread."""
        is_held_up = self._status.facts.is_loading and not isinstance(self._completer, Contest)
        return bool(self.model) and not is_held_up

    @property
    def idle_s(self) -> float:
        return 0 if self._watchdog.is_watching else time.monotonic() - self._used_at_s

    async def complete(
        self, request: Request, job: Job[Result], search: Callable[[], Hints | None] | None = None
    ) -> Completion:
        """Call this within `job`. `search` runs in the same visit to the engine's thread, to save
        a keystroke two hand-overs. Raises MidspanError with the reason if no answer comes."""

        def ask() -> Completion:
            assert self._completer is not None
            hints = (search and search()) or request.hints
            return self._completer.complete(replace(request, hints=hints), job.stop)

        def time_out() -> None:
            reason = f"The model timed out after {self._settings.timeout_s:g} s"
            log.warning(reason)
            self._status.update(engine_warning=reason)
            job.fail(reason)

        if not self.model:
            raise MidspanError(self._status.facts.message)
        try:
            with self._watchdog.watching(self._settings.timeout_s, time_out):
                completion = await self.queue.on_thread(ask)
        except UnreachableError as error:
            if self.model:
                self._lose_engine(str(error))
            raise
        except Exception as error:
            reason = self._describe_failure(error)
            self._status.update(engine_warning=reason)
            raise MidspanError(reason) from None
        finally:
            self._used_at_s = time.monotonic()
            # A completer may load a model in mid-request, as after a GPU fault.
            if self.model and self._status.facts.is_loading:
                self._status.show(State.READY, self._ready())
        self._reconnect_delays_s = iter(RECONNECT_DELAYS_S)
        self._take_notice(request, completion)
        if not job.stop.is_set():
            self._status.update(engine_warning=self._warning())
        return completion

    async def wait_for_gap(self, trigger: Trigger) -> None:
        """Wait until no request at the cursor does. Only an invoked caller waits for a load."""
        self.queue.stop(Priority.NEXT_EDIT)
        self.load(insist=trigger is Trigger.INVOKED)
        if trigger is Trigger.INVOKED:
            await self.queue.wait_for(Priority.MODEL)
        await self.queue.wait_for(Priority.CURSOR)
        await asyncio.sleep(REPLY_S)

    async def complete_in_gap(self, request: Request) -> Completion | None:
        """Answer a next edit's request. None if a keystroke interrupted it."""
        job = self.queue.add(Job(Priority.NEXT_EDIT, partial(self.complete, request)))
        try:
            completion = await job.result
            return None if job.stop.is_set() else completion
        except MidspanError as error:
            return Completion("", str(error))
        finally:
            job.stop.set()

    def configure(self, settings: Settings) -> None:
        old, self._settings = self._settings, settings
        arena_keys = ("arena",) if settings.arena == "off" else ("arena", "arms", "timeout_s")
        keys = ("engine", *ENGINE_KEYS, *arena_keys)
        if any(getattr(old, key) != getattr(settings, key) for key in keys):
            self.unload("The model loads again when it is next needed")

    def load(self, insist: bool = False) -> None:
        """Start loading if need be. After a failure, try again only later or if told to insist."""
        self._used_at_s = time.monotonic()
        may_retry = insist or time.monotonic() - self._failed_at_s > RETRY_LOAD_S
        if self._load_job is None or (self._has_failed() and may_retry):
            self._status.show(State.LOADING, "Loading the model")
            self._load_job = self.queue.add(Job(Priority.MODEL, self._load))

    def unload(self, message: str) -> None:
        self._reconnect_delays_s = iter(RECONNECT_DELAYS_S)
        if self._load_job is not None:
            self._load_job.stop.set()
            self._load_job = None
            self._drop_completer()
            self._status.show(State.IDLE, message, engine_warning="")

    def tick(self) -> None:
        """Unload an idle model, notice that a remote engine has gone, and connect again."""
        now_s, remote = time.monotonic(), self._completer
        is_idle = 0 < self._settings.unload_after_s < self.idle_s
        if self.model and is_idle:
            self.unload("The model was idle and is unloaded; it loads again when needed")
        elif self.model and isinstance(remote, Remote) and not remote.is_connected:
            self._lose_engine(f"Lost {remote.description}")
        elif self._has_failed() and not is_idle and now_s >= self._reconnect_at_s:
            self._load_job = self.queue.add(Job(Priority.MODEL, self._load))

    def _has_failed(self) -> bool:
        return self._load_job is not None and self._load_job.result.done() and not self.model

    async def _load(self, job: Job[None]) -> None:
        def progress(message: str, fraction: float | None) -> None:
            self._loop.call_soon_threadsafe(self._show_progress, message, fraction)

        def build() -> None:
            self._completer = self._factory(chosen, progress)

        wanted, self._reconnect_at_s = self._settings, math.inf
        try:
            chosen = self._watchdog.choose(wanted)
            with self._watchdog.watching():
                await self.queue.on_thread(build)
        except Exception as error:
            if not isinstance(error, MidspanError):
                self._describe_failure(error)
                # No source text has reached a completer that is still being built.
                name = type(error).__name__
                error = MidspanError(f"The model could not be loaded: {name}: {error}")
            if not job.stop.is_set():
                self._show_failure(error)
            return
        if not job.stop.is_set():
            # Only the completer knows what `auto` became, or what stands in for a model.
            self.model = getattr(self._completer, "description", "") or wanted.model
            self._used_at_s = time.monotonic()
            self._notice, self._crash_warning = "", "" if chosen is wanted else KEPT_CRASHING
            self._status.show(State.READY, self._ready(), engine_warning=self._warning())

    def _drop_completer(self) -> None:
        def drop() -> None:
            if isinstance(self._completer, Contest | Remote):
                self._completer.close()
            self._completer = None
            release_memory()

        async def work(_: Job[None]) -> None:
            with self._watchdog.watching():
                await self.queue.on_thread(drop)

        self.model = ""
        self.queue.add(Job(Priority.MODEL, work))

    def _lose_engine(self, reason: str) -> None:
        self._drop_completer()
        self._show_failure(UnreachableError(reason))
        self.tick()

    def _take_notice(self, request: Request, completion: Completion) -> None:
        """Only an invoked answer needs every model, so only it can show that a problem is over.
        In the arena it cannot, since another arm may have given it."""
        is_invoked = request.trigger is Trigger.INVOKED
        if completion.notice:
            self._notice = completion.notice
            self._status.alert(completion.notice)
        elif is_invoked and completion.text and not isinstance(self._completer, Contest):
            self._notice = ""

    def _ready(self) -> str:
        return f"Ready: {getattr(self._completer, 'summary', self.model)}"

    def _warning(self) -> str:
        of_arms = self._completer.warning if isinstance(self._completer, Contest) else ""
        return of_arms or self._notice or self._crash_warning

    def _describe_failure(self, error: Exception) -> str:
        if not isinstance(error, BusyError):
            log_failure("The engine", error)
        if STICKY_ERROR.search(str(error)):
            self._watchdog.on_fatal("A CUDA error has left the GPU unusable for this process")
        if isinstance(error, MidspanError):
            return str(error)
        return f"The engine failed with {type(error).__name__}; the server's log has the stack"

    def _show_progress(self, message: str, fraction: float | None) -> None:
        if self._watchdog.is_watching:
            self._watchdog.renew()
            if self._load_job is not None:
                state = State.DOWNLOADING if isinstance(message, DownloadMessage) else State.LOADING
                self._status.show(state, message, fraction)

    def _show_failure(self, error: MidspanError) -> None:
        message, self._failed_at_s = " ".join(str(error).split()), time.monotonic()
        if isinstance(error, UnreachableError):
            # No alert: it mends itself, and a laptop loses its network every day.
            delay_s = next(self._reconnect_delays_s, MAX_RECONNECT_DELAY_S)
            self._reconnect_at_s = self._failed_at_s + delay_s
            message += "; connecting again"
            if message != self._status.facts.message:
                log.warning("%s", message)
        else:
            self._status.alert(message, MessageType.Error)
        self._status.show(State.ERROR, message, engine_warning="")
