"""A layer's matrix product, with all the arithmetic on either side of it."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional


class Norm(NamedTuple):
    gains: Tensor
    eps: float


class LowRank(NamedTuple):
    """Adds `inputs @ down @ up` to some rows."""

    down: Tensor
    """[inputs, rank]"""
    up: Tensor
    """[rank, outputs]"""
    is_adapted: Tensor
    """bool [rows]"""


class Projection(NamedTuple):
    """In the order in which they act. Every tensor is contiguous."""

    norm: Norm | None
    weight: Tensor
    """[outputs, inputs]"""
    bias: Tensor | None = None
    low_rank: LowRank | None = None
    is_gated: bool = False
    """By SiLU, which halves the outputs."""
    residual: Tensor | None = None


def project(rows: Tensor, projection: Projection) -> Tensor:
    """rows: [rows, inputs] -> [rows, outputs]"""
    norm, weight, bias, low_rank, is_gated, residual = projection
    if norm:
        rows = functional.rms_norm(rows, list(norm.gains.shape), *norm)
    outputs = functional.linear(rows, weight, bias)
    if low_rank:
        outputs.addmm_((rows @ low_rank.down).mul_(low_rank.is_adapted[:, None]), low_rank.up)
    if is_gated:
        gates, ups = outputs.chunk(2, -1)
        outputs = functional.silu(gates) * ups
    return outputs if residual is None else outputs.add_(residual)
