"""The forward pass of Llama, Qwen2 and Qwen3, and so of the diffusion models made from them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from midspan.engine.models.families import FUSED_PROJECTIONS, rope_theta
from midspan.engine.models.model import Attend, Geometry, Reach, TorchWeights
from midspan.kernels.projection import LowRank, Norm, Projection
from midspan.kernels.suite import TORCH, Kernels

NORMS = ("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm")


class Llama:
    """Causal or bidirectional: that is up to the `Attend` it is given."""

    def __init__(self, config: Mapping[str, Any], weights: TorchWeights) -> None:
        self._embedding = weights["model.embed_tokens.weight"]
        self._heads = config["num_attention_heads"]
        self.geometry = Geometry(
            (Reach(rope_theta(config)),) * config["num_hidden_layers"],
            config.get("num_key_value_heads") or self._heads,
            config.get("head_dim") or self._embedding.shape[1] // self._heads,
            self._embedding.device,
            self._embedding.dtype,
        )
        self._eps = config["rms_norm_eps"]
        self._norms = {"final": weights["model.norm.weight"]}
        self.weights: dict[str, Tensor] = {}
        """[outputs, inputs] of each projection that an adapter may change."""
        self._biases = {}
        for index in range(config["num_hidden_layers"]):
            layer = f"layers.{index}"
            for norm in NORMS:
                if (key := f"model.{layer}.{norm}.weight") in weights or norm.endswith("layernorm"):
                    self._norms[f"{layer}.{norm}"] = weights[key]
            for name, parts in FUSED_PROJECTIONS:
                keys = [f"model.{layer}.{part}" for part in parts]
                fused = f"{layer}.{name}"
                self.weights[fused] = torch.cat([weights[f"{key}.weight"] for key in keys])
                if f"{keys[0]}.bias" in weights:
                    self._biases[fused] = torch.cat([weights[f"{key}.bias"] for key in keys])

        # Some checkpoints say that the head is tied, and hold one of their own all the same.
        is_tied = config.get("tie_word_embeddings", False) and "lm_head.weight" not in weights
        self._head = self._embedding if is_tied else weights["lm_head.weight"]

    def embed(self, ids: Tensor) -> Tensor:
        return self._embedding.index_select(0, ids)

    def hidden(
        self,
        stream: Tensor,
        attend: Attend,
        low_ranks: Mapping[str, LowRank],
        kernels: Kernels = TORCH,
    ) -> Tensor:
        """stream: [rows, width], embedded -> [rows, width], normalised"""

        def project(name: str, rows: Tensor, norm: str = "", **after: Any) -> Tensor:
            before = Norm(self._norms[norm], self._eps) if norm else None
            parts = before, self.weights[name], self._biases.get(name), low_ranks.get(name)
            return kernels.project(rows, Projection(*parts, **after))

        for index in range(len(self.geometry.reaches)):
            layer = f"layers.{index}"
            fused = project(f"{layer}.qkv", stream, f"{layer}.input_layernorm")
            attended = attend(index, *self._split_heads(layer, fused)).transpose(0, 1).flatten(1)
            stream = project(f"{layer}.out", attended, residual=stream)

            norm = f"{layer}.post_attention_layernorm"
            inner = project(f"{layer}.gate_up", stream, norm, is_gated=True)
            stream = project(f"{layer}.down", inner, residual=stream)
        return functional.rms_norm(stream, [stream.shape[1]], self._norms["final"], self._eps)

    def logits(self, hidden: Tensor, low_ranks: Mapping[str, LowRank] | None = None) -> Tensor:
        """hidden: [rows, width] -> [rows, vocab]. No adapter changes this family's head."""
        return functional.linear(hidden, self._head)

    def _split_heads(self, layer: str, fused: Tensor) -> tuple[Tensor, Tensor]:
        """fused: [rows, all heads * head_dim] -> the two arguments of `Attend`"""
        kv_heads, head_dim = self.geometry.kv_heads, self.geometry.head_dim
        by_head = fused.view(len(fused), -1, head_dim).transpose(0, 1)
        queries, keys_values = by_head.split([self._heads, 2 * kv_heads])
        keys_values = keys_values.unflatten(0, (2, kv_heads))
        if (query_norm := self._norms.get(f"{layer}.self_attn.q_norm")) is not None:
            key_norm = self._norms[f"{layer}.self_attn.k_norm"]
            queries = functional.rms_norm(queries, [head_dim], query_norm, self._eps)
            keys = functional.rms_norm(keys_values[0], [head_dim], key_norm, self._eps)
            keys_values = torch.stack([keys, keys_values[1]])
        return queries, keys_values
