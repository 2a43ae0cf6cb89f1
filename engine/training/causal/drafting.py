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

from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.training.causal.continuations import Continuations, Continuer
from midspan.engine.training.causal.examples import OWN_TOKENS
from midspan.engine.training.causal.loss import Teaching, judged, weighted_loss
from midspan.engine.training.causal.network import Network
from midspan.engine.training.causal.packs import Packs
from midspan.engine.training.report import Score

MAX_MASKS = 8
BLOCK_SIZES = (1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 6, 7, 8, 8)
"""CPUs send short blocks, and GPUs whole ones."""
CPU_BLOCK_SIZES = (*(1, 1, 1, 2, 2, 2, 3, 4) * 4, 6, 8)
"""In the time that a CPU has, only the first masks learn much. They must still know long blocks."""
MASK_SHARE = 3 / 8
"""Masks in a pass, for each row of text."""
WEIGHT_DECAY_PER_MASK = 0.7
"""A draft counts only if all those before it are accepted."""
SWEEPS = 2
"""Writing costs more than learning, so each continuation is learnt from again in other blocks."""
TEACHER_SHARE, TEACHER_TEMPERATURE = 0.5, 0.6


class Masks(NamedTuple):
    """Each is [packs, masks], but for `spans`."""

    numbers: np.ndarray
    positions: np.ndarray
    answers: np.ndarray
    """An index into the continuations' flattened tokens, or -1 past their end."""
    spans: np.ndarray
    """[3 (trunk, text, block), 2 (start, stop), packs, masks]. Masks follow the text's rows."""


class Drafting:
    answers = "blocks"

    def __init__(self, network: Network, base: Checkpoint, packs_per_pass: int) -> None:
        self._network, self._packs_per_pass = network, packs_per_pass
        self._continue = Continuer(network, base, packs_per_pass)
        self._tensor, self._loss = network.route.tensor, network.route.compiled(weighted_loss)

    def first_embeddings(self, generator: torch.Generator) -> Tensor:
        table = self._network.embedding
        noise = torch.randn(MAX_MASKS, table.shape[1], generator=generator)
        return table.mean(0).float().cpu() + noise * table.std().item() / 4

    def losses(self, tensors: Mapping[str, Tensor], packs: Packs, seed: int) -> Iterator[Tensor]:
        written, random = self._continue(packs), np.random.default_rng(seed)
        head = self._network.head
        for _ in range(SWEEPS):
            for masks, hidden in self._passes(tensors, packs, written, random):
                answers = self._tensor(masks.answers.ravel())
                decay = WEIGHT_DECAY_PER_MASK**masks.numbers * (masks.answers >= 0)
                weights = self._tensor(decay.ravel().astype(np.float32))
                taught = written.hidden.flatten(0, 2)[answers] / TEACHER_TEMPERATURE
                teaching = Teaching(taught, head, torch.full_like(weights, TEACHER_SHARE))
                yield self._loss(hidden, head, written.tokens.flatten()[answers], weights, teaching)

    def score(self, tensors: Mapping[str, Tensor], batches: Sequence[Packs]) -> Score:
        """Drafts are judged against the model's own continuations."""
        random, parts = np.random.default_rng(0), []
        for packs in batches:
            written = self._continue(packs)
            for masks, hidden in self._passes(tensors, packs, written, random):
                asked = np.flatnonzero(masks.answers >= 0)
                targets = written.tokens.flatten()[self._tensor(masks.answers.ravel()[asked])]
                loss, top = judged(
                    hidden.detach()[self._tensor(asked)], self._network.head, targets
                )
                is_right = (top == targets).cpu().numpy()
                parts.append((masks.numbers.ravel()[asked], loss.cpu().numpy(), is_right))
        numbers, losses, is_right = map(np.concatenate, zip(*parts, strict=True))
        misses = np.concatenate([[0], np.cumsum(~is_right)])
        is_accepted = misses[1:] == misses[np.arange(len(numbers)) - numbers]
        details = {
            f"draft {number + 1} accepted": float(is_accepted[numbers == number].mean())
            for number in np.unique(numbers)
        }
        columns = losses, is_right, is_accepted[np.roll(numbers, -1) == 0]
        mean_loss, accuracy, exact = (
            float(column.sum() / max(1, len(column))) for column in columns
        )
        return Score(mean_loss, accuracy, exact, details)

    def _passes(
        self,
        tensors: Mapping[str, Tensor],
        packs: Packs,
        written: Continuations,
        random: np.random.Generator,
    ) -> Iterator[tuple[Masks, Tensor]]:
        """Yields masks, and their hidden states [packs * masks, width]."""
        network, (count, rows) = self._network, packs.tokens.shape
        sizes = CPU_BLOCK_SIZES if network.route.device.type == "cpu" else BLOCK_SIZES
        everywhere = place_masks(packs, written, random, sizes)
        for start in range(0, count, self._packs_per_pass):
            part = slice(start, start + self._packs_per_pass)
            masks = Masks(*(column[..., part, :] for column in everywhere))
            visibility = network.visibility(self._tensor(masks.spans), rows + masks.spans.shape[-1])
            embedded = functional.embedding(self._tensor(masks.numbers), tensors["embeddings"])
            hidden, _ = network.hidden(
                embedded.to(network.route.dtype),
                self._tensor(masks.positions),
                visibility,
                tensors,
                [(keys[part], values[part]) for keys, values in written.cache],
            )
            yield masks, hidden.flatten(0, 1)


def place_masks(
    packs: Packs,
    written: Continuations,
    random: np.random.Generator,
    sizes: Sequence[int] = BLOCK_SIZES,
) -> Masks:
    """Blocks at random places in the continuations, until each pack's masks are used up.

    A block's size says nothing of where its continuation ends, since a decoder would not know.
    """
    (count, rows), text_spans = packs.tokens.shape, packs.spans
    masks = int(rows * MASK_SHARE)
    numbers, positions = np.zeros((2, count, masks), np.int32)
    answers, spans = np.full((count, masks), -1), np.zeros((3, 2, count, masks), np.int32)
    spans[2] = rows + np.arange(masks) + np.arange(2)[:, None, None]
    for pack, lengths in enumerate(written.lengths):
        holes, offsets = np.nonzero(np.arange(OWN_TOKENS) < lengths[:, None] - 1)
        if not len(holes):
            continue
        size = random.choice(sizes, masks)
        size = size[size.cumsum() <= masks]
        # In the text's order, so that neighbouring rows see the same tiles of keys.
        places = np.sort(np.resize(random.permutation(len(holes)), len(size)))
        hole, offset, first, stop = (
            np.repeat(column, size)
            for column in (holes[places], offsets[places], size.cumsum() - size, size.cumsum())
        )
        used, last_row = len(hole), written.starts[pack, hole] + offset
        numbers[pack, :used] = number = np.arange(used) - first
        positions[pack, :used] = packs.positions[pack, last_row] + 1 + number
        answer = offset + 1 + number
        index = (pack * len(lengths) + hole) * OWN_TOKENS + answer
        answers[pack, :used] = np.where(answer < lengths[hole], index, -1)
        spans[:2, :, pack, :used] = text_spans[:, :, pack, last_row]
        spans[2, :, pack, :used] = rows + first, rows + stop
    return Masks(numbers, positions, answers, spans)
