"""The loop of block diffusion: each pass verifies the last drafts, and denoises the next masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from midspan.engine.decoding import draft_sources as sources
from midspan.engine.decoding.denoiser_drafts import DenoiserDrafts
from midspan.engine.decoding.draft_tree import Acceptance, Draft, DraftTree, mask_gain, plan_tree
from midspan.engine.decoding.greedy import Greedy, Lane
from midspan.engine.decoding.lean import Option
from midspan.engine.decoding.task import Task
from midspan.engine.runner.causal_runner import (
    CausalRunner,
    Prediction,
    Query,
    Recall,
    Tokens,
    masks,
)
from midspan.engine.runner.steps import Steps

LaneTest = Callable[[Lane], bool]


class Cycle(NamedTuple):
    """What one pass did for one lane."""

    before: Lane
    tree: DraftTree
    after: Lane


@dataclass(frozen=True)
class Drafting:
    """How an engine drafts. Whatever is set here, it writes the same text."""

    uses_masks: bool = True
    uses_lookups: bool = True
    """Every source that copies text: what was typed, the file, the project and earlier answers."""
    row_cost: float | None = None
    """In place of the measured one."""
    denoiser: DenoiserDrafts | None = None
    acceptance: Acceptance = field(default_factory=Acceptance)
    watch: Callable[[Cycle], None] = field(default=lambda cycle: None)


class Fork(NamedTuple):
    """A token that was not chosen."""

    probability: float
    """Of the text up to and with it, and so the most that a line from here can have."""
    odds: float
    """Against the token that was chosen."""
    lane: Lane
    option: Option


class Writer:
    """For one request. Lanes share their passes, and whatever the model has said of a path."""

    def __init__(
        self,
        runner: CausalRunner,
        drafting: Drafting,
        greedy: Greedy,
        task: Task,
        earlier_lines: Sequence[str],
    ) -> None:
        self.runner, self._drafting, self.greedy, self.task = runner, drafting, greedy, task
        self.earlier_lines = list(earlier_lines)
        self.known: dict[Tokens, Prediction] = {}
        self.forks: list[Fork] = []
        """On first lines."""
        self._blocks: dict[Tokens, list[Prediction]] = {}

    def is_line_done(self, lane: Lane) -> bool:
        return lane.has_line or self.greedy.is_over(lane)

    def write_on(self, lane: Lane, should_stop: LaneTest) -> Steps[Lane]:
        """Past its first line, to the end of the scope."""
        while not (self.greedy.is_over(lane) or should_stop(lane) or self.task.is_late()):
            [lane] = yield from self.cycle([lane], self.greedy.is_over)
        return lane

    def write_line(self, lane: Lane) -> Steps[Lane]:
        """To its next line break, and no further."""
        breaks = lane.written.count("\n")

        def is_done(longer: Lane) -> bool:
            return self.greedy.is_over(longer) or longer.written.count("\n") > breaks

        while not (is_done(lane) or self.task.is_late()):
            [lane] = yield from self.cycle([lane], is_done)
        return lane

    def cycle(self, lanes: Sequence[Lane], is_done: LaneTest) -> Steps[list[Lane]]:
        """One pass. Each lane grows by its accepted drafts and one token more.

        Lanes that an earlier request has been along grow by that first, and there is no pass.
        """
        if not self.greedy.samples:
            recall = self.runner.recall(self.greedy.prompt, self.task.request.cache_salt)
            if (grown := [self._recalled(lane, recall, is_done) for lane in lanes]) != list(lanes):
                return grown
        greedy, plans = self.greedy, []
        queries: dict[Tokens, Query] = {}
        for lane in lanes:
            drafts = yield from self._drafts(lane, is_alone=len(lanes) == 1)
            tree = self._plan(lane, drafts, len(lanes))
            plans.append((lane, drafts, tree))
            queries |= {query.path: query for query in greedy.queries(lane)}
            queries |= {path: greedy.query(path) for path in tree.rows}
        asked = [query for path, query in queries.items() if path not in self.known]
        blocks = {path: size for *_, tree in plans for path, size in tree.blocks.items()}
        asked += [Query(path + masks(n + 1)) for path, size in blocks.items() for n in range(size)]

        predictions = yield from self.runner.predict(
            self.task.meter, greedy.prompt, asked, self.task.request.cache_salt
        )
        for (path, *_), prediction in zip(asked, predictions, strict=True):
            if not path or path[-1] >= 0:
                self.known[path] = prediction
            elif path[-1] == -1:
                self._blocks[path[:-1]] = [prediction]
            else:
                self._blocks[path[: path[-1]]].append(prediction)
        grown = [self._accept(*plan, is_done) for plan in plans]
        for (before, _, tree), after in zip(plans, grown, strict=True):
            self._drafting.watch(Cycle(before, tree, after))
        return grown

    def _recalled(self, lane: Lane, recall: Recall, is_done: LaneTest) -> Lane:
        while not is_done(lane):
            queries = self.greedy.queries(lane)
            said = {query.path: one for query in queries if (one := recall(query))}
            if len(said) < len(queries):
                break
            self.known |= said
            if (longer := self._grown(lane)) is None:
                break
            lane = longer
        return lane

    def _drafts(self, lane: Lane, is_alone: bool) -> Steps[list[Draft]]:
        greedy, denoiser = self.greedy, self._drafting.denoiser
        drafts = list(sources.from_masks(lane, self._block_before(lane)))
        if self._drafting.uses_lookups:
            drafts += sources.from_typed(greedy, lane)
            drafts += sources.from_lookup(greedy, lane)
            drafts += sources.from_precedents(greedy, lane)
            drafts += sources.from_earlier(greedy, lane, self.earlier_lines)
        if denoiser and is_alone and lane.probabilities:
            drafts += yield from denoiser.drafts(self.task, greedy, lane)
        return drafts

    def _block_before(self, lane: Lane) -> list[Prediction]:
        return self._blocks.get(lane.path[:-1], []) if lane.probabilities else []

    def _plan(self, lane: Lane, drafts: Sequence[Draft], lanes: int) -> DraftTree:
        drafting = self._drafting
        row_cost = self.runner.row_cost if drafting.row_cost is None else drafting.row_cost
        max_masks = self.runner.backend.max_masks * drafting.uses_masks
        vocabulary = self.greedy.vocabulary
        final_tokens = vocabulary.textless_ids if lane.has_line else vocabulary.line_end_ids
        # With several lanes, a pass is saved only if the slowest of them saves it.
        row_cost *= (1 + lanes) / 2
        return plan_tree(lane.path, drafts, final_tokens, drafting.acceptance, row_cost, max_masks)

    def _accept(
        self, before: Lane, drafts: Sequence[Draft], tree: DraftTree, is_done: LaneTest
    ) -> Lane:
        """Follow the model's own choices for as long as the pass has asked about them."""
        lane, meter = before, self.task.meter
        while not is_done(lane) and (longer := self._grown(lane)):
            lane = longer
        if lane is before:  # No token is allowed.
            return replace(lane, is_finished=True)

        accepted = {path for path in tree.rows if path == lane.path[: len(path)]}
        meter.cycles, meter.drafted = meter.cycles + 1, meter.drafted + len(tree.rows)
        meter.accepted += len(accepted)
        self._learn(before, drafts, accepted, lane)
        return lane

    def _grown(self, lane: Lane) -> Lane | None:
        """By the chosen token, if that is known."""
        if not (options := self.greedy.options(lane, self.known)):
            return None
        if not lane.has_line:
            reached, chosen = lane.probability, options[0].probability or 1.0
            self.forks += [
                Fork(reached * one.probability, one.probability / chosen, lane, one)
                for one in options[1:]
            ]
        return self.greedy.extended(lane, options[0])

    def _learn(
        self, before: Lane, drafts: Sequence[Draft], accepted: set[Tokens], after: Lane
    ) -> None:
        acceptance, ends_line = self._drafting.acceptance, self.greedy.ends_line
        for path, source in drafts:
            if len(path) <= len(after.path) and path[:-1] == after.path[: len(path) - 1]:
                token = after.path[len(path) - 1]
                acceptance.add(
                    source, token == path[-1] or (ends_line(token) and ends_line(path[-1]))
                )

        from_masks_alone = accepted - {
            path for path, source in drafts if source.name != sources.MASK
        }
        used = len(self._block_before(before))
        wasted = len(self._block_before(after)) if after.is_finished else 0
        for index in range(self.runner.backend.max_masks):
            gain = mask_gain(index)
            if index < used:
                acceptance.add(gain, after.path[: len(before.path) + 1 + index] in from_masks_alone)
            else:
                acceptance.fade(gain)
            if index < wasted:
                acceptance.add(gain, False)
        if denoiser := self._drafting.denoiser:
            denoiser.credit(
                sum(path in accepted for path, source in drafts if source.name == sources.DENOISER)
            )
