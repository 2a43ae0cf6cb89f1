"""One request, from the text around the cursor to a finished completion."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from threading import Event

import torch

from midspan.core.completion import Completion, Cost, Request, Trigger
from midspan.engine.answers import IN_COMMENT, Chooser, holds_back
from midspan.engine.contexts import Contexts
from midspan.engine.draft import Decoder, Draft
from midspan.engine.predictors import Predictor
from midspan.engine.questions import Choice, Question
from midspan.engine.rows import Row
from midspan.engine.scope import MAX_LINE_TOKENS
from midspan.engine.window import Layout

MIN_DEADLINE_S = 2.0
DEADLINE_IN_PASSES = 64
"""By default a line may take as long as this many of the last request's passes."""

Watch = Callable[[list[Draft]], None]
"""Shown the candidates after each pass."""


Verify = Callable[[Completion, Request, Event | None], Completion]


class CancelledError(Exception):
    pass


@dataclass
class Passes:
    """Runs a request's passes, and counts them."""

    predictor: Predictor
    before_pass: Callable[[], None]
    count: int = 0
    rows: int = 0

    def __call__(self, rows: Sequence[Row], questions: Sequence[Question]) -> list[Choice]:
        self.before_pass()
        choices, computed = self.predictor.ask(rows, questions)
        self.count, self.rows = self.count + 1, self.rows + computed
        return choices


@dataclass
class Pipeline:
    """Window, context pass, decoding and fitting. It is a `Completer`."""

    layout: Layout
    contexts: Contexts
    decoder: Decoder
    choose: Chooser
    before_pass: Callable[[], None]
    invoked_decoder: Decoder | None = None
    """A more thorough decoder, for when the user has asked and is waiting."""
    verify: Verify | None = None
    """A second opinion on invoked requests."""
    _pass_s: float = field(default=float("inf"), init=False)

    @torch.inference_mode()
    def complete(
        self, request: Request, cancel: Event | None = None, watch: Watch | None = None
    ) -> Completion:
        began = time.perf_counter()

        def stop_if_cancelled() -> None:
            if cancel is not None and cancel.is_set():
                raise CancelledError

        try:
            completion = self._complete(request, began, stop_if_cancelled, watch)
            allowed_s = math.inf if request.deadline_s is None else request.deadline_s
            is_late = time.perf_counter() - began > allowed_s
            if self.verify and request.trigger is Trigger.INVOKED and not is_late:
                completion = self.verify(completion, request, cancel)
        except CancelledError:
            completion = Completion("", "the request was cancelled")
        elapsed_ms = (time.perf_counter() - began) * 1000
        return replace(completion, cost=replace(completion.cost, elapsed_ms=elapsed_ms))

    def _complete(
        self,
        request: Request,
        began: float,
        stop_if_cancelled: Callable[[], None],
        watch: Watch | None,
    ) -> Completion:
        stop_if_cancelled()
        gap = self.choose.gap(request)
        if holds_back(request) and gap.is_in_comment:
            return Completion("", IN_COMMENT)
        window = self.layout.window(gap.around)
        self.before_pass()
        # Not cancellable: the next keystroke needs this context too.
        predictor, context_rows = self.contexts.get(window)
        stop_if_cancelled()
        if request.trigger is Trigger.PREPARE:
            context_rows += self.contexts.refresh(window, stop_if_cancelled)
            return Completion("", "only the context was asked for", cost=Cost(context_rows))

        decoding_began = time.perf_counter()
        allowed_passes = DEADLINE_IN_PASSES * gap.scope.max_tokens / MAX_LINE_TOKENS
        deadline = decoding_began + max(MIN_DEADLINE_S, allowed_passes * self._pass_s)
        if request.deadline_s is not None:
            deadline = began + request.deadline_s
        passes = Passes(predictor, self.before_pass)
        thorough = self.invoked_decoder if request.trigger is Trigger.INVOKED else None
        for drafts in (thorough or self.decoder)(passes, gap.around, gap.scope):
            stop_if_cancelled()
            if watch:
                watch(drafts)
            is_late = time.perf_counter() > deadline
            if is_late or self.choose.has_enough(drafts, request, gap):
                break
        self._pass_s = (time.perf_counter() - decoding_began) / passes.count

        completion = self.choose(drafts, request, gap)
        if is_late and not completion.text and not drafts[0].is_finished:
            completion = Completion("", "the deadline passed before there was an answer")
        tokens = sum(token != self.layout.markers.mask for token in drafts[0].ids)
        return replace(completion, cost=Cost(context_rows, passes.count, passes.rows, tokens))
