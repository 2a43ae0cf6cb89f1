"""ModernBERT's forward pass."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.model import Attend, Factors, Model, Reach, low_rank
from midspan.kernels.reference import Projection, project

PROJECTIONS = ("attn.Wqkv", "attn.Wo", "mlp.Wi", "mlp.Wo")


class ModernBert(Model):
    """A pre-norm encoder with gated MLPs, in which most layers attend only nearby."""

    def __init__(self, checkpoint: Checkpoint, device: str, dtype: torch.dtype) -> None:
        super().__init__(checkpoint, device, dtype)

        def read(name: str) -> Tensor:
            return self.tensor(checkpoint.tensors[name].read())

        with checkpoint.reading():
            config = checkpoint.config
            self.reaches, self.kv_heads = reaches_of(config), config["num_attention_heads"]
            layers = [f"layers.{index}" for index in range(len(self.reaches))]
            norms = ["embeddings.norm", "final_norm", "head.norm"]
            norms += [f"{layer}.attn_norm" for layer in layers[1:]]
            norms += [f"{layer}.mlp_norm" for layer in layers]
            names = [f"{layer}.{part}" for layer in layers for part in PROJECTIONS] + ["head.dense"]
            self._weights = {name: read(weight_key(name)) for name in [*norms, *names]}
            self._embedding = read("model.embeddings.tok_embeddings.weight")
            is_tied = config.get("tie_word_embeddings", True)
            self._head = self._embedding if is_tied else read("decoder.weight")
            self._head_bias = read("decoder.bias") if config.get("decoder_bias", True) else None
            self.head_dim = self._embedding.shape[1] // self.kv_heads
        self._eps = config.get("norm_eps", 1e-5)
        self.projection_shapes = {name: self._weights[name].shape for name in names}

    def hidden(self, tokens: Tensor, attend: Attend, adapter: Factors) -> Tensor:
        """tokens: [rows] -> [rows, width]"""
        stream = self._norm("embeddings.norm", self._embedding.index_select(0, tokens))
        for index in range(len(self.reaches)):
            layer = f"layers.{index}"
            normed = self._norm(f"{layer}.attn_norm", stream) if index else stream
            fused = self._project(f"{layer}.attn.Wqkv", normed, adapter)
            qkv = fused.view(len(stream), 3, self.kv_heads, -1).permute(1, 2, 0, 3)
            attended = attend(index, qkv[0], qkv[1:]).transpose(0, 1).flatten(1)
            stream = stream + self._project(f"{layer}.attn.Wo", attended, adapter)

            normed = self._norm(f"{layer}.mlp_norm", stream)
            gates, ups = self._project(f"{layer}.mlp.Wi", normed, adapter).chunk(2, -1)
            inner = functional.gelu(gates) * ups
            stream = stream + self._project(f"{layer}.mlp.Wo", inner, adapter)
        return self._norm("final_norm", stream)

    def logits(self, hidden: Tensor, adapter: Factors) -> Tensor:
        """hidden: [rows, width] -> [rows, vocab]"""
        dense = functional.gelu(self._project("head.dense", hidden, adapter))
        return functional.linear(self._norm("head.norm", dense), self._head, self._head_bias)

    def _project(self, name: str, rows: Tensor, adapter: Factors) -> Tensor:
        term = low_rank(adapter, name, self.every_row)
        return project(rows, Projection(None, self._weights[name], low_rank=term))

    def _norm(self, name: str, rows: Tensor) -> Tensor:
        return functional.layer_norm(rows, [rows.shape[1]], self._weights[name], eps=self._eps)


def weight_key(name: str) -> str:
    return f"{name}.weight" if name.startswith("head.") else f"model.{name}.weight"


def reaches_of(config: Mapping[str, Any]) -> tuple[Reach, ...]:
    """Each layer's reach, from a config as transformers 4 or 5 writes it."""
    rope = config.get("rope_parameters") or {}
    whole = Reach(
        rope.get("full_attention", {}).get("rope_theta") or config.get("global_rope_theta", 160e3)
    )
    local = Reach(
        rope.get("sliding_attention", {}).get("rope_theta") or config.get("local_rope_theta", 10e3),
        config.get("local_attention", 128) // 2,
    )
    if kinds := config.get("layer_types"):
        return tuple(whole if kind == "full_attention" else local for kind in kinds)
    period = config.get("global_attn_every_n_layers", 3)
    return tuple(local if i % period else whole for i in range(config["num_hidden_layers"]))
