"""A whole-span diffusion model as a `Decoder`. It reads both sides of the hole at once."""

from collections.abc import Callable
from dataclasses import dataclass

from midspan.core.completion import CURSOR
from midspan.engine.decoding.task import Decoded, Task
from midspan.engine.diffusion.filling import Filling
from midspan.engine.diffusion.hole import Hole
from midspan.engine.diffusion.runner import DiffusionRunner
from midspan.engine.diffusion.window import WindowEncoder
from midspan.engine.runner.steps import Steps

Sampler = Callable[[Hole], Steps[list[Filling]]]


@dataclass(frozen=True)
class DiffusionDecoder:
    runner: DiffusionRunner
    encoder: WindowEncoder
    sampler: Sampler
    cache: bool = True

    def prefill(self, task: Task) -> Steps[None]:
        """Nothing is computed ahead of a request."""
        yield from ()

    def decode(self, task: Task) -> Steps[Decoded]:
        vocabulary, window = self.encoder.vocabulary, self.encoder.window(task.gap.around)
        salt = task.request.cache_salt if self.cache else object()
        hole = Hole(self.runner, self.encoder, window, task, salt)
        fillings = yield from self.sampler(hole)
        task.meter.tokens += sum(token != self.encoder.markers.mask for token in fillings[0].ids)
        candidates = [filling.candidate(vocabulary) for filling in fillings]
        if not task.request.wants_prompt:
            return Decoded(candidates)
        sides = window.above + window.head, window.tail + window.below
        return Decoded(candidates, CURSOR.join(map(vocabulary.shown, sides)), hole.passes)
