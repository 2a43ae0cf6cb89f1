"""A set of kernels that can stand in for each other. The defaults are the torch references."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from midspan.kernels import logprobs, projection, tree
from midspan.kernels.rotary import Rotation


@dataclass(frozen=True)
class Kernels:
    project: Callable[[Tensor, projection.Projection], Tensor] = projection.project
    rotate_to_slots: Callable[[Tensor, Tensor, Rotation, Tensor, Tensor], Tensor] = (
        tree.rotate_to_slots
    )
    tree_attention: Callable[[Tensor, Tensor, tree.Sight], Tensor] = tree.tree_attention
    top_logprobs: Callable[[Tensor, Tensor, Tensor, Tensor, int], Tensor] = logprobs.top_logprobs


TORCH = Kernels()
