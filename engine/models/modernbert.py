"""ModernBERT's forward pass."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn import functional

from midspan.engine.models.model import Attend, Geometry, Reach, TorchWeights
from midspan.kernels.projection import LowRank, Projection, project

PROJECTIONS = ("attn.Wqkv", "attn.Wo", "mlp.Wi", "mlp.Wo")


class ModernBert:
    """A pre-norm encoder with gated MLPs, in which most layers attend only nearby."""

    def __init__(self, config: Mapping[str, Any], weights: TorchWeights) -> None:
        reaches = reaches_of(config)
        layers = [f"layers.{index}" for index in range(len(reaches))]
        self._embedding = weights["model.embeddings.tok_embeddings.weight"]
        heads, width = config["num_attention_heads"], self._embedding.shape[1]
        self.geometry = Geometry(
            reaches, heads, width // heads, self._embedding.device, self._embedding.dtype
        )

        self._eps = config.get("norm_eps", 1e-5)
        norms = ["embeddings.norm", "final_norm", "head.norm"]
        norms += [f"{layer}.attn_norm" for layer in layers[1:]]
        norms += [f"{layer}.mlp_norm" for layer in layers]
        self._norms = {name: weights[weight_key(name)] for name in norms}

        names = [f"{layer}.{part}" for layer in layers for part in PROJECTIONS] + ["head.dense"]
        self.weights = {name: weights[weight_key(name)] for name in names}
        """[outputs, inputs] of each projection that an adapter may change."""
        is_tied = config.get("tie_word_embeddings", True)
        self._head = self._embedding if is_tied else weights["decoder.weight"]
        self._head_bias = weights["decoder.bias"] if config.get("decoder_bias", True) else None

    def embed(self, ids: Tensor) -> Tensor:
        return self._norm("embeddings.norm", self._embedding.index_select(0, ids))

    def hidden(self, stream: Tensor, attend: Attend, low_ranks: Mapping[str, LowRank]) -> Tensor:
        """stream: [rows, width], embedded -> [rows, width], normalised"""
        for index in range(len(self.geometry.reaches)):
            layer = f"layers.{index}"
            normed = self._norm(f"{layer}.attn_norm", stream) if index else stream
            fused = self._project(f"{layer}.attn.Wqkv", normed, low_ranks)
            qkv = fused.view(len(stream), 3, self.geometry.kv_heads, -1).permute(1, 2, 0, 3)
            attended = attend(index, qkv[0], qkv[1:]).transpose(0, 1).flatten(1)
            stream = stream + self._project(f"{layer}.attn.Wo", attended, low_ranks)

            normed = self._norm(f"{layer}.mlp_norm", stream)
            gates, ups = self._project(f"{layer}.mlp.Wi", normed, low_ranks).chunk(2, -1)
            inner = functional.gelu(gates) * ups
            stream = stream + self._project(f"{layer}.mlp.Wo", inner, low_ranks)
        return self._norm("final_norm", stream)

    def logits(self, hidden: Tensor, low_ranks: Mapping[str, LowRank]) -> Tensor:
        """hidden: [rows, width] -> [rows, vocab]"""
        dense = functional.gelu(self._project("head.dense", hidden, low_ranks))
        return functional.linear(self._norm("head.norm", dense), self._head, self._head_bias)

    def _project(self, name: str, rows: Tensor, low_ranks: Mapping[str, LowRank]) -> Tensor:
        return project(rows, Projection(None, self.weights[name], low_rank=low_ranks.get(name)))

    def _norm(self, name: str, rows: Tensor) -> Tensor:
        return functional.layer_norm(rows, [rows.shape[1]], self._norms[name], eps=self._eps)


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
