"""The engine's own Llama, run on packs."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from midspan.engine.models.causal_adapter import CausalAdapter
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama import Llama
from midspan.engine.models.llama_weights import LlamaWeights
from midspan.engine.models.model import TorchWeights
from midspan.engine.training.attention import TILE, AttentionMask, attend, banded, dense, tiled
from midspan.engine.training.device_config import DeviceConfig
from midspan.kernels.projection import LowRank
from midspan.kernels.rotary import Rotation


class Network:
    """Its KV cache is one tensor: [layers, 2 (keys, values), packs, KV heads, rows, head_dim]."""

    def __init__(
        self, base: Checkpoint, config: DeviceConfig, filling: CausalAdapter | None = None
    ) -> None:
        self.base, self.config = base, config
        weights = TorchWeights(LlamaWeights(base, filling), config.device, config.dtype)
        with base.reading():
            self.llama = Llama(base.config, weights)
        self._attend = torch.compile(attend, dynamic=False) if config.compiles else attend

    def empty_cache(self, packs: int, rows: int) -> Tensor:
        shape, layers = self.llama.geometry, self.base.config["num_hidden_layers"]
        size = layers, 2, packs, shape.kv_heads, rows, shape.head_dim
        return torch.zeros(size, device=shape.device, dtype=shape.dtype)

    def run_text(
        self, tokens: Tensor, positions: Tensor, spans: Tensor, cache: Tensor, slots: Tensor
    ) -> Tensor:
        """Runs frozen rows, and stores their keys and values in `cache` at `slots`.

        tokens, positions, slots: [packs, rows] -> [packs, rows, width]
        """
        rotation, mask = self._rotation(positions), self._mask(spans, cache.shape[-2])

        def attend_cached(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            queries, own = by_pack(queries, keys_values, rotation)
            cache[layer].scatter_(3, slots[:, None, :, None].expand_as(own), own)
            return self._attention(queries, cache[layer], mask)

        hidden = self.llama.hidden(self.llama.embed(tokens.flatten()), attend_cached, {})
        return hidden.view(*tokens.shape, -1)

    def run_masks(
        self,
        adapter: Mapping[str, Tensor],
        numbers: Tensor,
        positions: Tensor,
        spans: Tensor,
        cache: Tensor,
    ) -> Tensor:
        """Runs mask rows through the adapter. In `spans`, they come after the rows of `cache`.

        numbers (of each mask in its block), positions: [packs, masks] -> [packs * masks, width]
        """
        rotation, dtype = self._rotation(positions), self.config.dtype
        mask = self._mask(spans, cache.shape[-2] + numbers.shape[1])

        def attend_after_text(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            queries, own = by_pack(queries, keys_values, rotation)
            return self._attention(queries, torch.cat([cache[layer], own], 3), mask)

        weights = {name: tensor.to(dtype) for name, tensor in adapter.items()}
        every_row = torch.ones_like(numbers.flatten(), dtype=torch.bool)
        low_ranks = {
            name: LowRank(weights[f"{name}.down"], weights[f"{name}.up"], every_row)
            for name in self.base.projection_shapes
        }
        embedded = functional.embedding(numbers.flatten(), weights["embeddings"])
        return self.llama.hidden(embedded, attend_after_text, low_ranks)

    def _attention(self, queries: Tensor, keys_values: Tensor, mask: AttentionMask) -> Tensor:
        """returns: [heads, packs * rows, head_dim], as the model lays rows out"""
        keys, values = keys_values
        return self._attend(queries, keys, values, mask).transpose(0, 1).flatten(1, 2)

    def _rotation(self, positions: Tensor) -> Rotation:
        geometry = self.llama.geometry
        return geometry.rotation(geometry.reaches[0], positions[:, None])

    def _mask(self, spans: Tensor, keys: int) -> AttentionMask:
        has_tiles = spans.shape[-1] >= TILE
        if has_tiles and self.config.compiles:
            return tiled(spans, keys)
        form = banded if has_tiles and self.config.device.type == "cpu" else dense
        groups = self.base.config["num_attention_heads"] // self.llama.geometry.kv_heads
        return form(spans, keys, groups, self.config.dtype)


def by_pack(queries: Tensor, keys_values: Tensor, rotation: Rotation) -> tuple[Tensor, Tensor]:
    """Rotates and regroups: [..., heads, packs * rows, dim] -> [..., packs, heads, rows, dim]"""
    queries, keys, values = (
        vectors.unflatten(1, (len(rotation.cos), -1)).transpose(0, 1)
        for vectors in (queries, *keys_values)
    )
    return rotation(queries), torch.stack([rotation(keys), values])
