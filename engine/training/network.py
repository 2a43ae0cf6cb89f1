"""The engine's own Llama, run on packs of rows, in the way that suits the device.

Each row sees a few spans of keys: [spans of a row, 2 (start, stop), packs, rows]
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

from midspan.engine.models.causal_adapter import Adapters, CausalAdapter
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama import Llama
from midspan.engine.models.model import Attend, Factors
from midspan.engine.runner.backend_config import FIRST_AMPERE, Hardware

GPU_STEP_ROWS = 32_768
DENSE_ROWS = 1024
"""The rows of a pack without flex attention, where the cost grows with their square."""
USED_MEMORY_SHARE = 0.7
TILE = 128

Band = tuple[Tensor, Tensor]
"""For a tile of neighbouring rows: the indices of the keys that they see, and their bias."""
AttentionMask = BlockMask | Tensor | list[Band]


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device
    dtype: torch.dtype = torch.float32
    rows_per_pack: int = DENSE_ROWS
    packs_per_pass: int = 1
    default_step_rows: int = DENSE_ROWS
    compiles: bool = False
    """Whether attention and the loss are compiled, which flex attention needs."""

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)

    def passes(self, packs: int) -> list[slice]:
        return [slice(n, n + self.packs_per_pass) for n in range(0, packs, self.packs_per_pass)]


def choose_config(hardware: Hardware, base: Checkpoint) -> DeviceConfig:
    if not hardware.card:
        return DeviceConfig(torch.device("mps" if hardware.has_mps else "cpu"))
    device, has_bf16 = torch.device("cuda"), hardware.card.capability >= FIRST_AMPERE
    dtype = torch.bfloat16 if has_bf16 else torch.float32
    compiles = has_bf16 and hardware.has_triton
    # An estimate: each projection's input and output and two rows of logits, all held twice.
    activations = sum(map(sum, base.projection_shapes.values())) + 2 * base.config["vocab_size"]
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    spare_bytes = total_bytes * USED_MEMORY_SHARE - 4 * base.parameters
    pass_rows = int(min(GPU_STEP_ROWS, spare_bytes / (2 * activations * dtype.itemsize)))
    rows = next((rows for rows in (4096, 2048) if compiles and rows <= pass_rows), DENSE_ROWS)
    return DeviceConfig(device, dtype, rows, max(1, pass_rows // rows), GPU_STEP_ROWS, compiles)


class Network:
    """Its KV cache is one tensor: [layers, 2 (keys, values), packs, KV heads, rows, head_dim]."""

    def __init__(
        self, base: Checkpoint, config: DeviceConfig, filling: CausalAdapter | None = None
    ) -> None:
        self.base, self.config = base, config
        self.llama = Llama(base, config.device, config.dtype, Adapters(filling=filling))
        self._attend = torch.compile(attend, dynamic=False) if config.compiles else attend

    def empty_cache(self, packs: int, rows: int) -> Tensor:
        llama = self.llama
        size = len(llama.reaches), 2, packs, llama.kv_heads, rows, llama.head_dim
        return torch.zeros(size, device=llama.device, dtype=llama.dtype)

    def run_text(
        self, tokens: Tensor, positions: Tensor, spans: Tensor, cache: Tensor, slots: Tensor
    ) -> Tensor:
        """Runs frozen rows, and stores their keys and values in `cache` at `slots`.

        tokens, positions, slots: [packs, rows] -> [packs, rows, width]
        """

        def stored(layer: int, own: Tensor) -> Tensor:
            return cache[layer].scatter_(3, slots[:, None, :, None].expand_as(own), own)

        attention = self._attention(positions, self._mask(spans, cache.shape[-2]), stored)
        return self.llama.hidden(tokens.flatten(), attention, {}).view(*tokens.shape, -1)

    def run_masks(
        self, adapter: Factors, numbers: Tensor, positions: Tensor, spans: Tensor, cache: Tensor
    ) -> Tensor:
        """Runs mask rows through the adapter. In `spans`, they come after the rows of `cache`.

        numbers (of each mask in its block), positions: [packs, masks] -> [packs * masks, width]
        """
        mask = self._mask(spans, cache.shape[-2] + numbers.shape[1])
        attention = self._attention(positions, mask, lambda n, own: torch.cat([cache[n], own], 3))
        adapter = {name: tensor.to(self.config.dtype) for name, tensor in adapter.items()}
        return self.llama.hidden(-1 - numbers.flatten(), attention, adapter)

    def _attention(
        self, positions: Tensor, mask: AttentionMask, with_cached: Callable[[int, Tensor], Tensor]
    ) -> Attend:
        """`with_cached` joins a layer's new keys and values to its cached ones."""
        rotate = self.llama.rotation(positions[:, None])

        def attend_by_pack(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
            # [heads, packs * rows, head_dim] -> [packs, heads, rows, head_dim]
            queries, keys, values = (
                vectors.unflatten(1, positions.shape).transpose(0, 1)
                for vectors in (queries, *keys_values)
            )
            keys, values = with_cached(layer, torch.stack([rotate(keys), values]))
            return self._attend(rotate(queries), keys, values, mask).transpose(0, 1).flatten(1, 2)

        return attend_by_pack

    def _mask(self, spans: Tensor, keys: int) -> AttentionMask:
        has_tiles = spans.shape[-1] >= TILE
        if has_tiles and self.config.compiles:
            return tiled(spans, keys)
        form = banded if has_tiles and self.config.device.type == "cpu" else dense
        return form(spans, keys, self.llama.heads // self.llama.kv_heads, self.config.dtype)


def dense(spans: Tensor, keys: int, groups: int, dtype: torch.dtype) -> Tensor:
    """The reference. `groups` query heads share a KV head. -> [packs, 1, groups * rows, keys]"""
    places = torch.arange(keys, device=spans.device, dtype=spans.dtype)
    sees = ((spans[:, 0, ..., None] <= places) & (places < spans[:, 1, ..., None])).any(0)
    bias: Tensor = torch.full_like(sees, -torch.inf, dtype=dtype).masked_fill_(sees, 0)
    return bias.repeat(1, groups, 1)[:, None]


def banded(spans: Tensor, keys: int, groups: int, dtype: torch.dtype) -> list[Band]:
    """For CPUs: each tile of rows gathers only the keys that it sees, about a quarter of them."""
    biases = (dense(part, keys, groups, dtype) for part in spans.split(TILE, -1))
    seen = ((bias, (bias == 0).flatten(0, 2).any(0).nonzero()[:, 0]) for bias in biases)
    return [(places, bias[..., places]) for bias, places in seen]


def tiled(spans: Tensor, keys: int) -> BlockMask:
    """For flex attention, which skips the tiles that no row sees."""
    bounds = [(start.clone(), stop.clone()) for start, stop in spans]

    def sees(pack: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        within: list[Tensor] = [(a[pack, row] <= key) & (key < b[pack, row]) for a, b in bounds]
        return reduce(Tensor.bitwise_or, within)

    packs, rows = spans.shape[2:]
    return create_block_mask(sees, packs, None, rows, keys, spans.device, TILE)


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: AttentionMask) -> Tensor:
    """queries: [packs, heads, rows, head_dim]. keys, values: [packs, KV heads, keys, head_dim]"""
    if isinstance(mask, BlockMask):
        attended: Tensor = flex_attention(queries, keys, values, block_mask=mask, enable_gqa=True)
        return attended
    if isinstance(mask, list):
        bands = [
            attend(rows, keys.index_select(2, seen), values.index_select(2, seen), bias)
            for rows, (seen, bias) in zip(queries.split(TILE, 2), mask, strict=True)
        ]
        return torch.cat(bands, 2)
    # The heads of a group are laid out as further rows, so that their keys are read once.
    grouped = queries.reshape(*keys.shape[:2], -1, queries.shape[-1])
    attended = functional.scaled_dot_product_attention(grouped, keys, values, mask)
    return attended.reshape(queries.shape)
