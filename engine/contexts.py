"""Where a request gets its context from: the interface, and the references that cache nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from midspan.engine.context import Context, encode
from midspan.engine.model import Adapt, Model
from midspan.engine.predictors import (
    CachedPredictor,
    Predictor,
    WholeSequence,
    WholeSequencePredictor,
)
from midspan.engine.window import Window


class Contexts(Protocol):
    def get(self, window: Window) -> tuple[Predictor, int]:
        """The predictor for `window`, and how many rows had to be encoded for it."""
        ...

    def refresh(self, window: Window, checkpoint: Callable[[], None]) -> int:
        """Use idle time to improve what `get` just gave. Returns the rows encoded."""
        return 0


@dataclass(frozen=True)
class WholeSequences(Contexts):
    """For length search: the context is computed again in every pass, and sees the hole."""

    forward: WholeSequence

    def get(self, window: Window) -> tuple[Predictor, int]:
        return WholeSequencePredictor(self.forward, window), 0


@dataclass(frozen=True)
class FreshContexts(Contexts):
    """For an adapter, which is trained on a blanked context: the same pattern, with nothing kept."""

    model: Model
    adapt: Adapt

    def get(self, window: Window) -> tuple[Predictor, int]:
        context = Context(encode(self.model, window.ids), window.blank)
        return CachedPredictor(self.model, self.adapt, context, keeps_line=False), len(window.ids)
