"""A plain back end for what the others cannot run: ModernBERT, and version-1 adapters."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from midspan.engine.diffusion.runner import AdaptedBatch
from midspan.engine.models.causal_adapter import read_adapter
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama import Llama
from midspan.engine.models.modernbert import ModernBert
from midspan.engine.runner.batch import TOP_K, Batch, Logprobs
from midspan.kernels.reference import top_logprobs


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
        self._model = model = family(checkpoint, device, dtype)
        arrays = read_adapter(adapter, checkpoint, model.projection_shapes)[0] if adapter else {}
        self._adapter, self._cache = model.tensors(arrays), model.empty_cache(slots)
        self._positions = torch.zeros(slots, dtype=torch.long, device=device)
        self.slots, self.slot_bytes = slots, self._cache.nbytes // slots

    @torch.inference_mode()
    def run(self, batch: Batch) -> Logprobs:
        model, [segment] = self._model, batch.segments
        positions, adapter = [batch.positions], {}
        is_suffix_key = np.zeros(len(segment.keys), np.bool_)
        if isinstance(batch, AdaptedBatch):
            positions.append(batch.suffix_positions)
            is_suffix_key, adapter = batch.is_suffix_key, self._adapter
        arrays = batch.tokens, batch.slots, batch.queries, segment.keys, segment.whole_visibility()
        tokens, slots, queries, keys, visible, sides, key_sides = (
            torch.tensor(array, dtype=torch.long, device=model.device)
            for array in (*arrays, np.stack(positions), is_suffix_key)
        )
        # sides: [1 or 2 (from the prefix, from the suffix), rows]. key_sides: [keys], 0 or 1.
        own = torch.where(key_sides[-len(slots) :] > 0, sides[-1], sides[0])
        self._positions[slots] = own
        distances = (sides[key_sides].T - self._positions[keys]).abs()

        def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            reach, cache = model.reaches[layer], self._cache[layer]
            rotated = model.rotation(own, layer)(keys_values[0])
            cache.index_copy_(2, slots, torch.stack([rotated, keys_values[1]]))
            # Half precision is too coarse for the scores of models with large key biases.
            seen = cache.index_select(2, keys).float()
            seen = seen.repeat_interleave(len(queries) // len(rotated), 1)
            by_side = model.rotation(sides[:, None], layer)(queries).float() @ seen[0].mT
            scores = torch.where(key_sides > 0, by_side[-1], by_side[0]) * model.head_dim**-0.5
            is_hidden = (visible == 0) | (distances > reach.max_distance)
            attended: Tensor = scores.masked_fill_(is_hidden, -torch.inf).softmax(-1) @ seen[1]
            return attended.to(model.dtype)

        hidden = model.hidden(tokens, attend, adapter)
        logits = model.logits(hidden[queries[:, 0] - slots[0]], adapter)
        found = top_logprobs(logits, queries[:, 1:], model.ranks, model.kinds, TOP_K)
        return Logprobs.of(found.cpu().numpy())
