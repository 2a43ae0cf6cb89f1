"""A whole-span diffusion model as a `Decoder`: a sampler is given a hole, and returns fillings."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from midspan.core.completion import CURSOR
from midspan.engine.decoding.chooser import Candidate
from midspan.engine.decoding.pipeline import Decoded, PassView, Task
from midspan.engine.decoding.sequence import pieces_of
from midspan.engine.diffusion.runner import Context, DenoisingStep, DiffusionRunner, MaskQuery
from midspan.engine.diffusion.window import Window, WindowEncoder
from midspan.engine.models.vocabulary import Vocabulary
from midspan.engine.runner.batch import Batch
from midspan.engine.runner.causal_runner import Prediction
from midspan.engine.runner.steps import Steps

CONTEXT_MASKS = 8
"""In a context, so many masks stand for the hole, whose length is not known yet."""
OWN_PREFIX_TOKENS, OWN_SUFFIX_TOKENS = 6, 16
"""Lines that share a context still compute so many of the tokens on each side for themselves."""


@dataclass(frozen=True)
class Filling:
    """Some of its tokens may still be masks."""

    ids: tuple[int, ...]
    probabilities: tuple[float, ...]
    """Of each token when it was committed."""
    typed_bytes: int = 0
    """How much of the first token was typed already."""
    is_finished: bool = False

    @property
    def mean_log_probability(self) -> float:
        return sum(math.log(max(p, 1e-12)) for p in self.probabilities) / len(self.probabilities)

    def extended(self, ids: Sequence[int], probabilities: Sequence[float]) -> "Filling":
        all_probabilities = (*self.probabilities, *probabilities)
        return replace(self, ids=(*self.ids, *ids), probabilities=all_probabilities)

    def finished_by(self, vocabulary: Vocabulary, is_whole: Callable[[str], bool]) -> "Filling":
        """Finished at the first token that makes its text whole. Itself, if none does."""
        if not is_whole(self.text(vocabulary)):
            return self
        counts = range(len(self.ids))
        count = bisect_left(counts, True, key=lambda count: is_whole(self.text(vocabulary, count)))
        return Filling(self.ids[:count], self.probabilities[:count], self.typed_bytes, True)

    def text(self, vocabulary: Vocabulary, tokens: int | None = None) -> str:
        """The new text in the first `tokens`, up to a mask or any other control token."""
        return vocabulary.spell(self.ids[:tokens])[self.typed_bytes :].decode(errors="ignore")

    def candidate(self, vocabulary: Vocabulary) -> Candidate:
        pieces = pieces_of(vocabulary, self.ids, self.typed_bytes)
        return Candidate(pieces, self.probabilities, self.is_finished)


@dataclass(frozen=True)
class Hole:
    runner: DiffusionRunner
    encoder: WindowEncoder
    window: Window
    task: Task
    cache_salt: object
    passes: list[PassView] = field(default_factory=list)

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
        return self.encoder.line_breaks_join_code and not self.task.gap.around.tail.strip()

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
        vocabulary = self.encoder.vocabulary
        window = self.encoder.window(task.gap.around, task.request.cache_salt)
        salt = task.request.cache_salt if self.cache else object()
        hole = Hole(self.runner, self.encoder, window, task, salt)
        fillings = yield from self.sampler(hole)
        task.meter.tokens += sum(token != self.encoder.markers.mask for token in fillings[0].ids)
        candidates = [filling.candidate(vocabulary) for filling in fillings]
        if not task.request.wants_prompt:
            return Decoded(candidates)
        sides = window.above + window.head, window.tail + window.below
        return Decoded(candidates, CURSOR.join(map(vocabulary.shown, sides)), hole.passes)
