"""Attention of a hole's rows over a cached context and over each other."""

import torch
from torch import Tensor


def hole_attention(
    queries: Tensor, before: Tensor, after: Tensor, own: Tensor, own_is_after: Tensor, bias: Tensor
) -> Tensor:
    """Attend without copying the context, and without moving the suffix as the hole grows.

    Rotary attention depends on distances alone. So each query comes rotated twice, once for its
    distance from the prefix and once for its distance from the suffix, and rows that assume
    different hole lengths can share one cache.

    queries: [2 (for before, for after), heads, rows, head_dim]
    before, after, own: [2 (keys, values), kv heads, tokens, head_dim], keys already rotated
    own_is_after: [own tokens], true where a key was rotated to stand with the suffix
    bias: [rows, before + after + own tokens], 0 or -inf
    returns: [heads, rows, head_dim]
    """
    (_, heads, rows, head_dim), dtype = queries.shape, queries.dtype
    if dtype != torch.float32:  # Too coarse for the scores of models with large key biases.
        queries, before, after, own = (part.float() for part in (queries, before, after, own))
    # Heads that share keys are stacked as more rows.
    for_before, for_after = queries.reshape(2, own.shape[1], -1, head_dim)
    own_keys = own[0].mT
    own_scores = torch.where(own_is_after, for_after.bmm(own_keys), for_before.bmm(own_keys))
    scores = torch.cat([for_before.bmm(before[0].mT), for_after.bmm(after[0].mT), own_scores], -1)
    weights = bias.add(scores.view(heads, rows, -1), alpha=head_dim**-0.5).softmax(-1)
    on_before, on_after, on_own = weights.view_as(scores).split_with_sizes(
        [before.shape[2], after.shape[2], own.shape[2]], -1
    )
    attended = on_own.bmm(own[1]).baddbmm_(on_before, before[1]).baddbmm_(on_after, after[1])
    return attended.view(heads, rows, head_dim).to(dtype)
