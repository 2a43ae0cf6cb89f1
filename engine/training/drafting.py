"""The drafting objective: blocks of masks learn what the frozen model goes on to write.

Mask n, from 0, stands where the nth token after its text would, and predicts what that token's row
would: the greedy choice, and the distribution that it was chosen from.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from midspan.engine.training.continuations import Continuations, continue_holes
from midspan.engine.training.network import Network
from midspan.engine.training.packs import CONTINUATION_TOKENS, Packs
from midspan.engine.training.report import Score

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


class Masks(NamedTuple):
    """Each is [packs, masks], but for `spans`."""

    numbers: np.ndarray
    """Each mask's place in its block, from 0."""
    positions: np.ndarray
    answers: np.ndarray
    """An index into the continuations' flattened tokens, or -1 past their end."""
    spans: np.ndarray
    """[3 (trunk, branch, block), 2 (start, stop), packs, masks]. Masks follow the text's rows."""


def losses(
    network: Network, adapter: Mapping[str, Tensor], packs: Packs, seed: int
) -> Iterator[Tensor]:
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
def score(network: Network, adapter: Mapping[str, Tensor], batches: Sequence[Packs]) -> Score:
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


def mask_passes(
    network: Network,
    adapter: Mapping[str, Tensor],
    packs: Packs,
    written: Continuations,
    random: np.random.Generator,
) -> Iterator[tuple[Masks, Tensor]]:
    """Yields each pass's masks, and their logits [packs * masks, vocab]."""
    config = network.config
    sizes = CPU_BLOCK_SIZES if config.device.type == "cpu" else BLOCK_SIZES
    placed = place_masks(packs, written, random, sizes)
    for start in range(0, len(packs.tokens), config.packs_per_pass):
        part = slice(start, start + config.packs_per_pass)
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
