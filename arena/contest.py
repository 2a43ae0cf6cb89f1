"""The arena as a completer: it draws arms at random, asks them, and says who answered what."""

import math
import random
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple

from midspan.arena.events import MAX_NAME_CHARS, ArmAnswer, Failure, Mode, Result
from midspan.core.completion import Completer, Completion, Request, Trigger
from midspan.core.errors import BusyError, MidspanError, TimedOutError
from midspan.core.logs import log

CANCEL_POLL_S = 0.005
STALLED_WAIT_S = 0.25
"""How long an answer waits for an arm whose last request timed out."""
CLOSE_WAIT_S = 5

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
    """A named completer on a thread of its own, so that it can hold up no other."""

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


@dataclass(frozen=True)
class Round(Completion):
    """A pair's top and bottom are its text and its one alternative."""

    answers: tuple[ArmAnswer, ...] = ()
    """One for each arm that was asked."""

    @property
    def is_pair(self) -> bool:
        return len(self.answers) == 2 and bool(self.alternatives)


class Contest:
    def __init__(
        self, mode: Mode, arms: Sequence[Arm], absent: str = "", rng: random.Random | None = None
    ) -> None:
        """`absent` says why other arms that the user named take no part."""
        self._mode, self._arms, self._absent = mode, arms, absent
        self._rng = rng or random.Random()

    @property
    def description(self) -> str:
        return f"{self._mode} arena of {', '.join(arm.name for arm in self._arms)}"

    @property
    def warning(self) -> str:
        for arm in self._arms:
            if failure := arm.failure:
                return f"The arm {arm.name} failed: {failure.completion.reason}"
        return self._absent

    def complete(self, request: Request, cancel: Event | None = None) -> Completion:
        cancel = cancel or Event()
        if request.trigger is Trigger.PREPARE:
            self._prepare(request, cancel)
            return Completion("")
        able = [arm for arm in self._arms if arm.rewrites or not request.next_edit]
        if not able:
            return Completion("", "no arm offers next edits")
        is_pair = self._mode == "pair" and len(able) > 1 and not request.next_edit
        drawn, pair = self._rng.sample(able, 1 + is_pair), new_id() if is_pair else None
        replies = _collect([arm.ask(request) for arm in drawn], cancel)
        texts = [each.completion.text if each.result == "text" else "" for each in replies]
        equal = is_pair and bool(texts[0]) and texts[0].rstrip() == texts[1].rstrip()
        answers = tuple(
            ArmAnswer(
                id=new_id(),
                mode=self._mode,
                arm=arm.name,
                language=request.language[:MAX_NAME_CHARS],
                pair=pair,
                slot=slot if is_pair else None,
                probability=1 / math.perm(len(able), len(drawn)),
                result=reply.result,
                latency_ms=reply.latency_ms,
                chars=len(text),
                equal=equal,
            )
            for slot, (arm, reply, text) in enumerate(zip(drawn, replies, texts, strict=True))
        )
        first = replies[0].completion
        if request.next_edit:
            return Round(**vars(first), answers=answers)
        if equal:
            texts.pop()
        elif texts[0] and not is_pair:
            texts += first.alternatives
        text, *others = list(filter(None, dict.fromkeys(texts))) or [""]
        reason, notice = "" if text else first.reason, max(one.completion.notice for one in replies)
        return Round(text, reason, alternatives=tuple(others), notice=notice, answers=answers)

    def close(self) -> None:
        wait([arm.close() for arm in self._arms], timeout=CLOSE_WAIT_S)

    def _prepare(self, request: Request, cancel: Event) -> None:
        """Any arm may be drawn next, so all get ready."""
        deadline = time.monotonic() + max(arm.timeout_s for arm in self._arms)
        pending = {arm.ask(request).reply for arm in self._arms}
        while pending and not cancel.is_set() and time.monotonic() < deadline:
            pending = wait(pending, CANCEL_POLL_S).not_done


def new_id() -> str:
    return secrets.token_hex(8)


def _collect(calls: Sequence[Call], cancel: Event) -> list[Reply]:
    """A reply for each call. An arm that is waited for no longer gets one that says why."""
    replies: dict[Call, Reply] = {}
    while waiting := [call for call in calls if call not in replies]:
        wait([call.reply for call in waiting], CANCEL_POLL_S, FIRST_COMPLETED)
        answered_s = [each.latency_ms / 1000 for each in replies.values() if each.result == "text"]
        for call in waiting:
            arm, waited_s = call.arm, time.monotonic() - call.asked_at_s
            is_stalled = arm.failure is not None and arm.failure.result == "timeout"
            if call.reply.done():
                replies[call] = call.reply.result()
            elif cancel.is_set():
                call.cancel.set()
                replies[call] = call.reply_now("cancelled", Completion("", "Cancelled"))
            elif waited_s > arm.timeout_s:
                call.cancel.set()
                reason = f"no answer within {arm.timeout_s:g} s"
                replies[call] = arm.failure = call.reply_now("timeout", Completion("", reason))
            elif is_stalled and answered_s and waited_s > answered_s[0] + STALLED_WAIT_S:
                # The call goes on, so that a late answer shows that the arm is back.
                replies[call] = call.reply_now("timeout", Completion("", "still no answer"))
    return [replies[call] for call in calls]
