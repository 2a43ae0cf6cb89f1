"""An arm: a named completer on a thread of its own, so that it can hold up no other."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

from midspan.arena.events import Failure, Result
from midspan.core.completion import Completer, Completion, Request, Trigger
from midspan.core.errors import BusyError, MidspanError, TimedOutError
from midspan.core.logs import log

FAILURES: dict[type, Failure] = {TimedOutError: "timeout", BusyError: "rate_limited"}


class Reply(NamedTuple):
    result: Result
    completion: Completion
    latency_ms: float


class Call:
    reply: Future[Reply]

    def __init__(self, arm: "Arm") -> None:
        self.arm, self.cancel, self.asked_at_s = arm, Event(), time.monotonic()

    def reply_now(self, result: Result, completion: Completion) -> Reply:
        return Reply(result, completion, round(1000 * (time.monotonic() - self.asked_at_s), 1))


class Arm:
    def __init__(
        self, name: str, completer: Completer, timeout_s: float, rewrites: bool = True
    ) -> None:
        """`rewrites` is whether it can be asked for a next edit, as only our own engine can."""
        self.name, self.timeout_s, self.rewrites = name, timeout_s, rewrites
        self.failure: Reply | None = None
        """Its latest failure. It is cleared when the arm answers again."""
        self._completer, self._thread = completer, ThreadPoolExecutor(1, thread_name_prefix="arm")
        self._cancel_question = self._cancel_preparing = Event()

    def ask(self, request: Request) -> Call:
        """Starts on `request` and cancels earlier ones. A `PREPARE` cancels only its own kind,
        since a late answer to an earlier question may show that a stalled arm is back."""
        call = Call(self)
        self._cancel_preparing.set()
        if request.trigger is Trigger.PREPARE:
            self._cancel_preparing = call.cancel
        else:
            self._cancel_question.set()
            self._cancel_question = call.cancel
        call.reply = self._thread.submit(self._answer, request, call)
        return call

    def close(self) -> Future[None]:
        self._cancel_question.set()
        self._cancel_preparing.set()
        closed = self._thread.submit(getattr(self._completer, "close", lambda: None))
        self._thread.shutdown(wait=False)
        return closed

    def _answer(self, request: Request, call: Call) -> Reply:
        try:
            if not call.cancel.is_set():
                completion = self._completer.complete(request, call.cancel)
        except Exception as error:
            # Any other exception's message may quote the user's code.
            reason = str(error) if isinstance(error, MidspanError) else type(error).__name__
            log.info("The arm %s failed: %s", self.name, reason)
            kind = FAILURES.get(type(error), "error")
            self.failure = call.reply_now(kind, Completion("", reason))
            return self.failure
        if call.cancel.is_set():
            return call.reply_now("cancelled", Completion("", "Cancelled"))
        if request.trigger is not Trigger.PREPARE:
            self.failure = None
        return call.reply_now("text" if completion.text.strip() else "empty", completion)
