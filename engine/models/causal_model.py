"""A Llama-family checkpoint in torch, with its filling adapter merged and its drafting one not."""

import torch
from torch import Tensor

from midspan.engine.models.causal_adapter import NO_ADAPTERS, Adapters, CausalAdapter
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama import Llama
from midspan.engine.models.llama_weights import LlamaWeights
from midspan.engine.models.model import Attend, TorchWeights, token_tables
from midspan.kernels.projection import LowRank
from midspan.kernels.suite import TORCH, Kernels


class CausalModel:
    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        adapters: Adapters = NO_ADAPTERS,
    ) -> None:
        weights = TorchWeights(LlamaWeights(checkpoint, adapters.filling), device, dtype)
        with checkpoint.reading():
            self.llama = Llama(checkpoint.config, weights)
        self.geometry, self.logits = self.llama.geometry, self.llama.logits
        self.width: int = checkpoint.config["hidden_size"]
        self.ranks, self.kinds = token_tables(checkpoint, device)
        self.max_masks = len(adapters.drafting.embeddings) if adapters.drafting else 0
        self._drafting = tensors_of(adapters.drafting, device, dtype) if adapters.drafting else {}

    def hidden(
        self, tokens: Tensor, attend: Attend, kernels: Kernels = TORCH, may_have_masks: bool = True
    ) -> Tensor:
        """tokens: [rows], as in a `Batch` -> [rows, width]. No shape depends on their values."""
        llama, drafting = self.llama, self._drafting
        if not (drafting and may_have_masks):
            return llama.hidden(llama.embed(tokens), attend, {}, kernels)
        is_mask = tokens < 0
        low_ranks = {
            name: LowRank(drafting[f"{name}.down"], drafting[f"{name}.up"], is_mask)
            for name in llama.weights
        }
        masks = drafting["embeddings"].index_select(0, (-1 - tokens).clamp(min=0))
        embedded = torch.where(is_mask[:, None], masks, llama.embed(tokens.clamp(min=0)))
        return llama.hidden(embedded, attend, low_ranks, kernels)


def tensors_of(
    adapter: CausalAdapter, device: torch.device, dtype: torch.dtype
) -> dict[str, Tensor]:
    arrays = {"embeddings": adapter.embeddings}
    for name in adapter.projections:
        arrays[f"{name}.down"], arrays[f"{name}.up"] = adapter.factors(name)
    return {
        name: torch.tensor(array, device=device, dtype=dtype).contiguous()
        for name, array in arrays.items()
    }
