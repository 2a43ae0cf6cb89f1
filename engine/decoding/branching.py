"""Other first lines than the likeliest, from the tokens that were nearly chosen, ranked."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from midspan.engine.decoding.effort import Effort
from midspan.engine.decoding.fill_format import plain
from midspan.engine.decoding.greedy import Lane
from midspan.engine.decoding.reranking import Evidence, Weights, reranked
from midspan.engine.decoding.suffix_scores import suffix_queries, with_suffix_logprobs
from midspan.engine.decoding.writer import Fork, LaneTest, Writer
from midspan.engine.runner.causal_runner import Tokens
from midspan.engine.runner.steps import Steps
from midspan.engine.text.scope import RestOfLine

UNKNOWN_END_SHARE = 0.25
"""Of a line that could be all of its block."""


@dataclass(frozen=True)
class Branching:
    """For one request."""

    writer: Writer
    effort: Effort
    weights: Weights
    prefix_only: Tokens
    reads_suffix: bool

    def first_lines(self, has_enough: LaneTest) -> Steps[tuple[Lane, list[Lane]]]:
        """The model's own first line; and all that fit, best first, or else that one alone."""
        writer = self.writer
        first, *others = yield from self._with_close_rivals(has_enough)
        if not writer.is_line_done(first) or not (others or self.effort.rounds):
            return first, [first]
        lanes = self._by_text([first, *others])
        writer.earlier_lines.insert(0, writer.greedy.first_line(first))
        for count in self.effort.rounds:
            best = max((lane.probability for lane in lanes.values()), default=0.0)
            more = yield from self._round(count, self.effort.least_odds * best)
            lanes = self._by_text(more) | lanes
        if len(lanes) < 2 or writer.task.is_late():
            return first, sorted(lanes.values(), key=lambda lane: -lane.probability) or [first]
        evidence = [Evidence(lane.probability, self._end_share(lane)) for lane in lanes.values()]
        odds = yield from self.odds(list(lanes), evidence, self.effort)
        return first, reranked(list(lanes.values()), odds)

    def odds(
        self, texts: Sequence[str], lines: Sequence[Evidence], effort: Effort
    ) -> Steps[list[float]]:
        """Of fitted texts, once the suffix has had its say."""
        writer, around = self.writer, self.writer.task.gap.around
        if stages := effort.suffix_stages:
            suffix = around.tail + plain(around.below[: 16 * stages[-1]])
            shown = [plain(text).strip("\n") for text in texts]
            prompt, queries = suffix_queries(
                writer.greedy.vocabulary, self.prefix_only, shown, suffix, stages[-1]
            )
            lines = yield from with_suffix_logprobs(
                writer.runner,
                writer.task.meter,
                prompt,
                queries,
                lines,
                effort,
                self.weights,
                writer.task.request.cache_salt,
            )
        return self.weights.odds(lines)

    def _with_close_rivals(self, has_enough: LaneTest) -> Steps[list[Lane]]:
        """The likeliest line first. Its first near ties are written in the same passes."""
        writer, effort = self.writer, self.effort
        first = writer.greedy.first_lane()
        rivals: list[Lane] = []
        while not writer.is_line_done(first):
            growing = [lane for lane in rivals if not writer.is_line_done(lane)]
            first, *grown = yield from writer.cycle([first, *growing], writer.is_line_done)
            rivals = [*filter(writer.is_line_done, rivals), *grown]
            close = [
                fork
                for fork in writer.forks
                if fork.odds >= effort.rival_odds and is_start_of(fork.lane, first)
            ][: effort.rivals - len(rivals)]
            rivals += self._started(close)
            is_enough = not writer.is_line_done(first) and has_enough(at_best(first, rivals))
            if is_enough or writer.task.is_late():
                return [first]
        least = effort.least_odds * first.probability
        finished = yield from self._finished(rivals, least)
        # How far a dropped rival had come depends on the drafts, so its forks may not count.
        writer.forks = [
            f for f in writer.forks if f.probability >= least or is_start_of(f.lane, first)
        ]
        return [first, *finished]

    def _round(self, count: int, least: float) -> Steps[list[Lane]]:
        forks = sorted(self.writer.forks, key=lambda fork: (-fork.probability, fork.option.path))
        return self._finished(
            self._started([f for f in forks[:count] if f.probability >= least]), least
        )

    def _started(self, forks: Sequence[Fork]) -> list[Lane]:
        for fork in forks:
            self.writer.forks.remove(fork)
        return [self.writer.greedy.extended(fork.lane, fork.option) for fork in forks]

    def _finished(self, lanes: list[Lane], least: float) -> Steps[list[Lane]]:
        """Those that reach the end of their line with a probability of `least` or more."""
        writer = self.writer
        while True:
            lanes = [lane for lane in lanes if lane.probability >= least]
            growing = [lane for lane in lanes if not writer.is_line_done(lane)]
            if not growing or writer.task.is_late():
                return [lane for lane in lanes if lane.has_line]
            grown = yield from writer.cycle(growing, writer.is_line_done)
            lanes = [*filter(writer.is_line_done, lanes), *grown]

    def _by_text(self, lanes: Sequence[Lane]) -> dict[str, Lane]:
        """One of no text says that the line is whole."""
        gap, by_text = self.writer.task.gap, {}
        for lane in sorted(lanes, key=lambda lane: lane.probability):
            text = gap.fit(lane.written.rstrip()).text
            is_whole = gap.around.head.strip() and not lane.written.strip()
            if is_whole or (text and gap.is_sound(text)):
                by_text[text] = lane
        return by_text

    def _end_share(self, lane: Lane) -> float:
        greedy, scope = self.writer.greedy, self.writer.task.gap.scope
        if not self.reads_suffix:
            is_one_line = isinstance(scope, RestOfLine)
            return 1.0 if is_one_line else UNKNOWN_END_SHARE * scope.may_end(lane.written)
        tokens, logprobs, *_ = self.writer.known[lane.path[:-1]]
        ends = {
            t: math.exp(p) for t, p in zip(tokens, logprobs, strict=True) if greedy.ends_line(t)
        }
        stopping = sum(p for token, p in ends.items() if token in greedy.vocabulary.textless_ids)
        return stopping / sum(ends.values()) if stopping else 0.0


def is_start_of(start: Lane, lane: Lane) -> bool:
    return not start.probabilities or lane.path[: len(start.path)] == start.path


def at_best(first: Lane, rivals: Sequence[Lane]) -> Lane:
    """As sure as ranking could make any of these lines: with the probability of them all."""
    [surest, *_] = reranked([first, *rivals], [1.0] + [0.0] * len(rivals))
    return surest
