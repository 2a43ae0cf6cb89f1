"""A set of kernels that can stand in for each other. The defaults are the torch references."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from midspan.kernels import choices, packed, rowwise


@dataclass(frozen=True)
class Kernels:
    name: str = "torch"
    add_norm: Callable[[Tensor, Tensor | None, Tensor, float, bool], tuple[Tensor, Tensor]] = (
        rowwise.add_norm
    )
    gated: Callable[[Tensor, rowwise.Activation], Tensor] = rowwise.gated
    rotate_and_store: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor, float], Tensor] = (
        packed.rotate_and_store
    )
    packed_attention: Callable[[Tensor, Tensor, Tensor, Tensor, int | None], Tensor] = (
        packed.packed_attention
    )
    top_tokens: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] = choices.top_tokens
    commit: Callable[[Tensor, Tensor, Tensor], None] = choices.commit


TORCH = Kernels()
