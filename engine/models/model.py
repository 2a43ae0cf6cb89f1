"""What the torch models have in common.

A model owns its weights and the arithmetic within a row. Who sees whom, positions and caches
belong to the `Attend` that the caller passes in.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from midspan.engine.models.checkpoint import Checkpoint
from midspan.kernels.reference import LowRank, Rotation

Attend = Callable[[int, Tensor, Tensor], Tensor]
"""(layer, queries [heads, rows, head_dim], keys and values [2, kv heads, rows, head_dim]),
neither rotated yet -> [heads, rows, head_dim]"""
Factors = Mapping[str, Tensor]
"""An adapter, or empty for none: each projection's `NAME.down` and `NAME.up`. One that drafts also
has its masks' `embeddings`, and acts on masks alone."""


class Reach(NamedTuple):
    """One layer's rotary base, and how far it attends."""

    theta: float
    max_distance: float = math.inf


class Model:
    reaches: tuple[Reach, ...]
    kv_heads: int
    head_dim: int

    def __init__(self, checkpoint: Checkpoint, device: torch.device | str, dtype: torch.dtype):
        self.device, self.dtype = torch.device(device), dtype
        self.ranks = torch.tensor(checkpoint.vocabulary.ranks, dtype=torch.int32, device=device)
        self.kinds = torch.tensor(checkpoint.token_kinds, dtype=torch.int32, device=device)
        self.every_row = torch.ones(1, dtype=torch.bool, device=device)

    def tensors(self, arrays: Mapping[str, NDArray[Any]]) -> dict[str, Tensor]:
        """Copies the arrays to the model's device, in its type."""
        return {name: self.tensor(array) for name, array in arrays.items()}

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self.device, dtype=self.dtype).contiguous()

    def rotation(self, positions: Tensor, layer: int = 0) -> Rotation:
        return Rotation.at(positions, self.reaches[layer].theta, self.head_dim, self.dtype)

    def empty_cache(self, tokens: int) -> Tensor:
        """returns: [layers, 2 (keys, values), kv heads, tokens, head_dim]"""
        shape = (len(self.reaches), 2, self.kv_heads, tokens, self.head_dim)
        return torch.empty(shape, device=self.device, dtype=self.dtype)


def low_rank(adapter: Factors, name: str, is_adapted: Tensor) -> LowRank | None:
    return LowRank(adapter[f"{name}.down"], adapter[f"{name}.up"], is_adapted) if adapter else None
