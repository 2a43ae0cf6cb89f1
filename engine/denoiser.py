"""One request, from the text around the cursor to a finished completion."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from threading import Event

import torch
from torch import Tensor

from midspan.core.completion import Completion, Cost, Request, Trigger
from midspan.engine.answers import Chooser
from midspan.engine.contexts import Contexts
from midspan.engine.draft import Decoder, Draft
from midspan.engine.predictors import Predictor
from midspan.engine.rows import Row
from midspan.engine.threads import ThreadGovernor
from midspan.engine.window import Layout, Surroundings

MIN_DEADLINE_S = 2.0
DEADLINE_IN_PASSES = 64
"""By default a request may take as long as this many of the device's recent passes."""

Watch = Callable[[list[Draft]], None]
"""Shown the candidates after each pass."""


class CancelledError(Exception):
    pass


@dataclass
class Passes:
    """Runs a request's passes, and counts them."""

    predictor: Predictor
    banned_ids: Sequence[int]
    governor: ThreadGovernor
    count: int = 0
    rows: int = 0

    def __call__(self, rows: Sequence[Row], wanted: Sequence[int]) -> Tensor:
        self.governor.adjust()
        logits, computed = self.predictor.logits(rows, wanted)
        self.count, self.rows = self.count + 1, self.rows + computed
        logits[:, self.banned_ids] = -torch.inf
        return logits.softmax(-1, dtype=torch.float32)


class Denoiser:
    """A completer that fills the hole by masked diffusion. `midspan.engine.load` builds one."""

    def __init__(
        self,
        layout: Layout,
        contexts: Contexts,
        decoder: Decoder,
        choose: Chooser,
        governor: ThreadGovernor,
    ) -> None:
        self.layout = layout
        self._contexts, self._decoder, self._choose = contexts, decoder, choose
        self._governor = governor
        self._pass_s = float("inf")

    @torch.inference_mode()
    def complete(
        self, request: Request, cancel: Event | None = None, watch: Watch | None = None
    ) -> Completion:
        began = time.perf_counter()

        def checkpoint() -> None:
            if cancel is not None and cancel.is_set():
                raise CancelledError

        try:
            completion = self._complete(request, began, checkpoint, watch)
        except CancelledError:
            completion = Completion("", "the request was cancelled")
        elapsed_ms = (time.perf_counter() - began) * 1000
        return replace(completion, cost=replace(completion.cost, elapsed_ms=elapsed_ms))

    def _complete(
        self, request: Request, began: float, checkpoint: Callable[[], None], watch: Watch | None
    ) -> Completion:
        checkpoint()
        around = Surroundings.of(request.prefix, request.suffix)
        window = self.layout.window(around)
        self._governor.adjust()
        # Not cancellable: the next keystroke needs this context too.
        predictor, context_rows = self._contexts.get(window)
        checkpoint()
        if request.trigger is Trigger.PREPARE:
            context_rows += self._contexts.refresh(window, checkpoint)
            return Completion("", "only the context was asked for", cost=Cost(context_rows))

        denoising_began = time.perf_counter()
        deadline = denoising_began + max(MIN_DEADLINE_S, DEADLINE_IN_PASSES * self._pass_s)
        if request.deadline_s is not None:
            deadline = began + request.deadline_s
        passes = Passes(predictor, self.layout.vocabulary.control_ids, self._governor)
        for drafts in self._decoder(passes, around):
            checkpoint()
            if watch:
                watch(drafts)
            if is_late := time.perf_counter() > deadline:
                break
        self._pass_s = (time.perf_counter() - denoising_began) / passes.count

        completion = self._choose(drafts, request, around)
        if is_late and not completion.text and not drafts[0].is_finished:
            completion = Completion("", "the deadline passed before there was an answer")
        tokens = sum(token != self.layout.markers.mask for token in drafts[0].ids)
        return replace(completion, cost=Cost(context_rows, passes.count, passes.rows, tokens))
