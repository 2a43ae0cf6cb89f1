"""Ranking lines by how likely the suffix's first tokens are after each.

The first few tokens rule most lines out, so the suffix is scored in stages, after ever fewer lines.
"""

import math
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from operator import mul
from typing import NamedTuple

from midspan.engine.decoding.fill_format import plain
from midspan.engine.decoding.sequence import HealedPrompt, Sequence
from midspan.engine.decoding.task import Task
from midspan.engine.runner.causal_runner import CausalRunner, Query
from midspan.engine.runner.steps import Steps

MAX_CHARS_PER_TOKEN = 16


class Evidence(NamedTuple):
    """What is known of one line."""

    probability: float
    end_share: float
    """The probability that the suffix comes right after the line, with no others between."""
    suffix_logprob: float = 0.0
    """Of the suffix's first tokens, if it does."""


class Stages(NamedTuple):
    tokens: tuple[int, ...] = ()
    """How many of the suffix's tokens have been scored by the end of each stage."""
    least_odds: float = 0.0
    """Against the best line, for a line to go on to the next stage."""


class Weights(NamedTuple):
    suffix: float = 1.0
    """The power of the suffix's likelihood. A model that has read the suffix needs less."""
    longer_hole: float = 1.0
    """Multiplies the odds of a line that more lines would have to follow."""

    def odds(self, lines: list[Evidence]) -> list[float]:
        """The suffix shares out only the probability that it comes right after a line."""
        best = max(line.suffix_logprob for line in lines)
        ending = [line.probability * line.end_share for line in lines]
        fits = [math.exp(self.suffix * (line.suffix_logprob - best)) for line in lines]
        scale = sum(ending) / (sum(map(mul, ending, fits)) or 1.0)
        return [
            ends * fit * scale + (line.probability - ends) * self.longer_hole
            for line, ends, fit in zip(lines, ending, fits, strict=True)
        ]


@dataclass(frozen=True)
class Ranker:
    """Make one for each request."""

    runner: CausalRunner
    task: Task
    prompt: HealedPrompt
    """One that does not hold the suffix."""
    weights: Weights

    def odds(self, lines: dict[str, Evidence], stages: Stages) -> Steps[list[float]]:
        """Of each fitted text in `lines`, once the suffix is scored after it."""
        evidence = list(lines.values())
        if stages.tokens:
            suffix = self._suffix(stages.tokens[-1])
            queries = [self._queries(plain(text).strip("\n"), suffix) for text in lines]
            evidence = yield from self.scored(evidence, queries, stages)
        return self.weights.odds(evidence)

    def scored(
        self, lines: list[Evidence], queries: list[list[Query]], stages: Stages
    ) -> Steps[list[Evidence]]:
        """A line that has dropped out gets the worst score of the others, so it stays behind."""
        runner, prompt, salt = self.runner, self.prompt.tokens, self.task.request.cache_salt
        cached = runner.cached_predictions(prompt, salt)
        logprobs = {q: found.target_logprob for own in queries for q in own if (found := cached(q))}
        running = [index for index, line in enumerate(lines) if line.end_share]
        for start, stop in pairwise([0, *stages.tokens[:-1], None]):
            if len(running) < 2:
                break
            wanted = [query for index in running for query in queries[index][start:stop]]
            later = [query for index in running for query in queries[index][start:]]
            are_rows_cheap = (len(later) - len(wanted)) * runner.row_cost < 1
            if any(query not in logprobs for query in wanted):
                asked = [q for q in (later if are_rows_cheap else wanted) if q not in logprobs]
                predictions = yield from runner.predict(self.task.meter, prompt, asked, salt)
                logprobs |= {q: p.target_logprob for q, p in zip(asked, predictions, strict=True)}
            sums = {i: sum(map(logprobs.__getitem__, queries[i][start:stop])) for i in running}
            worst = min(sums.values())
            lines = [
                line._replace(suffix_logprob=line.suffix_logprob + sums.get(index, worst))
                for index, line in enumerate(lines)
            ]
            odds = self.weights.odds(lines)
            running = [index for index in running if odds[index] >= stages.least_odds * max(odds)]
        return lines

    def _suffix(self, max_tokens: int) -> str:
        vocabulary, around = self.prompt.vocabulary, self.task.gap.around
        suffix = around.tail + plain(around.below[: MAX_CHARS_PER_TOKEN * max_tokens])
        tokens = vocabulary.encode(suffix.rstrip())[:max_tokens]
        return vocabulary.spell(tokens).decode(errors="ignore").rstrip() or "\n"

    def _queries(self, text: str, suffix: str) -> list[Query]:
        """One for each token of `suffix`, as it is tokenised after `text`."""
        vocabulary, line = self.prompt.vocabulary, self.prompt.typed_text + text
        path, line_bytes = tuple(vocabulary.encode(line + suffix)), len(line.encode())
        offsets = accumulate((len(vocabulary.pieces[token]) for token in path), initial=0)
        return [
            Query(path[:length], target=token)
            for length, (token, offset) in enumerate(zip(path, offsets, strict=False))
            if offset >= line_bytes
        ]


def reranked(sequences: list[Sequence], odds: list[float]) -> list[Sequence]:
    """The best first. Together they keep their probability, and share it out by their `odds`.

    So a start that the winners have in common grows likelier, and a loser's start less likely.
    """
    scale = sum(one.probability for one in sequences) / (sum(odds) or 1.0)
    pairs = sorted(zip(sequences, odds, strict=True), key=lambda pair: -pair[1])
    gains = {one.path: scale * its_odds - one.probability for one, its_odds in pairs}

    def reweighed(one: Sequence) -> Sequence:
        starts, first_length = [1.0], len(one.path) - len(one.probabilities) + 1
        for length, probability in enumerate(accumulate(one.probabilities, mul), first_length):
            gained = sum(gain for path, gain in gains.items() if path[:length] == one.path[:length])
            starts.append(min(starts[-1], max(probability + gained, 1e-30)))
        return replace(one, probabilities=tuple(b / a for a, b in pairwise(starts)))

    return [reweighed(one) for one, _ in pairs]
