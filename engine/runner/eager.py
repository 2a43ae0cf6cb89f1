"""The plain back end, in torch on any device: the reference for the others, and the fallback."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from midspan.engine.models.llama import Llama
from midspan.engine.runner.batch import TOP_K, Batch, Logprobs
from midspan.kernels.reference import top_logprobs


class EagerBackend:
    """With a `temperature`, each query's top tokens are a sample, without replacement."""

    def __init__(self, model: Llama, slots: int, temperature: float = 0.0) -> None:
        self._model, self.slots, self._temperature = model, slots, temperature
        self._keys_values = model.empty_cache(slots)
        self._hidden = self._keys_values.new_empty(slots, model.width)
        self.slot_bytes = (self._keys_values.nbytes + self._hidden.nbytes) // slots
        self.max_masks = model.max_masks

    @torch.inference_mode()
    def run(self, batch: Batch) -> Logprobs:
        if len(batch.tokens):
            self._forward(batch)
        model, queries = self._model, self._tensor(batch.queries)
        logits, tables = model.logits(self._hidden[queries[:, 0]]), (model.ranks, model.kinds)
        found = top_logprobs(logits, queries[:, 1:], *tables, TOP_K, self._temperature)
        return Logprobs.of(found.cpu().numpy())

    def _forward(self, batch: Batch) -> None:
        model, slots = self._model, self._tensor(batch.slots)
        rotate = model.rotation(self._tensor(batch.positions))
        segments = [
            (one.rows, self._tensor(one.keys), self._tensor(one.whole_visibility()).bool())
            for one in batch.segments
        ]

        def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            cache, queries = self._keys_values[layer], rotate(queries)
            cache.index_copy_(2, slots, torch.stack([rotate(keys_values[0]), keys_values[1]]))
            parts = [
                functional.scaled_dot_product_attention(
                    queries[None, :, rows.start : rows.stop],
                    cache[0, None, :, keys],
                    cache[1, None, :, keys],
                    visible,
                    enable_gqa=True,
                )
                for rows, keys, visible in segments
            ]
            return torch.cat(parts, 2)[0]

        adapter = model.drafting if (batch.tokens < 0).any() else {}
        self._hidden[slots] = model.hidden(self._tensor(batch.tokens), attend, adapter)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.long, device=self._model.device)
