"""The drafting objective: blocks of masks learn what the frozen model goes on to write.

Mask n, from 0, stands where the nth token after its text would, and predicts what that token's row
would: the greedy choice, and the distribution that it was chosen from.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from midspan.engine.models.model import Factors
from midspan.engine.models.vocabulary import NEVER, STOP
from midspan.engine.training.examples import CONTINUATION_TOKENS, Packs
from midspan.engine.training.network import Network

BLOCK_SIZES = (1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 6, 7, 8, 8)
"""CPUs send short blocks, and GPUs whole ones."""
CPU_BLOCK_SIZES = (*(1, 1, 1, 2, 2, 2, 3, 4) * 4, 6, 8)
"""In the time that a CPU has, only the first masks learn much. They must still know long blocks."""
MASK_SHARE = 3 / 8
"""How many mask rows a pass has for each row of text."""
WEIGHT_DECAY_PER_MASK = 0.7
"""A draft counts only if all those before it are accepted."""
SWEEPS = 2
"""A continuation costs more to decode than to learn from, so it is used again with other blocks."""
SOFT_TARGET_SHARE, SOFT_TARGET_TEMPERATURE = 0.5, 0.6


class Score(NamedTuple):
    """How well drafts match the model's own continuations of held-out files."""

    loss: float
    accepted: list[float]
    """How often a block's first draft is accepted, how often its second is too, and so on."""


class Continuations(NamedTuple):
    lengths: np.ndarray
    """[packs, holes]: in tokens, with the one that stops it. 0 where there is no hole."""
    tokens: Tensor
    """[packs, holes, CONTINUATION_TOKENS]"""
    hidden: Tensor
    """[packs, holes, CONTINUATION_TOKENS, width]: the states that chose them."""
    cache: Tensor


class Masks(NamedTuple):
    """Each is [packs, masks], but for `spans`."""

    numbers: np.ndarray
    """Each mask's place in its block, from 0."""
    positions: np.ndarray
    answers: np.ndarray
    """An index into the continuations' flattened tokens, or -1 past their end."""
    spans: np.ndarray
    """[3 (trunk, branch, block), 2 (start, stop), packs, masks]. Masks follow the text's rows."""


def losses(network: Network, adapter: Factors, packs: Packs, seed: int) -> Iterator[Tensor]:
    """One loss for each pass."""
    written, random = continue_holes(network, packs), np.random.default_rng(seed)
    tensor = network.config.tensor
    loss = torch.compile(mixed_loss, dynamic=False) if network.config.compiles else mixed_loss
    for _ in range(SWEEPS):
        for masks, logits in mask_passes(network, adapter, packs, written, random):
            answers = tensor(masks.answers.ravel())
            weights = (WEIGHT_DECAY_PER_MASK**masks.numbers * (masks.answers >= 0)).ravel()
            own_logits = network.llama.logits(written.hidden.flatten(0, 2)[answers])
            targets = written.tokens.flatten()[answers]
            yield loss(logits, own_logits, targets, tensor(weights.astype(np.float32)))


def mixed_loss(logits: Tensor, own_logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Mean cross-entropy against a mixture of the greedy token and the model's own distribution.

    logits, own_logits: [rows, vocab]. targets, weights: [rows]
    """
    logits, soft = logits.float(), (own_logits.float() / SOFT_TARGET_TEMPERATURE).softmax(-1)
    # Unlike a gather's, this gradient fuses with the softmax's when compiled.
    is_target = torch.arange(logits.shape[1], device=targets.device) == targets[:, None]
    wanted = torch.where(is_target, logits, 0).sum(-1)
    wanted = wanted.lerp((soft * logits).sum(-1), SOFT_TARGET_SHARE)
    return ((logits.logsumexp(-1) - wanted) * weights).sum() / weights.sum().clamp(min=1e-6)


@torch.no_grad()
def score(network: Network, adapter: Factors, batches: Sequence[Packs]) -> Score:
    """Drafts are judged against the model's own continuations."""
    random, parts = np.random.default_rng(0), []
    for packs in batches:
        written = continue_holes(network, packs)
        for masks, logits in mask_passes(network, adapter, packs, written, random):
            answers = masks.answers.ravel()
            targets = written.tokens.flatten()[network.config.tensor(answers)]
            loss = functional.cross_entropy(logits.float(), targets, reduction="none").cpu()
            is_right = (logits.argmax(-1) == targets).cpu()
            parts.append(np.stack([masks.numbers.ravel(), loss, is_right])[:, answers >= 0])
    numbers, row_losses, rights = np.concatenate(parts, 1)
    # A draft is accepted if no mask of its block has missed, up to and including its own.
    misses = np.concatenate([[0], np.cumsum(1 - rights)])
    is_accepted = misses[1:] == misses[np.arange(len(numbers)) - numbers.astype(int)]
    accepted = [float(is_accepted[numbers == number].mean()) for number in np.unique(numbers)]
    return Score(float(row_losses.sum() / max(1, len(row_losses))), accepted)


@torch.no_grad()
def continue_holes(network: Network, packs: Packs) -> Continuations:
    """The frozen model's greedy continuations, for all the holes of a batch at once."""
    llama, config = network.llama, network.config
    tokens, positions, spans, cursors = map(config.tensor, packs)
    cache, prefilled = network.empty_cache(*tokens.shape), []
    slots = torch.arange(tokens.shape[1], device=llama.device).expand_as(tokens)
    for part in config.passes(len(tokens)):
        inputs = tokens[part], positions[part], spans[:, :, part]
        prefilled.append(network.run_text(*inputs, cache[:, :, part], slots[part]))

    def greedy(hidden: Tensor) -> Tensor:
        return llama.logits(hidden).masked_fill_(llama.kinds & NEVER != 0, -torch.inf).argmax(-1)

    pack = torch.arange(len(tokens), device=llama.device)[:, None]
    states, has_hole = [torch.cat(prefilled)[pack, cursors]], config.tensor(packs.has_hole)
    chosen = [greedy(states[-1])]
    for step in range(1, CONTINUATION_TOKENS):
        slots = cursors + step * has_hole
        inputs = chosen[-1], positions[pack, slots], spans[:, :, pack, slots]
        states.append(network.run_text(*inputs, cache, slots))
        chosen.append(greedy(states[-1]))
    written = torch.stack(chosen, 2)
    has_stopped = (llama.kinds[written] & STOP).cumsum(-1).cpu().numpy() > 0
    lengths = np.minimum(CONTINUATION_TOKENS, (~has_stopped).sum(-1) + 1) * packs.has_hole
    return Continuations(lengths, written, torch.stack(states, 2), cache)


def mask_passes(
    network: Network,
    adapter: Factors,
    packs: Packs,
    written: Continuations,
    random: np.random.Generator,
) -> Iterator[tuple[Masks, Tensor]]:
    """Yields each pass's masks, and their logits [packs * masks, vocab]."""
    config = network.config
    sizes = CPU_BLOCK_SIZES if config.device.type == "cpu" else BLOCK_SIZES
    placed = place_masks(packs, written, random, sizes)
    for part in config.passes(len(packs.tokens)):
        masks = Masks(*(column[..., part, :] for column in placed))
        numbers, positions, _, spans = map(config.tensor, masks)
        hidden = network.run_masks(adapter, numbers, positions, spans, written.cache[:, :, part])
        yield masks, network.llama.logits(hidden)


def place_masks(
    packs: Packs, written: Continuations, random: np.random.Generator, sizes: Sequence[int]
) -> Masks:
    """Blocks at random places in the continuations, until each pack's masks are used up.

    A block's size says nothing of where its continuation ends, since a decoder would not know.
    """
    count, rows = packs.tokens.shape
    masks = int(rows * MASK_SHARE)
    numbers, positions = np.zeros((2, count, masks), np.int32)
    answers, spans = np.full((count, masks), -1), np.zeros((3, 2, count, masks), np.int32)
    spans[2] = rows + np.arange(masks) + np.arange(2)[:, None, None]
    for pack, lengths in enumerate(written.lengths):
        holes, offsets = np.nonzero(np.arange(CONTINUATION_TOKENS) < lengths[:, None] - 1)
        if not len(holes):
            continue
        size = random.choice(sizes, masks)
        size = size[size.cumsum() <= masks]
        # Sorting the blocks makes neighbouring rows see the same tiles of keys.
        places = np.sort(np.resize(random.permutation(len(holes)), len(size)))
        hole, offset, first, stop = (
            np.repeat(column, size)
            for column in (holes[places], offsets[places], size.cumsum() - size, size.cumsum())
        )
        used, last_row = len(hole), packs.cursors[pack, hole] + offset
        numbers[pack, :used] = number = np.arange(used) - first
        positions[pack, :used] = packs.positions[pack, last_row] + 1 + number
        answer = offset + 1 + number
        index = (pack * len(lengths) + hole) * CONTINUATION_TOKENS + answer
        answers[pack, :used] = np.where(answer < lengths[hole], index, -1)
        spans[:2, :, pack, :used] = packs.spans[:, :, pack, last_row]
        spans[2, :, pack, :used] = rows + first, rows + stop
    return Masks(numbers, positions, answers, spans)
