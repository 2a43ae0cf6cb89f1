"""Drafts: where they come from, and which of them and how many masks are worth their rows.

A row pays if it is likelier to save a pass than the share of a pass that it costs. That one rule
gives a short chain on a CPU, and on a GPU a tree with a block of masks after each draft.

A new source is one `from_` function, called from `Writer._drafts`. It yields each draft after its
parent.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from midspan.engine.decoding.scorer import Proposal
from midspan.engine.decoding.sequence import HealedPrompt, Sequence
from midspan.engine.runner.causal_runner import Prediction, Tokens

MEMORY = 0.995
"""How much of a source's record is left after each of its outcomes."""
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
    """It sorts one source's drafts by how sure they are."""
    prior: float
    """Their acceptance rate, until that has been measured."""


class Draft(NamedTuple):
    """A guess that the last token of `path` follows the others."""

    path: Tokens
    source: Source


@dataclass
class Acceptance:
    """How each source's recent drafts fared. It outlives a request, and holds no text."""

    _counts: dict[Source, tuple[float, float]] = field(default_factory=dict)

    def rate(self, source: Source) -> float:
        accepted, judged = self._counts.get(source, (0.0, 0.0))
        return (accepted + PRIOR_WEIGHT * source.prior) / (judged + PRIOR_WEIGHT)

    def add(self, source: Source, was_accepted: bool) -> None:
        accepted, judged = self._counts.get(source, (0.0, 0.0))
        self._counts[source] = MEMORY * accepted + was_accepted, MEMORY * judged + 1

    def fade(self, source: Source) -> None:
        """A mask that was not sent drifts back to its prior, and so gets another chance."""
        if source in self._counts:
            accepted, judged = self._counts[source]
            self._counts[source] = MEMORY * accepted, MEMORY * judged


def mask_gain(index: int) -> Source:
    """Its rate is how often mask `index` of a block brings a token that no other source had."""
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
        if (
            path[:-1] in stops
            and len(path) > len(tip)
            and (path in stops or path[-1] in final_tokens)
        ):
            stops[path[:-1]] -= chance
    gains = [acceptance.rate(mask_gain(index)) for index in range(max_masks)]
    return DraftTree(rows, blocks_after(stops, gains, ROWS_PER_MASK * least_chance))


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


def blocks_after(
    stops: Mapping[Tokens, float], gains: list[float], least_gain: float
) -> dict[Tokens, int]:
    worth = [
        (stop * gain, path)
        for path, stop in stops.items()
        for gain in gains
        if stop * gain >= least_gain
    ]
    blocks: dict[Tokens, int] = {}
    for _, path in sorted(worth, reverse=True)[:MAX_MASK_ROWS]:
        blocks[path] = blocks.get(path, 0) + 1
    return blocks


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
