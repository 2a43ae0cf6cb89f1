"""The loop of block diffusion: each pass verifies the last drafts, and denoises the next masks."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from midspan.engine.decoding import drafts as sources
from midspan.engine.decoding.draft_tree import Acceptance, Draft, DraftTree, mask_gain, plan_tree
from midspan.engine.decoding.greedy import Greedy
from midspan.engine.decoding.sequence import Sequence
from midspan.engine.decoding.task import PassView, Task
from midspan.engine.runner.causal_runner import CausalRunner, Prediction, Query, Tokens, masks
from midspan.engine.runner.steps import Steps
from midspan.engine.text.gap import Gap


@dataclass(frozen=True)
class Drafting:
    """How an engine drafts. It writes the same text whatever is set here."""

    uses_masks: bool = True
    uses_lookups: bool = True
    """That is every source that copies: typed text, the file, the project and earlier answers."""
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
        earlier_lines: list[str],
    ) -> None:
        self.runner, self.greedy, self.task = runner, greedy, task
        self._drafting, self._acceptance, self._earlier_lines = drafting, acceptance, earlier_lines
        self.predictions: dict[Tokens, Prediction] = {}
        self._cycles: list[Cycle] = []
        self._blocks: dict[Tokens, list[Prediction]] = {}
        """The predictions of the masks that followed each path."""

    def for_gap(self, gap: Gap) -> "Writer":
        greedy, task = replace(self.greedy, gap=gap), replace(self.task, gap=gap)
        return Writer(self.runner, greedy, task, self._drafting, self._acceptance, [])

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

    def cycle(
        self, sequences: list[Sequence], max_line_breaks: float, similar_line: str = ""
    ) -> Steps[list[Sequence]]:
        """One pass, in which each sequence grows by its accepted drafts and one token more.

        If the logprob cache lets any sequence grow, they do that instead, and there is no pass.
        """
        greedy, request = self.greedy, self.task.request
        if (grown := self._grown_from_cache(sequences, max_line_breaks)) != sequences:
            return grown

        drafts = [self._drafts(sequence, similar_line) for sequence in sequences]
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
        """A key that is typed along an earlier answer finds most of its predictions there."""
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

    def _drafts(self, sequence: Sequence, similar_line: str) -> list[Draft]:
        greedy, prompt = self.greedy, self.greedy.prompt
        drafts = list(sources.from_masks(sequence, self._block_before(sequence)))
        if self._drafting.uses_lookups:
            lines = [similar_line, *self._earlier_lines]
            drafts += sources.from_typed(prompt, sequence)
            drafts += sources.from_matches(
                prompt, sequence, greedy.features.proposals(sequence).values()
            )
            drafts += sources.from_earlier(prompt, sequence, greedy.gap.around.head, lines)
        return drafts

    def _block_before(self, sequence: Sequence) -> list[Prediction]:
        return self._blocks.get(sequence.path[:-1], []) if sequence.probabilities else []

    def _plan(self, sequence: Sequence, drafts: list[Draft], sequences: int) -> DraftTree:
        drafting, vocabulary = self._drafting, self.greedy.prompt.vocabulary
        row_cost = self.runner.row_cost if drafting.row_cost is None else drafting.row_cost
        # With several sequences, a pass is saved only if the slowest of them saves it.
        row_cost *= (1 + sequences) / 2
        max_masks = self.runner.backend.max_masks * drafting.uses_masks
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

        copied = {path for path, source in drafts if source.name != sources.MASK}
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
