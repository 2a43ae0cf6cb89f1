"""Rotary position embedding, in the half-split form that Hugging Face checkpoints use."""

from typing import NamedTuple, Self

import torch
from torch import Tensor


class Rotation(NamedTuple):
    """Turns vectors by their positions."""

    cos: Tensor
    signed_sin: Tensor

    @classmethod
    def at(cls, positions: Tensor, theta: float, head_dim: int, dtype: torch.dtype) -> Self:
        """positions: [..., rows], any sign."""
        exponents = torch.arange(0, head_dim, 2, device=positions.device) / head_dim
        # Some versions of torch upload a scalar base, which no CUDA graph can capture.
        angles = positions[..., None] * torch.full_like(exponents, theta) ** -exponents
        cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
        return cls(torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1))

    def __call__(self, vectors: Tensor) -> Tensor:
        """vectors: [..., rows, head_dim]."""
        swapped = vectors.roll(vectors.shape[-1] // 2, -1)
        return torch.addcmul(vectors * self.cos, swapped, self.signed_sin)
