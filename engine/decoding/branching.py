"""Writing other first lines beside the likeliest, from the tokens that were nearly chosen."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from midspan.engine.decoding.ranking import Evidence, Ranker, Stages, Weights, reranked
from midspan.engine.decoding.sequence import BranchPoint, Sequence
from midspan.engine.decoding.writer import Writer
from midspan.engine.runner.steps import Steps
from midspan.engine.text.trimming import RestOfLine

UNKNOWN_END_SHARE = 0.25
"""The chance that a line which could be all of its block is all of it."""


class Effort(NamedTuple):
    """How hard to look for a better line than the first."""

    rivals: int = 0
    """How many lines are written in the same passes as the first, from its earliest near ties."""
    rival_odds: float = 1.0
    """Against the chosen token, for a near tie."""
    rounds: tuple[int, ...] = ()
    """In each later round, how many of the likeliest branch points are written out."""
    least_odds: float = 1.0
    """Against the best line so far. The suffix seldom lifts a branch that is less likely."""
    stages: Stages = Stages()
    continues: bool = False
    """Whether an answer on a blank line may take further lines, to lead to the code below."""


class Search(NamedTuple):
    automatic: Effort = Effort()
    invoked: Effort = Effort()
    weights: Weights = Weights()


WITHOUT_SUFFIX = Search(
    Effort(4, 0.15, (), 0.02, Stages((3, 8, 16), 0.35)),
    Effort(4, 0.1, (6, 4), 0.002, Stages((3, 8, 16, 32), 0.1), continues=True),
    Weights(suffix=0.6),
)
WITH_SUFFIX = Search(
    Effort(), Effort(3, 0.2, (4,), 0.02, Stages((16,)), continues=True), Weights(0.5, 0.7)
)


@dataclass(frozen=True)
class Branching:
    """Make one for each request."""

    writer: Writer
    ranker: Ranker
    effort: Effort
    reads_suffix: bool

    def first_lines(self) -> Steps[tuple[Sequence, list[Sequence]]]:
        """The greedy line; and all the lines that fit, the best first, or else that one alone."""
        writer, effort = self.writer, self.effort
        first, rivals = yield from self._with_close_rivals()
        if not self._is_done(first):
            return first, [first]
        least = effort.least_odds * first.probability
        rivals = yield from self._written_out(rivals, least)
        # How far a dropped rival got depends on the drafts, so its last branch points are ignored.
        started = self._close_points(first)
        points = [point for point in first.branch_points if point not in started]
        points += [p for rival in rivals for p in rival.branch_points if p.probability >= least]
        rivals = finished(rivals, least)
        if not (rivals or effort.rounds):
            return first, [first]

        lines = self._by_text([first, *rivals])
        for count in effort.rounds:
            least = effort.least_odds * max((one.probability for one in lines.values()), default=0)
            points.sort(key=lambda point: (-point.probability, point.option.path))
            chosen = [point for point in points[:count] if point.probability >= least]
            more = yield from self._written_out(self._started(chosen), least, first)
            points = points[len(chosen) :] + [point for one in more for point in one.branch_points]
            lines = self._by_text(finished(more, least)) | lines
        if len(lines) < 2 or writer.task.is_late:
            return first, sorted(lines.values(), key=lambda one: -one.probability) or [first]
        evidence = {text: Evidence(x.probability, self._end_share(x)) for text, x in lines.items()}
        odds = yield from self.ranker.odds(evidence, effort.stages)
        return first, reranked(list(lines.values()), odds)

    def _with_close_rivals(self) -> Steps[tuple[Sequence, list[Sequence]]]:
        """The greedy line, and its rivals as far as they got in the same passes."""
        writer, prompt = self.writer, self.writer.greedy.prompt
        first, rivals = prompt.first_sequence(), list[Sequence]()
        while not self._is_done(first):
            growing = [rival for rival in rivals if not self._is_done(rival)]
            first, *grown = yield from writer.cycle([first, *growing], max_line_breaks=0)
            rivals = [*filter(self._is_done, rivals), *grown]
            rivals += self._started(self._close_points(first)[len(rivals) :])
            if writer.task.is_late:
                return first, []
            if not self._is_done(first):
                # Ranking could at most give one line the probability of them all.
                [at_best, *_] = reranked([first, *rivals], [1.0] + [0.0] * len(rivals))
                if writer.task.chooser.has_enough([prompt.candidate(at_best)]):
                    return first, []
        return first, rivals

    def _close_points(self, first: Sequence) -> list[BranchPoint]:
        close = [point for point in first.branch_points if point.odds >= self.effort.rival_odds]
        return close[: self.effort.rivals]

    def _started(self, points: list[BranchPoint]) -> list[Sequence]:
        return [self.writer.greedy.extended(point.parent, point.option) for point in points]

    def _written_out(
        self, sequences: list[Sequence], least: float, like: Sequence | None = None
    ) -> Steps[list[Sequence]]:
        """Each up to its line's end, or to where its probability falls below `least`."""
        writer, stopped = self.writer, list[Sequence]()
        similar_line = first_line(writer.task.gap.around.head, like) if like else ""
        while True:
            growing = [x for x in sequences if x.probability >= least and not self._is_done(x)]
            stopped += [one for one in sequences if one not in growing]
            if not growing or writer.task.is_late:
                return stopped
            sequences = yield from writer.cycle(growing, 0, similar_line)

    def _is_done(self, sequence: Sequence) -> bool:
        return self.writer.greedy.is_over(sequence, max_line_breaks=0)

    def _by_text(self, sequences: list[Sequence]) -> dict[str, Sequence]:
        """The likeliest for each sound text. The empty text means that the line needs no more."""
        gap, by_text = self.writer.task.gap, {}
        for sequence in sorted(sequences, key=lambda one: one.probability):
            text = gap.fit(sequence.written.rstrip()).text
            is_whole = gap.around.head.strip() and not sequence.written.strip()
            if is_whole or (text and gap.is_sound(text)):
                by_text[text] = sequence
        return by_text

    def _end_share(self, sequence: Sequence) -> float:
        prompt, scope = self.writer.greedy.prompt, self.writer.task.gap.scope
        if not self.reads_suffix:
            is_one_line = isinstance(scope, RestOfLine)
            return 1.0 if is_one_line else UNKNOWN_END_SHARE * scope.may_end(sequence.written)
        tokens, logprobs, *_ = self.writer.predictions[sequence.path[:-1]]
        pairs = zip(tokens, map(math.exp, logprobs), strict=True)
        ends = {token: probability for token, probability in pairs if prompt.ends_line(token)}
        stopping = sum(p for token, p in ends.items() if token in prompt.vocabulary.textless_ids)
        return stopping / sum(ends.values()) if stopping else 0.0


def finished(sequences: list[Sequence], least: float) -> list[Sequence]:
    return [one for one in sequences if one.has_line and one.probability >= least]


def first_line(head: str, sequence: Sequence) -> str:
    return (head + sequence.written).partition("\n")[0].strip()
