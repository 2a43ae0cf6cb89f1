"""A Llama-family forward pass for training: on packs, with gradients, one compiled layer for all.

`models/llama.py` is its reference. That one compiles only as a whole, which takes minutes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from midspan.engine.models.causal_adapter import CausalAdapter
from midspan.engine.models.causal_model import TorchWeights
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.families import FUSED_PROJECTIONS, rope_theta
from midspan.engine.models.llama import NORMS
from midspan.engine.models.llama_weights import EMBEDDING, HEAD, LlamaWeights
from midspan.engine.training.causal.visibility import Visibility, attend, banded, dense, tiled
from midspan.kernels.linear import Linear, Packer

MIN_ROWS_TO_MERGE = 4096
"""From here on, adding the factors to the weights costs less than another pass over the rows."""

Function = TypeVar("Function", bound=Callable[..., Any])
KeysValues = tuple[Tensor, Tensor]
"""Of one layer. Each is [packs, KV heads, rows, head_dim]."""


@dataclass(frozen=True)
class Route:
    device: torch.device
    dtype: torch.dtype = torch.float32
    compiles: bool = False
    pack: Packer | None = None
    """For the rows that need no gradient."""

    def compiled(self, function: Function) -> Function:
        return torch.compile(function, dynamic=False) if self.compiles else function  # type: ignore[return-value]

    def tensor(self, array: np.ndarray) -> Tensor:
        """The host does not wait for the copy."""
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        if self.device.type != "cuda":
            return tensor.to(self.device)
        return tensor.pin_memory().to(self.device, non_blocking=True)


class Projection(NamedTuple):
    weight: Tensor
    bias: Tensor | None
    packed: Linear | None
    down: Tensor | None = None
    up: Tensor | None = None


class Layer(NamedTuple):
    projections: Sequence[Projection]
    norms: Sequence[Tensor]
    """In the order of NORMS. Most families lack the last two."""
    heads: int
    head_dim: int
    eps: float


class Network:
    def __init__(
        self, checkpoint: Checkpoint, route: Route, filling: CausalAdapter | None = None
    ) -> None:
        self.route, config = route, checkpoint.config
        weights = TorchWeights(LlamaWeights(checkpoint, filling), route.device, route.dtype)
        with checkpoint.reading():
            self.embedding = weights[EMBEDDING]
            self.is_tied = config.get("tie_word_embeddings", False) and HEAD not in weights
            self.head = self.embedding if self.is_tied else weights[HEAD]
            self._norm = weights["model.norm.weight"]
            self._layers = [
                read_layer(weights, f"model.layers.{index}", config, route.pack)
                for index in range(config["num_hidden_layers"])
            ]
        heads, head_dim = self._layers[0].heads, self._layers[0].head_dim
        self._groups = heads // (config.get("num_key_value_heads") or heads)
        exponents = torch.arange(0, head_dim, 2, device=route.device) / head_dim
        self._frequencies = rope_theta(config) ** -exponents
        self._run_layer = route.compiled(run_layer)

    def visibility(self, spans: Tensor, keys: int, is_tiled: bool = True) -> Visibility:
        """spans: [spans, 2 (start, stop), packs, rows]"""
        if is_tiled and self.route.compiles:
            return tiled(spans, keys)
        form = banded if is_tiled and self.route.device.type == "cpu" else dense
        return form(spans, keys, self._groups, self.route.dtype)

    def hidden(
        self,
        stream: Tensor,
        positions: Tensor,
        visibility: Visibility,
        factors: Mapping[str, Tensor] | None = None,
        cache: Sequence[KeysValues] = (),
        slots: Tensor | None = None,
    ) -> tuple[Tensor, list[KeysValues]]:
        """The rows' keys go into the `cache` at `slots`, or else count as coming after it.

        stream: [packs, rows, width], embedded. positions, slots: [packs, rows]
        returns: [packs, rows, width], normalised; and the rows' own keys and values
        """
        angles = positions[..., None, None] * self._frequencies
        cos, sin, stored = angles.cos(), angles.sin(), []
        for index, frozen in enumerate(self._layers):
            layer = adapted(frozen, f"layers.{index}", factors) if factors else frozen
            cached = cache[index] if cache else None
            stream, keys, values = self._run_layer(
                stream, layer, cos, sin, visibility, cached, slots
            )
            stored.append((keys, values))
        eps = self._layers[0].eps
        return functional.rms_norm(stream, list(self._norm.shape), self._norm, eps), stored


def read_layer(
    weights: TorchWeights, name: str, config: Mapping[str, Any], pack: Packer | None
) -> Layer:
    projections = []
    for _, parts in FUSED_PROJECTIONS:
        weight = torch.cat([weights[f"{name}.{part}.weight"] for part in parts])
        has_bias = f"{name}.{parts[0]}.bias" in weights
        bias = torch.cat([weights[f"{name}.{part}.bias"] for part in parts]) if has_bias else None
        projections.append(Projection(weight, bias, pack(weight, bias) if pack else None))
    norms = [weights[key] for norm in NORMS if (key := f"{name}.{norm}.weight") in weights]
    heads = config["num_attention_heads"]
    head_dim = config.get("head_dim") or config["hidden_size"] // heads
    return Layer(projections, norms, heads, head_dim, config["rms_norm_eps"])


def adapted(layer: Layer, name: str, factors: Mapping[str, Tensor]) -> Layer:
    projections = [
        projection._replace(down=factors[f"{name}.{kind}.down"], up=factors[f"{name}.{kind}.up"])
        for (kind, _), projection in zip(FUSED_PROJECTIONS, layer.projections, strict=True)
    ]
    return layer._replace(projections=projections)


def run_layer(
    stream: Tensor,
    layer: Layer,
    cos: Tensor,
    sin: Tensor,
    visibility: Visibility,
    cached: KeysValues | None,
    slots: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    qkv, out, gate_up, down = layer.projections
    by_head = project(normalised(stream, layer.norms[0], layer.eps), qkv)
    by_head = by_head.unflatten(-1, (-1, layer.head_dim))
    kv_heads = (by_head.shape[2] - layer.heads) // 2
    queries, keys, values = by_head.split([layer.heads, kv_heads, kv_heads], 2)
    if len(layer.norms) == len(NORMS):
        queries = normalised(queries, layer.norms[2], layer.eps)
        keys = normalised(keys, layer.norms[3], layer.eps)
    queries = rotated(queries, cos, sin).transpose(1, 2)
    keys = rotated(keys, cos, sin).transpose(1, 2).contiguous()
    values = values.transpose(1, 2).contiguous()

    seen = keys, values
    if cached is not None and slots is not None:
        places = slots[:, None, :, None].expand_as(keys)
        seen = cached[0].scatter_(2, places, keys), cached[1].scatter_(2, places, values)
    elif cached is not None:
        seen = torch.cat([cached[0], keys], 2), torch.cat([cached[1], values], 2)
    stream = stream + project(attend(queries, *seen, visibility).transpose(1, 2).flatten(2), out)

    gate, inner = project(normalised(stream, layer.norms[1], layer.eps), gate_up).chunk(2, -1)
    return stream + project(functional.silu(gate) * inner, down), keys.detach(), values.detach()


def project(rows: Tensor, projection: Projection) -> Tensor:
    weight, bias, packed, down, up = projection
    if down is None or up is None:
        if packed is None:
            return functional.linear(rows, weight, bias)
        return packed(rows.flatten(0, 1)).view(*rows.shape[:2], -1)
    down, up = down.to(rows.dtype), up.to(rows.dtype)
    if rows.shape[0] * rows.shape[1] >= MIN_ROWS_TO_MERGE:
        return functional.linear(rows, torch.addmm(weight, up.T, down.T), bias)
    return functional.linear(rows, weight, bias) + rows @ down @ up


def normalised(rows: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = rows.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(rows.dtype)


def rotated(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = vectors.float().chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(vectors.dtype)
