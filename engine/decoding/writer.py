"""Drafting and verifying. Each pass verifies the last drafts, and denoises new masks.

`Greedy` alone picks each token. Drafts only decide which predictions a pass brings, so they can
never change the text.

A draft is sent if its chance of saving a pass exceeds its cost, counted in passes. That one rule
gives a short chain on a CPU, and on a GPU a tree with a block of masks after each draft.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from midspan.engine.decoding.pipeline import PassView, Task
from midspan.engine.decoding.scorer import Features, Proposal
from midspan.engine.decoding.sequence import Greedy, HealedPrompt, Sequence
from midspan.engine.runner.causal_runner import CausalRunner, Prediction, Query, Tokens, masks
from midspan.engine.runner.steps import Steps

DECAY = 0.995
"""The decay of a source's acceptance counts, applied at each new outcome."""
PRIOR_WEIGHT = 20.0
TOKENS_PER_PASS = 1.3
"""The tokens that a typical pass gains. It turns the time of a draft's row into tokens."""
ROWS_PER_MASK = 1.5
"""A mask takes a row, and often another in the next pass, to verify its draft."""
MAX_DRAFT_ROWS = 24
MAX_MASK_ROWS = 72

MASK, MATCH = "mask", "match"
DRAFTED_PROPOSALS = 3
NAME_MATCH_CHARS = 24
"""A name that has no rival is as good a draft as a line with a match of this length."""
MASK_GRADES, MATCH_GRADES = 10, 7
MASK_OPTIONS = 3


class Source(NamedTuple):
    """A class of drafts that fare alike, such as copies whose matches have one length."""

    name: str
    grade: int
    """A bucket of confidence. Each has its own acceptance rate."""
    prior: float
    """Their acceptance rate, until that has been measured."""


class Draft(NamedTuple):
    """A guess that the last token of `path` follows the others."""

    path: Tokens
    source: Source


class Acceptance:
    """How each source's recent drafts fared. It outlives a request, and holds no text."""

    def __init__(self) -> None:
        self._accepted = defaultdict[Source, float](float)
        self._judged = defaultdict[Source, float](float)

    def rate(self, source: Source) -> float:
        accepted = self._accepted[source] + PRIOR_WEIGHT * source.prior
        return accepted / (self._judged[source] + PRIOR_WEIGHT)

    def add(self, source: Source, was_accepted: bool, was_judged: bool = True) -> None:
        """A mask that was not sent drifts back to its prior, and so gets another chance."""
        self._accepted[source] = DECAY * self._accepted[source] + was_accepted
        self._judged[source] = DECAY * self._judged[source] + was_judged


def mask_gain(index: int) -> Source:
    """Tracks how often mask `index` of a block brings a token that no other source had."""
    return Source("mask gain", index, 0.4 * 0.5**index)


class DraftTree(NamedTuple):
    rows: list[Tokens]
    """The drafts to verify."""
    blocks: dict[Tokens, int]
    """How many masks follow each path."""


def plan_tree(
    tip: Tokens,
    drafts: Iterable[Draft],
    final_tokens: frozenset[int],
    acceptance: Acceptance,
    row_cost: float,
    max_masks: int,
) -> DraftTree:
    """`drafts` come after their parents. Nothing is asked after one of the `final_tokens`."""
    least_chance = row_cost * TOKENS_PER_PASS
    reached = chances(tip, drafts, acceptance)
    worthwhile = [
        path
        for path, chance in reached.items()
        if chance >= least_chance and path[-1] not in final_tokens and path != tip[: len(path)]
    ]
    rows = sorted(worthwhile, key=lambda path: (-reached[path], len(path)))[:MAX_DRAFT_ROWS]

    # Masks are of use only after the very draft at which acceptance stops.
    stops = {tip: 1.0} | {path: reached[path] for path in rows}
    for path, chance in reached.items():
        is_judged = path in stops or path[-1] in final_tokens
        if is_judged and path[:-1] in stops and len(path) > len(tip):
            stops[path[:-1]] -= chance
    rates = [acceptance.rate(mask_gain(index)) for index in range(max_masks)]
    gains = [(stop * rate, path) for path, stop in stops.items() for rate in rates]
    best = sorted((one for one in gains if one[0] >= ROWS_PER_MASK * least_chance), reverse=True)
    return DraftTree(rows, Counter(path for _, path in best[:MAX_MASK_ROWS]))


def chances(tip: Tokens, drafts: Iterable[Draft], acceptance: Acceptance) -> dict[Tokens, float]:
    """The chance that each draft is reached and accepted. Sources are taken as independent."""
    doubts: dict[Tokens, float] = {}
    for path, source in drafts:
        doubts[path] = doubts.get(path, 1.0) * (1 - acceptance.rate(source))
    reached: dict[Tokens, float] = {}
    for path, doubt in doubts.items():
        is_after_tip = path[:-1] == tip[: len(path) - 1]
        reached[path] = (1 - doubt) * (1.0 if is_after_tip else reached.get(path[:-1], 0.0))
    return reached


def from_masks(sequence: Sequence, block: Iterable[Prediction]) -> Iterator[Draft]:
    """Mask 0 sat at the newest token's position, so its output drafts the next token."""
    path = sequence.path
    for tokens, logprobs, *_ in block:
        for token, logprob in zip(tokens[:MASK_OPTIONS], logprobs, strict=False):
            grade = min(int(math.exp(logprob) * MASK_GRADES), MASK_GRADES - 1)
            yield Draft((*path, token), Source(MASK, grade, (grade + 0.5) / MASK_GRADES))
        path = (*path, tokens[0])


def from_matches(
    prompt: HealedPrompt, sequence: Sequence, proposals: Iterable[Proposal]
) -> Iterator[Draft]:
    """Several of the strongest lines and names, so that one pass can tell between them."""
    first_length = len(sequence.path) + 1 if sequence.probabilities else 1
    for proposal in islice(proposals, DRAFTED_PROPOSALS):
        share = min(1, proposal.match_share + proposal.name_share)
        matched_chars = int((proposal.matched_chars or NAME_MATCH_CHARS) * share**2)
        path = prompt.path_through(sequence, proposal.text)
        for length in range(first_length, len(path) + 1):
            if path[:length] != sequence.path[:length]:
                grade = min(matched_chars.bit_length(), MATCH_GRADES - 1)
                yield Draft(path[:length], Source(MATCH, grade, min(0.9, 0.16 * grade)))
                # A copy grows likelier with each of its tokens that is accepted.
                matched_chars += len(prompt.vocabulary.pieces[path[length - 1]].strip())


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


@dataclass
class Writer:
    """Make one for each request. Its sequences share their passes and the model's predictions."""

    runner: CausalRunner
    task: Task
    greedy: Greedy
    features: Features
    drafting: Drafting
    acceptance: Acceptance

    def __post_init__(self) -> None:
        self._predictions: dict[Tokens, Prediction] = {}
        self._blocks: dict[Tokens, list[Prediction]] = {}
        """The predictions of the masks that followed each path."""
        self._cycles: list[tuple[Sequence, DraftTree, Sequence]] = []
        """Each sequence before a pass, its drafts, and what became of it."""

    def predict(self, queries: list[Query]) -> Steps[list[Prediction]]:
        prompt, task = self.greedy.prompt.tokens, self.task
        return self.runner.predict(task.meter, prompt, queries, task.request.cache_salt)

    def cached_predictions(self) -> Callable[[Query], Prediction | None]:
        prompt = self.greedy.prompt.tokens
        return self.runner.cached_predictions(prompt, self.task.request.cache_salt)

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
        That is the case when the user types along a past suggestion.
        """
        greedy = self.greedy
        if not greedy.samples:
            cached = self.cached_predictions()
            grown = [self._grown(one, max_line_breaks, cached) for one in sequences]
            if grown != sequences:
                return grown

        drafts = list(map(self._drafts, sequences))
        trees = [self._plan(*pair, len(sequences)) for pair in zip(sequences, drafts, strict=True)]
        queries = {query.path: query for one in sequences for query in greedy.queries(one)}
        queries |= {path: greedy.query(path) for tree in trees for path in tree.rows}
        asked = [query for path, query in queries.items() if path not in self._predictions]
        blocks = {path: size for tree in trees for path, size in tree.blocks.items()}
        masked = [Query(path + masks(n + 1)) for path, size in blocks.items() for n in range(size)]

        unread = iter((yield from self.predict(asked + masked)))
        self._predictions |= {query.path: next(unread) for query in asked}
        self._blocks |= {path: [next(unread) for _ in range(size)] for path, size in blocks.items()}

        grown = []
        for before, its_drafts, tree in zip(sequences, drafts, trees, strict=True):
            if (after := self._grown(before, max_line_breaks)) is before:
                after = replace(before, is_finished=True)  # It has no allowed token left.
            self._record(before, its_drafts, tree, after)
            grown.append(after)
        return grown

    def views_along(self, line: Sequence) -> Iterator[PassView]:
        """What each pass did towards `line`."""
        prompt = self.greedy.prompt
        for before, tree, after in self._cycles:
            if line.starts_with(after):
                verified = after.path[:-1]
                further = [path for path in tree.rows if path[: len(verified)] == verified != path]
                refused = [path for path in further if path[: len(after.path)] != after.path]
                kept = max(before.written, prompt.written(verified), key=len)
                longest = max(refused, key=len, default=verified)[len(verified) :]
                yield PassView(
                    before.written,
                    accepted=kept[len(before.written) :],
                    chosen=after.written[len(kept) :],
                    refused=prompt.vocabulary.spell(longest).decode(errors="replace"),
                    masks=tree.blocks.get(verified, 0),
                )

    def _grown(
        self,
        sequence: Sequence,
        max_line_breaks: float,
        cached: Callable[[Query], Prediction | None] | None = None,
    ) -> Sequence:
        """Follows the chosen tokens for as long as the model's predictions for them are known."""
        greedy = self.greedy
        while not greedy.is_over(sequence, max_line_breaks):
            if cached:
                queries = greedy.queries(sequence)
                found = {query.path: one for query in queries if (one := cached(query))}
                if len(found) == len(queries):
                    self._predictions |= found
            if not (longer := greedy.grown(sequence, self._predictions)):
                break
            sequence = longer
        return sequence

    def _drafts(self, sequence: Sequence) -> list[Draft]:
        """Each source yields a draft after its parent."""
        drafts = list(from_masks(sequence, self._block_before(sequence)))
        if self.drafting.uses_lookups:
            proposals = self.features.proposals(sequence).values()
            drafts += from_matches(self.greedy.prompt, sequence, proposals)
        return drafts

    def _block_before(self, sequence: Sequence) -> list[Prediction]:
        return self._blocks.get(sequence.path[:-1], []) if sequence.probabilities else []

    def _plan(self, sequence: Sequence, drafts: list[Draft], sequences: int) -> DraftTree:
        drafting, vocabulary = self.drafting, self.greedy.prompt.vocabulary
        row_cost = self.runner.row_cost if drafting.row_cost is None else drafting.row_cost
        # With several sequences, a pass is saved only if the slowest of them saves it.
        row_cost *= (1 + sequences) / 2
        max_masks = self.runner.backend.max_masks if drafting.uses_masks else 0
        final_tokens = vocabulary.textless_ids if sequence.has_line else vocabulary.line_end_ids
        return plan_tree(sequence.path, drafts, final_tokens, self.acceptance, row_cost, max_masks)

    def _record(
        self, before: Sequence, drafts: list[Draft], tree: DraftTree, after: Sequence
    ) -> None:
        """Counts the work, and learns how often each source's drafts are accepted."""
        meter = self.task.meter
        accepted = {path for path in tree.rows if path == after.path[: len(path)]}
        self._cycles.append((before, tree, after))
        meter.cycles += 1
        meter.drafted += len(tree.rows)
        meter.accepted += len(accepted)

        acceptance, plain = self.acceptance, self.greedy.prompt.with_plain_line_end
        for path, source in drafts:
            if len(path) <= len(after.path) and path[:-1] == after.path[: len(path) - 1]:
                acceptance.add(source, plain(path) == plain(after.path[: len(path)]))

        copied = {path for path, source in drafts if source.name != MASK}
        used = len(self._block_before(before))
        wasted = len(self._block_before(after)) if after.is_finished else 0
        for index in range(self.runner.backend.max_masks):
            gain, path = mask_gain(index), after.path[: len(before.path) + 1 + index]
            was_sent = index < used
            acceptance.add(gain, was_sent and path in accepted and path not in copied, was_sent)
            if index < wasted:
                acceptance.add(gain, False)
