"""The sampler of models that fill exactly the masks they are given: it tries many lengths."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from midspan.engine.decoding.sequence import Cut, possible_cuts
from midspan.engine.diffusion.decoder import Filling, Hole
from midspan.engine.diffusion.runner import MaskQuery
from midspan.engine.models.vocabulary import LINE_BREAK
from midspan.engine.runner.causal_runner import ANY_RANK
from midspan.engine.runner.steps import Steps

COMMIT_PROBABILITY = 0.8
MIN_EXTRA_LINE_LOGPROB = math.log(0.6)
"""For each token. Such a model fills any masks, so only doubt shows that no line was missing."""


def log_bonus(confidence: float, length: int) -> float:
    return confidence + 0.15 * math.log(length)


def calibrated(confidence: float, length: int) -> float:
    """The bias curve that "Calibrated Adaptive Length" fitted to LLaDA, Dream and DiffuCoder."""
    return confidence / (math.exp(-1.77 * length) + 0.56 * math.exp(-0.06 * length) + 0.24)


@dataclass
class Span:
    cut: Cut
    ids: list[int]
    probabilities: list[float]
    masked: list[int]

    def filling(self) -> Filling:
        ids, probabilities = tuple(self.ids), tuple(self.probabilities)
        return Filling(ids, probabilities, self.cut.typed_bytes, is_finished=not self.masked)


@dataclass(frozen=True)
class LengthSearch:
    """Probes every length at once, and then denoises the most promising few together."""

    promise: Callable[[float, int], float] = log_bonus
    """Corrects the mean confidence of a span of masks for its length, with which that falls."""
    max_tokens: int = 16
    kept: int = 5
    shares_context: bool = True

    def __call__(self, hole: Hole) -> Steps[list[Filling]]:
        """Goes line after line while the scope has room, each after the best of the last."""
        vocabulary, head, scope = hole.encoder.vocabulary, hole.window.head, hole.task.gap.scope
        cuts = possible_cuts(vocabulary, head)
        del cuts[1:-1]
        spans, has_stopped = yield from self._search(hole, head, cuts)
        fillings = [span.filling() for span in spans]
        done, head = ended(hole, fillings[0]), head[: spans[0].cut.start]
        while not has_stopped and all(vocabulary.pieces[token] for token in done.ids):
            if len(done.ids) >= scope.max_tokens or scope.is_whole(done.text(vocabulary)):
                break
            line = [*head, *done.ids]
            uncut = [Cut(len(line), 0, ANY_RANK)]
            spans, has_stopped = yield from self._search(hole, line, uncut, fillings)
            best = spans[0].filling()
            is_doubted = best.mean_log_probability < MIN_EXTRA_LINE_LOGPROB
            if has_stopped or (is_doubted and scope.may_end(done.text(vocabulary))):
                break
            fillings = [done := ended(hole, done.extended(best.ids, best.probabilities))]
        return fillings

    def _search(
        self, hole: Hole, head: list[int], cuts: Sequence[Cut], earlier: Sequence[Filling] = ()
    ) -> Steps[tuple[list[Span], bool]]:
        """Returns one line's spans, best first, and whether the request has stopped."""
        # On an empty line, one token would be its indentation alone.
        shortest = 2 if earlier or not hole.task.gap.around.head.strip() else 1
        spans = [
            Span(cut, [hole.encoder.markers.mask] * length, [0.0] * length, list(range(length)))
            for cut in cuts
            for length in range(shortest, self.max_tokens + 1)
        ]
        yield from self._denoise(hole, head, spans)
        spans.sort(key=lambda span: -self.promise(fmean(span.probabilities), len(span.ids)))
        del spans[self.kept :]
        while True:
            spans.sort(key=lambda span: (bool(span.masked), -span.filling().mean_log_probability))
            has_stopped = hole.should_stop(earlier or [span.filling() for span in spans])
            if has_stopped or not spans[-1].masked:
                return spans, has_stopped
            yield from self._denoise(hole, head, [span for span in spans if span.masked])

    def _denoise(self, hole: Hole, head: list[int], spans: Sequence[Span]) -> Steps[None]:
        """Each span unmasks every confident position, and at least its likeliest."""

        def query(span: Span, place: int) -> MaskQuery:
            banned = 0 if hole.must_end_line and place == len(span.ids) - 1 else LINE_BREAK
            return MaskQuery(span.cut.start + place, ANY_RANK if place else span.cut.ranks, banned)

        lines = [
            (head[: span.cut.start] + span.ids, [query(span, place) for place in span.masked])
            for span in spans
        ]
        shared_head = head if self.shares_context else []
        predictions = iter((yield from hole.predict_lines(lines, shared_head)))
        for span in spans:
            found = {place: next(predictions) for place in span.masked}
            likeliest = max(found, key=lambda place: found[place].logprobs[0])
            for place, prediction in found.items():
                span.probabilities[place] = math.exp(prediction.logprobs[0])
                if place == likeliest or span.probabilities[place] >= COMMIT_PROBABILITY:
                    span.ids[place] = prediction.tokens[0]
                    span.masked.remove(place)


def ended(hole: Hole, line: Filling) -> Filling:
    vocabulary = hole.encoder.vocabulary
    has_break = line.ids[-1] in vocabulary.line_break_ids
    return line if has_break else line.extended([vocabulary.newline_id], [1.0])
