"""What the torch models have in common.

A model owns its weights and the arithmetic within a row. Who sees whom, positions and caches
belong to the `Attend` that the caller passes in.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama_weights import LlamaWeights
from midspan.kernels.rotary import Rotation

Attend = Callable[[int, Tensor, Tensor], Tensor]
"""(layer, queries [heads, rows, head_dim], keys and values [2, kv heads, rows, head_dim]),
neither rotated yet -> [heads, rows, head_dim]"""


@dataclass(frozen=True)
class TorchWeights:
    """A checkpoint's tensors by name, on the device and in the type to run in."""

    weights: LlamaWeights
    device: torch.device | str
    dtype: torch.dtype

    def __contains__(self, name: str) -> bool:
        return name in self.weights

    def __getitem__(self, name: str) -> Tensor:
        return torch.from_numpy(self.weights[name]).to(self.device, self.dtype)


def token_tables(checkpoint: Checkpoint, device: torch.device | str) -> tuple[Tensor, Tensor]:
    """returns: each token's rank and kind, int32 [vocab]"""
    ranks, kinds = checkpoint.vocabulary.ranks, checkpoint.token_kinds
    return torch.tensor(ranks).to(device, torch.int32), torch.tensor(kinds).to(device, torch.int32)


class Reach(NamedTuple):
    """One layer's rotary base, and how far it attends."""

    theta: float
    max_distance: float = math.inf


@dataclass(frozen=True)
class Geometry:
    """The shape of a model's attention, and where it runs."""

    reaches: tuple[Reach, ...]
    kv_heads: int
    head_dim: int
    device: torch.device
    dtype: torch.dtype

    def rotation(self, reach: Reach, positions: Tensor) -> Rotation:
        return Rotation.at(positions, reach.theta, self.head_dim, self.dtype)

    def empty_cache(self, tokens: int) -> Tensor:
        """returns: [layers, 2 (keys, values), kv heads, tokens, head_dim]"""
        shape = (len(self.reaches), 2, self.kv_heads, tokens, self.head_dim)
        return torch.empty(shape, device=self.device, dtype=self.dtype)
