"""Where drafts come from. A new source is one function here, called from `Writer._drafts`.

It yields each draft after its parent, as `along` does for a whole text.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import islice

from midspan.engine.decoding.draft_tree import Draft, Source
from midspan.engine.decoding.features import Proposal
from midspan.engine.decoding.sequence import HealedPrompt, Sequence
from midspan.engine.runner.causal_runner import Prediction, Tokens

MASK, TYPED, MATCH, EARLIER = "mask", "typed", "match", "earlier answer"
DRAFTED_PROPOSALS = 3
NAME_MATCH_CHARS = 24
"""A name that has no rival is as good a draft as a line with a match of this length."""
MASK_GRADES, MATCH_GRADES = 10, 7
MASK_OPTIONS = 3
MIN_OVERLAP_CHARS, MAX_OVERLAP_CHARS = 3, 32


def from_masks(sequence: Sequence, block: Iterable[Prediction]) -> Iterator[Draft]:
    """The first mask stood in for the sequence's last token, so it predicted the one after."""
    path = sequence.path
    for tokens, logprobs, *_ in block:
        for token, logprob in zip(tokens[:MASK_OPTIONS], logprobs, strict=False):
            grade = min(int(math.exp(logprob) * MASK_GRADES), MASK_GRADES - 1)
            yield Draft((*path, token), Source(MASK, grade, (grade + 0.5) / MASK_GRADES))
        path = (*path, tokens[0])


def from_typed(prompt: HealedPrompt, sequence: Sequence) -> Iterator[Draft]:
    """Often the cursor cut no token, and token healing chooses the ones that were typed."""
    if prompt.typed and not sequence.probabilities:
        is_space = not prompt.vocabulary.pieces[prompt.typed[-1]].strip()
        yield Draft(prompt.typed, Source(TYPED, is_space, 0.1 if is_space else 0.4))


def from_matches(
    prompt: HealedPrompt, sequence: Sequence, proposals: Iterable[Proposal]
) -> Iterator[Draft]:
    """Several of the strongest lines and names, so that one pass can tell between them."""
    for proposal in islice(proposals, DRAFTED_PROPOSALS):
        share = min(1, proposal.match_share + proposal.name_share)
        matched_chars = int((proposal.matched_chars or NAME_MATCH_CHARS) * share**2)
        yield from along(prompt, sequence, proposal.text, MATCH, matched_chars)


def from_earlier(
    prompt: HealedPrompt, sequence: Sequence, head: str, lines: list[str]
) -> Iterator[Draft]:
    """The rest of one of `lines`, after the longest part of it that ends the sequence's line."""
    line = (head + sequence.written).rpartition("\n")[2].lstrip()
    shortest = max(1, min(len(line), MIN_OVERLAP_CHARS))
    for size in range(min(len(line), MAX_OVERLAP_CHARS), shortest - 1, -1):
        for earlier in lines:
            if (start := earlier.find(line[-size:])) >= 0:
                is_same_line = not start and size == len(line)
                matched_chars = MAX_OVERLAP_CHARS if is_same_line else size
                return along(
                    prompt, sequence, f"{earlier[start + size :]}\n", EARLIER, matched_chars
                )
    return iter(())


def along(
    prompt: HealedPrompt, sequence: Sequence, text: str, name: str, matched_chars: int
) -> Iterator[Draft]:
    """A copied text grows likelier with each of its tokens that is accepted."""
    path: Tokens = prompt.path_through(sequence, text)
    for length in range(len(sequence.path) + 1 if sequence.probabilities else 1, len(path) + 1):
        if path[:length] != sequence.path[:length]:
            grade = min(matched_chars.bit_length(), MATCH_GRADES - 1)
            yield Draft(path[:length], Source(name, grade, min(0.9, 0.16 * grade)))
            matched_chars += len(prompt.vocabulary.pieces[path[length - 1]].strip())
