"""Attention in which each row sees a few spans of keys, in the form that suits each device.

Throughout, spans: [spans of a row, 2 (start, stop), packs, rows]
"""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, create_block_mask, flex_attention

TILE = 128


class Band(NamedTuple):
    """For a tile of neighbouring rows: the indices of the keys that they see, and their bias."""

    keys: Tensor
    bias: Tensor


AttentionMask = BlockMask | Tensor | list[Band]


def dense(spans: Tensor, keys: int, groups: int, dtype: torch.dtype) -> Tensor:
    """The reference. `groups` query heads share a KV head. -> [packs, 1, groups * rows, keys]"""
    places = torch.arange(keys, device=spans.device, dtype=spans.dtype)
    sees = ((spans[:, 0, ..., None] <= places) & (places < spans[:, 1, ..., None])).any(0)
    bias: Tensor = torch.full_like(sees, -torch.inf, dtype=dtype).masked_fill_(sees, 0)
    return bias.repeat(1, groups, 1)[:, None]


def banded(spans: Tensor, keys: int, groups: int, dtype: torch.dtype) -> list[Band]:
    """For CPUs. A row sees about a quarter of a pack, and its neighbours see much the same."""
    biases = (dense(part, keys, groups, dtype) for part in spans.split(TILE, -1))
    seen = ((bias, (bias == 0).flatten(0, 2).any(0).nonzero()[:, 0]) for bias in biases)
    return [Band(places, bias[..., places]) for bias, places in seen]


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
