"""A plain back end for what the others cannot run: ModernBERT, and version-1 adapters."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from midspan.engine.diffusion.adapted_rows import AdaptedBatch
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.diffusion_adapter import read_low_ranks
from midspan.engine.models.llama import Llama
from midspan.engine.models.llama_weights import LlamaWeights
from midspan.engine.models.model import TorchWeights, token_tables
from midspan.engine.models.modernbert import ModernBert
from midspan.engine.runner.batch import TOP_K, Batch, Logprobs
from midspan.kernels.logprobs import top_logprobs


class TorchBackend:
    """It takes batches of one segment, whose own rows are its last keys and the only ones asked."""

    max_masks = 0

    def __init__(
        self,
        checkpoint: Checkpoint,
        adapter: Path | None,
        device: str,
        dtype: torch.dtype,
        slots: int,
    ) -> None:
        family = ModernBert if checkpoint.config["model_type"] == "modernbert" else Llama
        weights = TorchWeights(LlamaWeights(checkpoint), device, dtype)
        with checkpoint.reading():
            self._model = family(checkpoint.config, weights)
        self._low_ranks = read_low_ranks(adapter, checkpoint, self._model) if adapter else {}
        self._tables = token_tables(checkpoint, device)
        self._cache = self._model.geometry.empty_cache(slots)
        self._positions = torch.zeros(slots, dtype=torch.long, device=device)
        self.slots, self.slot_bytes = slots, self._cache.nbytes // slots

    @torch.inference_mode()
    def run(self, batch: Batch) -> Logprobs:
        model, geometry, [segment] = self._model, self._model.geometry, batch.segments
        positions, low_ranks = [batch.positions], {}
        is_suffix_key = np.zeros(len(segment.keys), np.bool_)
        if isinstance(batch, AdaptedBatch):
            positions.append(batch.suffix_positions)
            is_suffix_key, low_ranks = batch.is_suffix_key, self._low_ranks
        arrays = batch.tokens, batch.slots, batch.queries, segment.keys, segment.whole_visibility()
        tokens, slots, queries, keys, visible, sides, key_sides = (
            torch.tensor(array, dtype=torch.long, device=geometry.device)
            for array in (*arrays, np.stack(positions), is_suffix_key)
        )
        # sides: [1 or 2 (from the prefix, from the suffix), rows]. key_sides: [keys], 0 or 1.
        own = torch.where(key_sides[-len(slots) :] > 0, sides[-1], sides[0])
        self._positions[slots] = own
        distances = (sides[key_sides].T - self._positions[keys]).abs()

        def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            reach, cache = geometry.reaches[layer], self._cache[layer]
            rotated = geometry.rotation(reach, own)(keys_values[0])
            cache.index_copy_(2, slots, torch.stack([rotated, keys_values[1]]))
            # Half precision is too coarse for the scores of models with large key biases.
            seen = cache.index_select(2, keys).float()
            seen = seen.repeat_interleave(len(queries) // len(rotated), 1)
            by_side = geometry.rotation(reach, sides[:, None])(queries).float() @ seen[0].mT
            scores = torch.where(key_sides > 0, by_side[-1], by_side[0]) * geometry.head_dim**-0.5
            is_hidden = (visible == 0) | (distances > reach.max_distance)
            attended: Tensor = scores.masked_fill_(is_hidden, -torch.inf).softmax(-1) @ seen[1]
            return attended.to(geometry.dtype)

        hidden = model.hidden(model.embed(tokens), attend, low_ranks)
        logits = model.logits(hidden[queries[:, 0] - slots[0]], low_ranks)
        return Logprobs.of(top_logprobs(logits, queries[:, 1:], *self._tables, TOP_K).cpu().numpy())
