"""An arm: a named completer on a thread of its own, so that it can hold up no other."""

import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event

from midspan.arena.events import Failure, Result
from midspan.core.completion import Completer, Completion, Request, Trigger
from midspan.core.errors import BusyError, MidspanError, TimedOutError

logger = logging.getLogger(__name__)

FAILURES: dict[type, Failure] = {TimedOutError: "timeout", BusyError: "rate_limited"}


@dataclass(frozen=True)
class Reply:
    result: Result
    completion: Completion
    latency_ms: float


@dataclass(frozen=True)
class Call:
    arm: "Arm"
    asked_at: float
    cancel: Event
    reply: Future[Reply]

    def give_up(self, result: Result, reason: str) -> Reply:
        return _reply(result, Completion("", reason), self.asked_at)


class Arm:
    def __init__(
        self, name: str, completer: Completer, timeout_s: float, rewrites: bool = True
    ) -> None:
        """`rewrites` is whether it can be asked for a next edit, as only our own engine can."""
        self.name = name
        self.rewrites = rewrites
        self.timeout_s = timeout_s
        self.failure: Reply | None = None
        """Its latest failure. It is cleared when the arm answers again."""
        self._completer = completer
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="arm")
        self._cancel_question = Event()
        self._cancel_preparing = Event()

    def ask(self, request: Request) -> Call:
        """Starts on `request` and cancels earlier ones. A `PREPARE` cancels only its own kind,
        since a late answer to an earlier question may show that a stalled arm is back."""
        cancel = Event()
        if request.trigger is not Trigger.PREPARE:
            self._cancel_question.set()
            self._cancel_question = cancel
        self._cancel_preparing.set()
        self._cancel_preparing = cancel if request.trigger is Trigger.PREPARE else Event()
        asked_at = time.monotonic()
        reply = self._thread.submit(self._answer, request, cancel, asked_at)
        return Call(self, asked_at, cancel, reply)

    def close(self) -> Future[None]:
        self._cancel_question.set()
        self._cancel_preparing.set()
        closed = self._thread.submit(getattr(self._completer, "close", lambda: None))
        self._thread.shutdown(wait=False)
        return closed

    def _answer(self, request: Request, cancel: Event, asked_at: float) -> Reply:
        try:
            completion = Completion("")
            if not cancel.is_set():
                completion = self._completer.complete(request, cancel)
        except Exception as error:
            kind = FAILURES.get(type(error), "error")
            # Any other exception's message may quote the user's code.
            reason = str(error) if isinstance(error, MidspanError) else type(error).__name__
            logger.info("The arm %s failed: %s", self.name, reason)
            self.failure = _reply(kind, Completion("", reason), asked_at)
            return self.failure
        if cancel.is_set():
            return _reply("cancelled", Completion("", "Cancelled"), asked_at)
        if request.trigger is not Trigger.PREPARE:
            self.failure = None
        return _reply("text" if completion.text.strip() else "empty", completion, asked_at)


def _reply(result: Result, completion: Completion, asked_at: float) -> Reply:
    return Reply(result, completion, round(1000 * (time.monotonic() - asked_at), 1))
