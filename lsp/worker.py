"""The completer's life: loading, answering, connecting again and unloading."""

import asyncio
import re
import time
from collections.abc import Callable
from functools import partial
from threading import Event

from lsprotocol.types import MessageType

from midspan.arena.contest import Contest
from midspan.core.completion import Completer, Completion, Progress, Request, Trigger
from midspan.core.errors import MidspanError
from midspan.core.remote import Remote, UnreachableError
from midspan.core.schema import ENGINE_KEYS, Settings
from midspan.core.service import BusyError
from midspan.lsp.crashes import CrashRecord
from midspan.lsp.logs import log, log_failure
from midspan.lsp.retries import Retries
from midspan.lsp.right_of_way import RightOfWay
from midspan.lsp.status import State, Status
from midspan.lsp.watched_thread import WatchedThread

CompleterFactory = Callable[[Settings, Progress], Completer]

RETRY_LOAD_S = 60
KEPT_CRASHING = "The model kept crashing, so it now runs on the CPU"
# After one of these, every later CUDA call in the process fails. Lack of memory is not one.
STICKY_ERROR = re.compile(r"CUDA(?: driver error| error|\]): (?!out of memory)|device-side assert")


class Worker:
    """Its methods are called on the event loop. Only `_build` and `_drop` run on the thread."""

    def __init__(
        self,
        factory: CompleterFactory,
        release_memory: Callable[[], None],
        status: Status,
        on_fatal: Callable[[str], None],
    ) -> None:
        self.crashes = CrashRecord()
        self.used_at = time.monotonic()
        self.right_of_way = RightOfWay()
        self._factory = factory
        self._release_memory = release_memory
        self._status = status
        self._on_fatal = on_fatal
        self._loop = asyncio.get_running_loop()
        self._thread = WatchedThread(self.crashes, on_fatal)
        self._turn = asyncio.Lock()
        self._settings = Settings()
        self._completer: Completer | None = None
        self._loading: asyncio.Task[bool] | None = None
        self._unloading: asyncio.Task[None] | None = None
        self._lasting_warning = ""
        self._failed_at = 0.0
        self._retries = Retries()

    @property
    def is_ready(self) -> bool:
        return self._loading is not None and self._loading.done() and self._loading.result()

    @property
    def can_answer_now(self) -> bool:
        """Not while a call loads a further part. An arm does that on a thread of its own."""
        is_held_up = self._status.facts.is_loading and not isinstance(self._completer, Contest)
        return self.is_ready and not is_held_up

    @property
    def is_in_use(self) -> bool:
        return self._turn.locked()

    def configure(self, settings: Settings) -> None:
        old, self._settings = self._settings, settings
        arena_keys = ("arena",) if settings.arena == "off" else ("arena", "arms", "timeout_s")
        keys = ("engine", *ENGINE_KEYS, *arena_keys)
        if any(getattr(old, key) != getattr(settings, key) for key in keys):
            self.unload("The model loads again when it is next needed")

    def load(self, insist: bool = False) -> asyncio.Task[bool]:
        """Start loading if need be. After a failure, try again only later or if told to insist."""
        self.used_at = time.monotonic()
        has_failed = self._loading is not None and self._loading.done() and not self.is_ready
        may_retry = has_failed and (insist or time.monotonic() - self._failed_at > RETRY_LOAD_S)
        if self._loading is None or may_retry:
            self._status.update(state=State.LOADING, message="Loading the model", fraction=None)
            self._loading = asyncio.create_task(self._load())
        return self._loading

    def stay_connected(self) -> None:
        """Notice that a remote engine has gone, and connect again when it is time to."""
        remote = self._completer
        if self.is_ready and isinstance(remote, Remote) and not remote.is_connected:
            self._lose_engine(f"Lost {remote.description}")
        limit_s = self._settings.unload_after_s
        is_wanted = not limit_s or time.monotonic() - self.used_at < limit_s
        if (
            self._loading is not None
            and self._loading.done()
            and is_wanted
            and self._retries.is_due
        ):
            self._loading = asyncio.create_task(self._load())

    def _lose_engine(self, reason: str) -> None:
        self._loading = self._loop.create_task(_failed())
        self._unloading = asyncio.create_task(self._unload())
        self._show_unreachable(reason)
        self._loading.add_done_callback(lambda _: self.stay_connected())

    def unload(self, message: str) -> None:
        self._retries.reset()
        if self._loading is not None:
            self._loading = None
            self._unloading = asyncio.create_task(self._unload())
            self._status.update(state=State.IDLE, message=message, engine_warning="")

    async def complete(
        self, request: Request, cancel: Event, on_timeout: Callable[[str], None]
    ) -> Completion:
        """The completer's answer. Raises MidspanError with the reason if there is none.

        `on_timeout` is told when the time is up; this returns only once the thread is free.
        """

        def time_out() -> None:
            cancel.set()
            reason = f"The model timed out after {self._settings.timeout_s:g} s"
            log.warning(reason)
            self._status.update(engine_warning=reason)
            on_timeout(reason)

        async with self._turn:
            if self._completer is None or not self.is_ready:
                raise MidspanError(self._status.facts.message)
            work = partial(self._completer.complete, request, cancel)
            try:
                completion = await self._thread.run(work, self._settings.timeout_s, time_out)
            except UnreachableError as error:
                if self.is_ready:
                    self._lose_engine(str(error))
                raise
            except Exception as error:
                reason = self._describe_failure(error)
                self._status.update(engine_warning=reason)
                raise MidspanError(reason) from None
            finally:
                self.used_at = time.monotonic()
                # A completer may load a further part, such as its verifier, in mid-request.
                if self.is_ready and self._status.facts.is_loading:
                    self._show_ready(self._status.facts.engine_warning)
            self._retries.reset()
            self._heed(completion, request)
            if not cancel.is_set() and self._status.facts.engine_warning != self._warning():
                self._status.update(engine_warning=self._warning())
            return completion

    async def wait_for_gap(self, trigger: Trigger) -> None:
        """Wait until no request at the cursor does. Only an invoked caller waits for a load."""
        loading = self.load(insist=trigger is Trigger.INVOKED)
        if trigger is Trigger.INVOKED:
            await asyncio.shield(loading)
        await self.right_of_way.wait_for_gap()

    async def complete_in_gap(self, request: Request) -> Completion | None:
        """Answer a next edit's request. None if a keystroke interrupted it."""
        give_way, timeouts = await self.right_of_way.wait_for_gap(), list[str]()
        try:
            work = asyncio.create_task(self.complete(request, give_way, timeouts.append))
            completion = await asyncio.shield(work)
            return None if give_way.is_set() and not timeouts else completion
        except MidspanError as error:
            return Completion("", str(error))
        finally:
            give_way.set()

    def _heed(self, completion: Completion, request: Request) -> None:
        """Only an invoked answer needs every model, so only it can show that a problem is over."""
        is_whole = request.trigger is Trigger.INVOKED and completion.text
        if completion.notice and completion.notice != self._lasting_warning:
            self._lasting_warning = completion.notice
            self._status.alert(completion.notice)
        is_lasting = self._lasting_warning == KEPT_CRASHING or isinstance(self._completer, Contest)
        if is_whole and not (completion.notice or is_lasting):
            self._lasting_warning = ""

    def _warning(self) -> str:
        contest = self._completer
        return (contest.warning if isinstance(contest, Contest) else "") or self._lasting_warning

    def _describe_failure(self, error: Exception) -> str:
        if not isinstance(error, BusyError):
            log_failure("The engine", error)
        if STICKY_ERROR.search(str(error)):
            self._on_fatal("A CUDA error has left the GPU unusable for this process")
        if isinstance(error, MidspanError):
            return str(error)
        return f"The engine failed with {type(error).__name__}; the server's log has the stack"

    async def _load(self) -> bool:
        async with self._turn:
            if self._loading is not asyncio.current_task():
                return False
            failure, wanted = "", self._settings
            self._retries.call_off()
            try:
                chosen = self.crashes.choose(wanted)
                await self._thread.run(partial(self._build, chosen))
            except UnreachableError as error:
                if self._loading is asyncio.current_task():
                    self._show_unreachable(str(error))
                return False
            except MidspanError as error:
                failure = str(error)
            except Exception as error:
                self._describe_failure(error)
                # No source text has reached a completer that is still being built.
                failure = f"The model could not be loaded: {type(error).__name__}: {error}"
            if self._loading is not asyncio.current_task():
                return False
            if failure:
                self._show_failure(" ".join(failure.split()))
                return False
            self.used_at = time.monotonic()
            self._lasting_warning = "" if chosen is wanted else KEPT_CRASHING
            self._show_ready(self._warning())
            return True

    async def _unload(self) -> None:
        async with self._turn:
            await self._thread.run(self._drop)

    def _build(self, settings: Settings) -> None:
        def progress(message: str, fraction: float | None) -> None:
            self._loop.call_soon_threadsafe(self._show_progress, message, fraction)

        self._completer = self._factory(settings, progress)

    def _drop(self) -> None:
        if isinstance(self._completer, Contest | Remote):
            self._completer.close()
        self._completer = None
        self._release_memory()

    def _show_progress(self, message: str, fraction: float | None) -> None:
        self._thread.note_progress()
        if self._loading is not None and self.is_in_use:
            state = State.DOWNLOADING if "download" in message.lower() else State.LOADING
            self._status.update(state=state, message=message, fraction=fraction)

    def _show_ready(self, warning: str) -> None:
        # Only the completer knows what `auto` became, or what stands in for a model.
        message = f"Ready: {getattr(self._completer, 'description', '') or self._settings.model}"
        self._status.update(
            state=State.READY, message=message, fraction=None, engine_warning=warning
        )

    def _show_unreachable(self, reason: str) -> None:
        """No alert: it mends itself, and a laptop loses its network every day."""
        self._failed_at = time.monotonic()
        self._retries.schedule()
        message = f"{reason}; connecting again"
        if message != self._status.facts.message:
            log.warning("%s", message)
        self._status.update(state=State.ERROR, message=message, fraction=None, engine_warning="")

    def _show_failure(self, failure: str) -> None:
        self._status.alert(failure, MessageType.Error)
        self._failed_at = time.monotonic()
        self._status.update(state=State.ERROR, message=failure, fraction=None)


async def _failed() -> bool:
    return False
