"""Who sees whom, from a few spans of keys for each row, in the form that a device attends by."""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, flex_attention

TILE = 128


class Band(NamedTuple):
    """Neighbouring rows, and only the keys that some of them see."""

    keys: Tensor
    bias: Tensor


Visibility = BlockMask | Tensor | list[Band]


def dense(spans: Tensor, keys: int, groups: int, dtype: torch.dtype) -> Tensor:
    """The reference. `groups` query heads share each KV head.

    spans: [spans, 2 (start, stop), packs, rows] -> a bias [packs, 1, groups * rows, keys]
    """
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
    """For flex attention, which skips the tiles that no row sees. Sizes are multiples of TILE."""
    bounds = [(start.clone(), stop.clone()) for start, stop in spans]

    def sees(pack: Tensor, head: Tensor, row: Tensor, key: Tensor) -> Tensor:
        within: list[Tensor] = [(a[pack, row] <= key) & (key < b[pack, row]) for a, b in bounds]
        return reduce(Tensor.bitwise_or, within)

    edges = torch.arange(0, keys, TILE, device=spans.device)
    starts, stops = spans.unflatten(-1, (-1, TILE))[..., None].unbind(1)
    is_touched = ((starts < edges + TILE) & (edges < stops) & (starts < stops)).any(0).any(2)
    is_whole = ((starts <= edges) & (edges + TILE <= stops)).any(0).all(2)
    return BlockMask.from_kv_blocks(
        *listed(is_touched & ~is_whole), *listed(is_whole), BLOCK_SIZE=TILE, mask_mod=sees
    )


def listed(tiles: Tensor) -> tuple[Tensor, Tensor]:
    """tiles: bool [packs, row tiles, key tiles] -> how many each row has, and their indices"""
    tiles = tiles[:, None].int()
    return tiles.sum(-1).int(), tiles.argsort(dim=-1, descending=True, stable=True).int()


def attend(queries: Tensor, keys: Tensor, values: Tensor, visibility: Visibility) -> Tensor:
    """queries: [packs, heads, rows, head_dim]. keys, values: [packs, KV heads, keys, head_dim]"""
    if isinstance(visibility, BlockMask):
        attended: Tensor = flex_attention(
            queries, keys, values, block_mask=visibility, enable_gqa=True
        )
        return attended
    if isinstance(visibility, list):
        bands = [
            attend(rows, keys.index_select(2, seen), values.index_select(2, seen), bias)
            for rows, (seen, bias) in zip(queries.split(TILE, 2), visibility, strict=True)
        ]
        return torch.cat(bands, 2)
    # As further rows, a group's heads read their keys once.
    grouped = queries.reshape(*keys.shape[:2], -1, queries.shape[-1])
    attended = functional.scaled_dot_product_attention(grouped, keys, values, visibility)
    return attended.reshape(queries.shape)
