"""Which token comes next: the one rule that makes the answer.

It depends only on the tokens that are already there, and the model's predictions for them. Drafts
decide which predictions a pass brings, so they can never change the text.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from midspan.engine.decoding.features import Features
from midspan.engine.decoding.scorer import SURE_PROBABILITY, Scorer
from midspan.engine.decoding.sequence import BranchPoint, HealedPrompt, Option, Sequence
from midspan.engine.models.vocabulary import LINE_BREAK, STOP
from midspan.engine.runner.causal_runner import ANY_RANK, Prediction, Query, Tokens
from midspan.engine.text.gap import Gap
from midspan.engine.text.lexing import bare

Predictions = Mapping[Tokens, Prediction]
"""What the model expects after each path."""


@dataclass(frozen=True)
class Greedy:
    """Make one for each request."""

    prompt: HealedPrompt
    gap: Gap
    features: Features
    scorer: Scorer | None = None
    """Without one, the model is never overruled."""
    samples: bool = False
    """Whether the back end lists tokens in the order of a random draw, which is then followed."""

    def queries(self, sequence: Sequence) -> list[Query]:
        """All that `grown` needs. Token healing asks at each place where a token may be cut."""
        path = sequence.path
        lengths = [len(path)] if sequence.probabilities else range(len(path) + 1)
        return [self.query(path[:length]) for length in lengths]

    def query(self, path: Tokens) -> Query:
        typed, cuts = self.prompt.typed, self.prompt.cuts
        if len(path) < len(typed) and path == typed[: len(path)]:
            # A later cut is reached only through the typed token, so its probability is needed.
            target = typed[len(path)] if len(path) < max(cuts) else 0
            return Query(path, cuts.get(len(path), range(0)), 0, target)
        needs_code = not (self.gap.around.head + self.prompt.written(path)).strip()
        return Query(path, ANY_RANK, (LINE_BREAK | STOP) * needs_code)

    def grown(self, sequence: Sequence, predictions: Predictions) -> Sequence | None:
        """With its next token. None if no pass has asked for that yet, or no token is allowed."""
        if sequence.path not in predictions or not (options := self.options(sequence, predictions)):
            return None
        (chosen, *others), branch_points = options, sequence.branch_points
        if not sequence.has_line:
            reached, best = sequence.probability, chosen.probability or 1.0
            branch_points += tuple(
                BranchPoint(reached * one.probability, one.probability / best, sequence, one)
                for one in others
            )
        return self.extended(sequence, chosen, branch_points)

    def options(self, sequence: Sequence, predictions: Predictions) -> list[Option]:
        """The ways to go on by one token, the chosen one first."""
        options = self.model_options(sequence, predictions)
        if self.scorer and options and options[0].probability < SURE_PROBABILITY:
            table = self.features.table(sequence, options)
            options = sorted(self.scorer.weigh(table), reverse=True)
        if self.gap.around.head.strip() or sequence.written.strip() or self.gap.is_in_comment:
            return options
        return [option for option in options if self._starts_code(option.path)] or options

    def model_options(self, sequence: Sequence, predictions: Predictions) -> list[Option]:
        if not sequence.probabilities:
            return sorted(self._healed(sequence, predictions), reverse=True)
        options = self._with_one_line_end(options_after(sequence.path, predictions, 1.0))
        return options if self.samples else sorted(options, reverse=True)

    def extended(
        self, sequence: Sequence, option: Option, branch_points: tuple[BranchPoint, ...] = ()
    ) -> Sequence:
        probability, path = option
        written, probabilities = self.prompt.written(path), (*sequence.probabilities, probability)
        is_finished = self._is_finished(path, written)
        return Sequence(path, probabilities, written, is_finished, branch_points)

    def reopened(self, sequence: Sequence) -> Sequence:
        """A sequence that was finished in a narrower gap may go on in this one."""
        return replace(sequence, is_finished=self._is_finished(sequence.path, sequence.written))

    def is_over(self, sequence: Sequence, max_line_breaks: float = math.inf) -> bool:
        return (
            sequence.is_finished
            or sequence.written.count("\n") > max_line_breaks
            or len(sequence.probabilities) >= self.gap.scope.max_tokens
        )

    def _is_finished(self, path: Tokens, written: str) -> bool:
        return not self.prompt.vocabulary.pieces[path[-1]] or self.gap.scope.is_whole(written)

    def _healed(self, sequence: Sequence, predictions: Predictions) -> list[Option]:
        """From every cut, the tokens that cover what was typed, given that it was typed."""
        options: list[Option] = []
        logprior, total = 0.0, 0.0
        for length in range(min(self.prompt.cuts), len(sequence.path) + 1):
            path = sequence.path[:length]
            found = options_after(path, predictions, math.exp(logprior))
            # Each cut has a sample of its own, and the likeliest of those goes on.
            options += found[:1] if self.samples else found
            total += math.exp(logprior + predictions[path].allowed_logprob)
            logprior += predictions[path].target_logprob
        total = max(total, math.ulp(0)) if self.prompt.typed else 1.0
        return [Option(min(1.0, probability / total), path) for probability, path in options]

    def _with_one_line_end(self, options: list[Option]) -> list[Option]:
        """Many tokens end a line. Apart, they would each lose to a less likely way to go on."""
        ends = [option for option in options if self.prompt.ends_line(option.path[-1])]
        if len(ends) < 2:
            return options
        merged = Option(sum(end.probability for end in ends), ends[0].path)
        return [merged if one is ends[0] else one for one in options if one not in ends[1:]]

    def _starts_code(self, path: Tokens) -> bool:
        """On an empty line, a blank or a comment is likely, but is never what was asked for."""
        written = self.prompt.written(path)
        return "\n" not in written and (
            not written.strip() or bool(bare(written, self.gap.language).strip())
        )


def options_after(path: Tokens, predictions: Predictions, prior: float) -> list[Option]:
    tokens, logprobs, *_ = predictions[path]
    return [
        Option(prior * math.exp(logprob), (*path, token))
        for token, logprob in zip(tokens, logprobs, strict=True)
        if logprob > -math.inf
    ]
