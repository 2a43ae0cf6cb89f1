"""The arena as a completer: it draws arms at random, asks them, and says who answered what."""

import math
import random
import secrets
import time
from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass
from threading import Event

from midspan.arena.arms import Arm, Call, Reply
from midspan.arena.events import MAX_NAME_CHARS, ArmAnswer, Mode
from midspan.core.completion import Completion, Request, Trigger

CANCEL_POLL_S = 0.005
STALLED_WAIT_S = 0.25
"""How long an answer waits for an arm whose last request timed out."""
CLOSE_WAIT_S = 5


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
        futures.wait([arm.close() for arm in self._arms], timeout=CLOSE_WAIT_S)

    def _prepare(self, request: Request, cancel: Event) -> None:
        """Any arm may be drawn next, so all get ready."""
        deadline = time.monotonic() + max(arm.timeout_s for arm in self._arms)
        pending = {arm.ask(request).reply for arm in self._arms}
        while pending and not cancel.is_set() and time.monotonic() < deadline:
            pending = futures.wait(pending, CANCEL_POLL_S).not_done


def new_id() -> str:
    return secrets.token_hex(8)


def _collect(calls: Sequence[Call], cancel: Event) -> list[Reply]:
    """A reply for each call. An arm that is waited for no longer gets one that says why."""
    replies: dict[Call, Reply] = {}
    while waiting := [call for call in calls if call not in replies]:
        futures.wait([call.reply for call in waiting], CANCEL_POLL_S, futures.FIRST_COMPLETED)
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
