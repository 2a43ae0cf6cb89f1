"""The forward pass of Llama, Qwen2 and Qwen3, and so of the diffusion models made from them."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from midspan.engine.models.causal_adapter import NO_ADAPTERS, Adapters
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama_weights import EMBEDDING, FINAL_GAINS, HEAD, LlamaWeights
from midspan.engine.models.model import Attend, Factors, Model, Reach, low_rank
from midspan.kernels.reference import TORCH, Kernels, Norm, Projection


class Llama(Model):
    """Causal or bidirectional: that is up to the `Attend` it is given."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        device: torch.device | str,
        dtype: torch.dtype = torch.float32,
        adapters: Adapters = NO_ADAPTERS,
    ) -> None:
        super().__init__(checkpoint, device, dtype)
        with checkpoint.reading():
            weights = LlamaWeights(checkpoint, adapters)
            self._embedding = self.tensor(weights[EMBEDDING])
            self._layers = [self.tensors(weights.layer(index)) for index in range(weights.layers)]
            self._final_gains = self.tensor(weights[FINAL_GAINS])
            self._head = self.tensor(weights[HEAD]) if weights.head == HEAD else self._embedding
        self.reaches, self._eps = (Reach(weights.theta),) * weights.layers, weights.norm_eps
        self.heads, self.kv_heads = weights.heads, weights.kv_heads
        self.width, self.head_dim = weights.width, weights.head_dim
        self.drafting = self.tensors(adapters.drafting.in_float32()) if adapters.drafting else {}
        self.max_masks, self.projection_shapes = adapters.max_masks, checkpoint.projection_shapes

    def hidden(
        self, tokens: Tensor, attend: Attend, adapter: Factors, kernels: Kernels = TORCH
    ) -> Tensor:
        """tokens: [rows], as in a `Batch` -> [rows, width]. No shape depends on their values."""
        if "embeddings" in adapter:
            is_adapted = tokens < 0
            masks = functional.embedding((-1 - tokens).clamp(min=0), adapter["embeddings"])
            text = self._embedding.index_select(0, tokens.clamp(min=0))
            stream = torch.where(is_adapted[:, None], masks, text)
        else:
            is_adapted, stream = self.every_row, self._embedding.index_select(0, tokens)

        def project(index: int, name: str, rows: Tensor, **after: Any) -> Tensor:
            layer = self._layers[index]
            term = low_rank(adapter, f"layers.{index}.{name}", is_adapted)
            norm = Norm(layer[f"{name}.gains"], self._eps) if f"{name}.gains" in layer else None
            projection = Projection(norm, layer[name], layer.get(f"{name}.bias"), term, **after)
            return kernels.project(rows, projection)

        for index in range(len(self._layers)):
            attended = attend(index, *self._split_heads(index, project(index, "qkv", stream)))
            stream = project(index, "out", attended.transpose(0, 1).flatten(1), residual=stream)
            inner = project(index, "gate_up", stream, is_gated=True)
            stream = project(index, "down", inner, residual=stream)
        return functional.rms_norm(stream, [self.width], self._final_gains, self._eps)

    def logits(self, hidden: Tensor, adapter: Factors | None = None) -> Tensor:
        """hidden: [rows, width] -> [rows, vocab]. No adapter changes this family's head."""
        return functional.linear(hidden, self._head)

    def _split_heads(self, index: int, fused: Tensor) -> tuple[Tensor, Tensor]:
        """fused: [rows, all heads * head_dim] -> the two arguments of `Attend`"""
        by_head = fused.view(len(fused), -1, self.head_dim).transpose(0, 1)
        queries, keys_values = by_head.split([self.heads, 2 * self.kv_heads])
        keys_values = keys_values.unflatten(0, (2, self.kv_heads))
        if (gains := self._layers[index].get("head_gains")) is not None:
            queries = functional.rms_norm(queries, [self.head_dim], gains[0], self._eps)
            keys = functional.rms_norm(keys_values[0], [self.head_dim], gains[1], self._eps)
            keys_values = torch.stack([keys, keys_values[1]])
        return queries, keys_values
