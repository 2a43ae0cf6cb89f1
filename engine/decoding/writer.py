"""Writing sequences, a pass at a time. Each pass verifies the last drafts and denoises new masks.

`Greedy` alone picks each token, from the tokens before it and the model's prediction for them.
`Writer`'s drafts only decide which predictions a pass brings, so they can never change the text.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from midspan.engine.decoding.drafts import (
    MASK,
    Acceptance,
    Draft,
    DraftTree,
    from_masks,
    from_matches,
    mask_gain,
    plan_tree,
)
from midspan.engine.decoding.scorer import SURE_PROBABILITY, Features, Scorer
from midspan.engine.decoding.sequence import BranchPoint, HealedPrompt, Option, Sequence
from midspan.engine.decoding.task import PassView, Task
from midspan.engine.models.vocabulary import BLANK, STOP
from midspan.engine.runner.causal_runner import (
    CausalRunner,
    Prediction,
    Query,
    Tokens,
    masks,
)
from midspan.engine.runner.steps import Steps
from midspan.engine.text.gap import Gap
from midspan.engine.text.lexing import bare

Predictions = Mapping[Tokens, Prediction]
"""What the model expects after each path."""


@dataclass(frozen=True)
class Greedy:
    """The one rule for which token comes next. Make one for each request."""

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
        has_code = self.gap.around.head.strip() or self.prompt.written(path).strip()
        return Query(path) if has_code else Query(path, banned_kinds=BLANK | STOP)

    def grown(self, sequence: Sequence, predictions: Predictions) -> Sequence | None:
        """With its next token. None if no pass has asked for that yet, or no token is allowed."""
        if sequence.path not in predictions or not (options := self.options(sequence, predictions)):
            return None
        shares, branch_points = sequence.shares, sequence.branch_points
        if not self.samples and (totals := self._by_code(options)):
            options.sort(key=totals.__getitem__, reverse=True)
            share = options[0].probability / totals[options[0]]
            if 0 < share < 1:
                shares += ((len(sequence.probabilities), share),)
        chosen, *others = options
        if not sequence.has_line:
            reached, best = sequence.probability, chosen.probability or 1.0
            branch_points += tuple(
                BranchPoint(reached * one.probability, one.probability / best, sequence, one)
                for one in others
            )
        return self.extended(sequence, chosen, branch_points, shares)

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
            return sorted(
                self._with_one_line_end(self._healed(sequence, predictions)), reverse=True
            )
        options = self._with_one_line_end(options_after(sequence.path, predictions, 1.0))
        return options if self.samples else sorted(options, reverse=True)

    def extended(
        self,
        sequence: Sequence,
        option: Option,
        branch_points: tuple[BranchPoint, ...] = (),
        shares: tuple[tuple[int, float], ...] = (),
    ) -> Sequence:
        probability, path = option
        written, probabilities = self.prompt.written(path), (*sequence.probabilities, probability)
        is_finished, shares = self._is_finished(path, written), shares or sequence.shares
        return Sequence(path, probabilities, written, is_finished, branch_points, shares=shares)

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
        merged: dict[Tokens, Option] = {}
        for option in options:
            plain = self.prompt.with_plain_line_end(option.path)
            if first := merged.get(plain):
                merged[plain] = Option(first.probability + option.probability, first.path)
            else:
                merged[plain] = option
        return list(merged.values())

    def _by_code(self, options: list[Option]) -> dict[Option, float]:
        """The probability of each one's code, with a line break or without. Empty if none has."""
        if self.prompt.vocabulary.without_break.keys().isdisjoint(path[-1] for _, path in options):
            return {}
        codes = {option: self.prompt.without_break(option.path) for option in options}
        totals = dict.fromkeys(codes.values(), math.ulp(0))
        for option, code in codes.items():
            totals[code] += option.probability
        return {option: totals[code] for option, code in codes.items()}

    def _starts_code(self, path: Tokens) -> bool:
        """On an empty line, a blank or a comment is likely, but is never what was asked for."""
        line, line_break, _ = self.prompt.written(path).partition("\n")
        if not line.strip():
            return not line_break
        return bool(bare(line, self.gap.language).strip())


def options_after(path: Tokens, predictions: Predictions, prior: float) -> list[Option]:
    tokens, logprobs, *_ = predictions[path]
    return [
        Option(prior * math.exp(logprob), (*path, token))
        for token, logprob in zip(tokens, logprobs, strict=True)
        if logprob > -math.inf
    ]


@dataclass(frozen=True)
class Drafting:
    """How an engine drafts. It writes the same text whatever is set here."""

    uses_masks: bool = True
    uses_lookups: bool = True
    """Whether text is copied from the file and the project."""
    row_cost: float | None = None
    """In place of the measured one."""
    acceptance: Acceptance | None = None
    """In place of the rates that each client's own drafts have had."""


class Cycle(NamedTuple):
    """What one pass did for one sequence."""

    before: Sequence
    tree: DraftTree
    after: Sequence


class Writer:
    """Make one for each request. Its sequences share their passes and the model's predictions."""

    def __init__(
        self,
        runner: CausalRunner,
        greedy: Greedy,
        task: Task,
        drafting: Drafting,
        acceptance: Acceptance,
    ) -> None:
        self.runner, self.greedy, self.task = runner, greedy, task
        self._drafting, self._acceptance = drafting, acceptance
        self.predictions: dict[Tokens, Prediction] = {}
        self._cycles: list[Cycle] = []
        self._blocks: dict[Tokens, list[Prediction]] = {}
        """The predictions of the masks that followed each path."""

    def for_gap(self, gap: Gap) -> "Writer":
        greedy, task = replace(self.greedy, gap=gap), replace(self.task, gap=gap)
        return Writer(self.runner, greedy, task, self._drafting, self._acceptance)

    def views_along(self, line: Sequence) -> list[PassView]:
        """What each pass did towards `line`."""
        prompt, views = self.greedy.prompt, []
        for before, tree, after in self._cycles:
            if line.starts_with(after):
                verified = after.path[:-1]
                further = [path for path in tree.rows if path[: len(verified)] == verified != path]
                refused = [path for path in further if path[: len(after.path)] != after.path]
                kept = max(before.written, prompt.written(verified), key=len)
                longest = max(refused, key=len, default=verified)[len(verified) :]
                views.append(
                    PassView(
                        before.written,
                        accepted=kept[len(before.written) :],
                        chosen=after.written[len(kept) :],
                        refused=prompt.vocabulary.spell(longest).decode(errors="replace"),
                        masks=tree.blocks.get(verified, 0),
                    )
                )
        return views

    def write(self, sequence: Sequence, max_line_breaks: float = math.inf) -> Steps[Sequence]:
        """To the end of the scope, or until no more of it would be shown."""
        greedy, task = self.greedy, self.task
        while not (
            greedy.is_over(sequence, max_line_breaks)
            or task.chooser.has_enough([greedy.prompt.candidate(sequence)])
            or task.is_late
        ):
            [sequence] = yield from self.cycle([sequence], max_line_breaks)
        return sequence

    def cycle(self, sequences: list[Sequence], max_line_breaks: float) -> Steps[list[Sequence]]:
        """One pass, in which each sequence grows by its accepted drafts and one token more.

        If the logprob cache lets any sequence grow, they do that instead, and there is no pass.
        """
        greedy, request = self.greedy, self.task.request
        if (grown := self._grown_from_cache(sequences, max_line_breaks)) != sequences:
            return grown

        drafts = list(map(self._drafts, sequences))
        trees = [self._plan(*pair, len(sequences)) for pair in zip(sequences, drafts, strict=True)]
        queries = {query.path: query for one in sequences for query in greedy.queries(one)}
        queries |= {path: greedy.query(path) for tree in trees for path in tree.rows}
        asked = [query for path, query in queries.items() if path not in self.predictions]
        blocks = {path: size for tree in trees for path, size in tree.blocks.items()}
        masked = [Query(path + masks(n + 1)) for path, size in blocks.items() for n in range(size)]

        predictions = yield from self.runner.predict(
            self.task.meter, greedy.prompt.tokens, asked + masked, request.cache_salt
        )
        unread = iter(predictions)
        self.predictions |= {query.path: next(unread) for query in asked}
        self._blocks |= {path: [next(unread) for _ in range(size)] for path, size in blocks.items()}

        grown = [self._verified(sequence, max_line_breaks) for sequence in sequences]
        for before, its_drafts, tree, after in zip(sequences, drafts, trees, grown, strict=True):
            self._record(Cycle(before, tree, after), its_drafts)
        return grown

    def _grown_from_cache(
        self, sequences: list[Sequence], max_line_breaks: float
    ) -> list[Sequence]:
        """Extends sequences from cached logprobs, as when the user types a past suggestion."""
        greedy = self.greedy
        if greedy.samples:
            return sequences
        cached = self.runner.cached_predictions(greedy.prompt.tokens, self.task.request.cache_salt)

        def grown(sequence: Sequence) -> Sequence:
            while not greedy.is_over(sequence, max_line_breaks):
                queries = greedy.queries(sequence)
                found = {query.path: one for query in queries if (one := cached(query))}
                if len(found) < len(queries) or not (longer := greedy.grown(sequence, found)):
                    break
                self.predictions |= found
                sequence = longer
            return sequence

        return list(map(grown, sequences))

    def _drafts(self, sequence: Sequence) -> list[Draft]:
        greedy, prompt = self.greedy, self.greedy.prompt
        drafts = list(from_masks(sequence, self._block_before(sequence)))
        if self._drafting.uses_lookups:
            drafts += from_matches(prompt, sequence, greedy.features.proposals(sequence).values())
        return drafts

    def _block_before(self, sequence: Sequence) -> list[Prediction]:
        return self._blocks.get(sequence.path[:-1], []) if sequence.probabilities else []

    def _plan(self, sequence: Sequence, drafts: list[Draft], sequences: int) -> DraftTree:
        drafting, vocabulary = self._drafting, self.greedy.prompt.vocabulary
        row_cost = self.runner.row_cost if drafting.row_cost is None else drafting.row_cost
        # With several sequences, a pass is saved only if the slowest of them saves it.
        row_cost *= (1 + sequences) / 2
        max_masks = self.runner.backend.max_masks if drafting.uses_masks else 0
        final_tokens = vocabulary.textless_ids if sequence.has_line else vocabulary.line_end_ids
        return plan_tree(sequence.path, drafts, final_tokens, self._acceptance, row_cost, max_masks)

    def _verified(self, before: Sequence, max_line_breaks: float) -> Sequence:
        """Follows the chosen tokens for as long as the pass has asked about them."""
        greedy, sequence = self.greedy, before
        while not greedy.is_over(sequence, max_line_breaks) and (
            longer := greedy.grown(sequence, self.predictions)
        ):
            sequence = longer
        # A sequence that could not grow has no allowed token left.
        return replace(before, is_finished=True) if sequence is before else sequence

    def _record(self, cycle: Cycle, drafts: list[Draft]) -> None:
        """Counts the work, and learns how often each source's drafts are accepted."""
        (before, tree, after), meter = cycle, self.task.meter
        accepted = {path for path in tree.rows if path == after.path[: len(path)]}
        self._cycles.append(cycle)
        meter.cycles += 1
        meter.drafted += len(tree.rows)
        meter.accepted += len(accepted)

        acceptance, plain = self._acceptance, self.greedy.prompt.with_plain_line_end
        for path, source in drafts:
            if len(path) <= len(after.path) and path[:-1] == after.path[: len(path) - 1]:
                acceptance.add(source, plain(path) == plain(after.path[: len(path)]))

        copied = {path for path, source in drafts if source.name != MASK}
        used = len(self._block_before(before))
        wasted = len(self._block_before(after)) if after.is_finished else 0
        for index in range(self.runner.backend.max_masks):
            gain, path = mask_gain(index), after.path[: len(before.path) + 1 + index]
            if index < used:
                acceptance.add(gain, path in accepted and path not in copied)
            else:
                acceptance.fade(gain)
            if index < wasted:
                acceptance.add(gain, False)
