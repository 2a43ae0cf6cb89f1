"""The plain back end, in torch on any device: the reference for the others, and the fallback."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from midspan.engine.models.causal_model import CausalModel
from midspan.engine.models.vocabulary import NEVER
from midspan.engine.runner.batch import TOP_K, Batch, Logprobs


class EagerBackend:
    """With a `temperature`, each query's top tokens are a sample, without replacement."""

    def __init__(self, model: CausalModel, slots: int, temperature: float = 0.0) -> None:
        self._model, self.slots, self._temperature = model, slots, temperature
        self._geometry = geometry = model.geometry
        self._keys_values = geometry.empty_cache(slots)
        self._hidden = self._keys_values.new_empty(slots, model.width)
        self.slot_bytes = (self._keys_values.nbytes + self._hidden.nbytes) // slots
        self.max_masks = model.max_masks

    @torch.inference_mode()
    def run(self, batch: Batch) -> Logprobs:
        if len(batch.tokens):
            self._forward(batch)
        slots, first_rank, stop_rank, banned_kinds, target = self._tensor(batch.queries).T[
            ..., None
        ]
        ranks, kinds = self._model.ranks, self._model.kinds
        logits = self._model.logits(self._hidden[slots[:, 0]]).float()
        logprobs = logits.masked_fill(kinds & NEVER != 0, -torch.inf).log_softmax(-1)
        is_allowed = (ranks >= first_rank) & (ranks < stop_rank) & (kinds & banned_kinds == 0)
        scores = allowed = logprobs.masked_fill(~is_allowed, -torch.inf)
        if self._temperature:  # With Gumbel noise, the largest of any set is a sample from it.
            scores = allowed - self._temperature * torch.empty_like(allowed).exponential_().log()
        tokens = scores.topk(TOP_K).indices
        columns = (
            tokens.int(),
            allowed.gather(1, tokens),
            allowed.logsumexp(-1),
            logprobs.gather(1, target)[:, 0],
        )
        return Logprobs(*(column.cpu().numpy() for column in columns))

    def _forward(self, batch: Batch) -> None:
        geometry, slots = self._geometry, self._tensor(batch.slots)
        rotate = geometry.rotation(geometry.reaches[0], self._tensor(batch.positions))
        segments = [
            (
                slice(one.rows.start, one.rows.stop),
                self._tensor(one.keys),
                self._tensor(one.whole_visibility()).bool(),
            )
            for one in batch.segments
        ]

        def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            cache, queries = self._keys_values[layer], rotate(queries)
            cache.index_copy_(2, slots, torch.stack([rotate(keys_values[0]), keys_values[1]]))
            parts = [
                functional.scaled_dot_product_attention(
                    queries[None, :, rows],
                    cache[0, None, :, keys],
                    cache[1, None, :, keys],
                    visible,
                    enable_gqa=True,
                )[0]
                for rows, keys, visible in segments
            ]
            return torch.cat(parts, 1)

        tokens, has_masks = self._tensor(batch.tokens), bool((batch.tokens < 0).any())
        self._hidden[slots] = self._model.hidden(tokens, attend, may_have_masks=has_masks)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.long, device=self._geometry.device)
