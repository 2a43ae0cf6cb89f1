"""One request's hole, as a sampler sees it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from midspan.engine.decoding.task import PassView, Task
from midspan.engine.diffusion.filling import Filling
from midspan.engine.diffusion.runner import (
    CONTEXT_MASKS,
    Context,
    DenoisingStep,
    DiffusionRunner,
    MaskQuery,
)
from midspan.engine.diffusion.window import Window, WindowEncoder
from midspan.engine.runner.batch import Batch
from midspan.engine.runner.causal_runner import Prediction
from midspan.engine.runner.steps import Steps
from midspan.engine.text.gap import Gap

OWN_PREFIX_TOKENS, OWN_SUFFIX_TOKENS = 6, 16
"""Lines that share a context still compute so many of the tokens on each side for themselves."""


@dataclass(frozen=True)
class Hole:
    runner: DiffusionRunner
    encoder: WindowEncoder
    window: Window
    task: Task
    cache_salt: object
    passes: list[PassView] = field(default_factory=list)

    @property
    def gap(self) -> Gap:
        return self.task.gap

    def should_stop(self, fillings: Sequence[Filling]) -> bool:
        """Call it after each pass, with the best filling first."""
        vocabulary, task = self.encoder.vocabulary, self.task
        candidates = [filling.candidate(vocabulary) for filling in fillings]
        masks = fillings[0].ids.count(self.encoder.markers.mask)
        self.passes.append(PassView("", chosen=candidates[0].text, masks=masks))
        return task.chooser.has_enough(candidates) or task.is_late

    @property
    def must_end_line(self) -> bool:
        """Whether the line break belongs in the hole, since it shares a token with the code."""
        return self.encoder.line_breaks_join_code and not self.gap.around.tail.strip()

    def predict(self, context: Context, batch: Batch) -> Steps[list[Prediction]]:
        return (yield DenoisingStep(self.runner, self.task.meter, self.cache_salt, context, batch))  # type: ignore[no-any-return]

    def predict_lines(
        self, lines: Sequence[tuple[list[int], list[MaskQuery]]], shared_head: Sequence[int] = ()
    ) -> Steps[list[Prediction]]:
        """Each line stands for `head + masks` in a sequence of its own, and its queries index it.

        With the `shared_head` that the lines all begin like, the far text is computed just once.
        """
        (above, _, tail, below), markers = self.window, self.encoder.markers
        after, context = below if self.must_end_line else tail + below, Context()
        if shared_head:
            before = [*above, *shared_head, *[markers.mask] * CONTEXT_MASKS]
            start = max(0, len(before) - CONTEXT_MASKS - OWN_PREFIX_TOKENS)
            context = Context(before + after, range(start, len(before) + OWN_SUFFIX_TOKENS))
            after = after[:OWN_SUFFIX_TOKENS]
        start, predictions = context.replaced.start, []
        max_rows = min(self.runner.chunk_rows, self.runner.backend.slots - len(context.ids))
        longest = len(above) + max(len(line) for line, _ in lines) + len(after) - start
        count = max(1, max_rows // longest) if shared_head else 1
        for first in range(0, len(lines), count):
            rows: list[tuple[int, int, int]] = []
            asked = []
            for number, (line, queries) in enumerate(lines[first : first + count]):
                offset = len(rows) + len(above) - start
                asked += [query._replace(row=query.row + offset) for query in queries]
                own = enumerate((above + line + after)[start:], start)
                rows += [(token, position, number) for position, token in own]
            tokens, positions, numbers = zip(*rows, strict=True)
            visible = np.equal.outer(numbers, numbers)
            batch = context.batch(tokens, positions, visible, asked, markers.shift)
            predictions += yield from self.predict(context, batch)
        return predictions
