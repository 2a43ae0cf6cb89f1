"""A whole-span diffusion model as a `Decoder`. It reads both sides of the hole at once."""

from collections.abc import Callable
from dataclasses import dataclass

from midspan.core.completion import CURSOR
from midspan.engine.decoding.candidate import Candidate
from midspan.engine.decoding.task import Task
from midspan.engine.diffusion.hole import Hole
from midspan.engine.diffusion.runner import DiffusionRunner
from midspan.engine.diffusion.window import WindowEncoder
from midspan.engine.runner.steps import Steps

Sampler = Callable[[Hole], Steps[list[Candidate]]]


@dataclass(frozen=True)
class DiffusionDecoder:
    runner: DiffusionRunner
    encoder: WindowEncoder
    sampler: Sampler
    cache: bool = True

    def prefill(self, task: Task) -> Steps[None]:
        """Nothing is computed ahead of a request."""
        yield from ()

    def decode(self, task: Task) -> Steps[list[Candidate]]:
        encoder, window = self.encoder, self.encoder.window(task.gap.around)
        if task.request.wants_prompt:
            sides = window.above + window.head, window.tail + window.below
            task.prompts.append(CURSOR.join(map(encoder.vocabulary.shown, sides)))
        hole = Hole(
            self.runner,
            encoder,
            window,
            task.gap,
            task.meter,
            task.request.cache_salt if self.cache else object(),
            lambda candidates: task.has_enough(candidates) or task.is_late(),
        )
        candidates = yield from self.sampler(hole)
        task.meter.tokens += sum(token != encoder.markers.mask for token in candidates[0].ids)
        return candidates
