"""A GPU pass's four kernels in plain torch. They specify those in `triton/`, and stand in for them.

No shape depends on data, so that a CUDA graph can replay them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

NEVER = 1
"""The kind of the tokens that have no probability at all, such as a mask."""
BLOCK_KEYS = 64
"""A row's sight of a block of keys is one int64, with the first key in its lowest bit."""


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
    """A matrix product and the arithmetic around it, in order. Every tensor is contiguous."""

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


class Rotation(NamedTuple):
    """Rotary position embedding, in the half-split form that Hugging Face checkpoints use."""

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


@dataclass(frozen=True)
class Sight:
    """Which keys each row sees."""

    spans: Tensor
    """int64 [3, rows]: first_block, stop_block, offset. A row sees no key outside those blocks, and
    its bits for block b are `lists[offset + b]`."""
    lists: Tensor
    """int64: the slots of all the keys, in whole blocks, and then the rows' bits."""
    max_keys: int
    """How many the reference reads, in whole blocks. Triton reads those that its rows see."""

    @cached_property
    def dense(self) -> tuple[Tensor, Tensor]:
        """returns: slots [max_keys], and bool [rows, max_keys]"""
        first_block, stop_block, offset = self.spans[..., None]
        blocks = torch.arange(self.max_keys // BLOCK_KEYS, device=offset.device)
        in_span = (blocks >= first_block) & (blocks < stop_block)
        octets = (self.lists[(offset + blocks) * in_span] * in_span).view(torch.uint8)
        shifts = torch.arange(8, dtype=torch.uint8, device=offset.device)
        visible = (octets[..., None] >> shifts & 1).flatten(1).bool()
        # Any other filler might be a slot that holds NaN, and 0 times NaN is NaN.
        return torch.where(visible.any(0), self.lists[: self.max_keys], self.lists[0]), visible


def rotate_to_slots(
    queries: Tensor, keys_values: Tensor, rotation: Rotation, cache: Tensor, slots: Tensor
) -> Tensor:
    """Write the rows' rotated keys and their values to `cache`, and return their rotated queries.

    queries: [heads, rows, head_dim]. keys_values: [2, kv heads, rows, head_dim]. Both may be views.
    rotation: float32 [rows, head_dim]. cache: [2, kv heads, all slots, head_dim]. slots: [rows]
    """
    keys = rotation(keys_values[0]).to(cache.dtype)
    cache.index_copy_(2, slots, torch.stack([keys, keys_values[1]]))
    return rotation(queries).to(cache.dtype)


def tree_attention(queries: Tensor, cache: Tensor, sight: Sight) -> Tensor:
    """queries and cache: as `rotate_to_slots` left them. returns: [heads, rows, head_dim]"""
    slots, visible = sight.dense
    # With a mask, torch's fused kernels take no grouped heads.
    keys, values = cache[:, None, :, slots].repeat_interleave(len(queries) // cache.shape[1], 2)
    return functional.scaled_dot_product_attention(queries[None], keys, values, visible)[0]


def top_logprobs(
    logits: Tensor, queries: Tensor, ranks: Tensor, kinds: Tensor, k: int, temperature: float = 0.0
) -> Tensor:
    """Natural logarithms, of the whole distribution less the kind NEVER.

    logits: [queries, vocab]. ranks, kinds: int32 [vocab]. k: a power of two
    queries: int64 [queries, 4]: first_rank, stop_rank, banned_kinds, target. A query allows the
        tokens whose rank is in that range, and whose kind shares no bit with `banned_kinds`
    returns: float32 [queries, 2 * k + 2]: the k likeliest allowed tokens, their logprobs (-inf
        where fewer are allowed), that of all allowed tokens together, and that of the target
    """
    first_rank, stop_rank, banned_kinds, target = queries.T[..., None]
    logprobs = logits.float().masked_fill(kinds & NEVER != 0, -torch.inf).log_softmax(-1)
    is_allowed = (ranks >= first_rank) & (ranks < stop_rank) & (kinds & banned_kinds.int() == 0)
    allowed = torch.where(is_allowed, logprobs, -torch.inf)
    scores = allowed
    if temperature:  # With Gumbel noise, the largest of any set is a sample from it.
        scores = allowed - temperature * torch.empty_like(allowed).exponential_().log()
    tokens = scores.topk(k).indices
    top, total = allowed.gather(1, tokens), allowed.logsumexp(-1, keepdim=True)
    return torch.cat([tokens.float(), top, total, logprobs.gather(1, target)], 1)


@dataclass(frozen=True)
class Kernels:
    project: Callable[[Tensor, Projection], Tensor]
    rotate_to_slots: Callable[[Tensor, Tensor, Rotation, Tensor, Tensor], Tensor]
    tree_attention: Callable[[Tensor, Tensor, Sight], Tensor]
    top_logprobs: Callable[[Tensor, Tensor, Tensor, Tensor, int], Tensor]


TORCH = Kernels(project, rotate_to_slots, tree_attention, top_logprobs)
