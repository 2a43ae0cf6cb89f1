"""Attention over one preallocated cache, with every size that varies held in a tensor.

No shape depends on data and nothing is read back, so a pass can be captured in a CUDA graph.

    cache slots:  [0, blank_start) prefix | blank | [blank_stop, tokens) suffix | this pass's rows

`extent` is int32 [3]: blank_start, blank_stop, tokens.
`rows` is int32 [5, rows]: token, left, right, group, line_tokens_seen. A row stands at
`blank_start + left` as the prefix sees it, and at `blank_stop + right` as the suffix does. Keys in
group TAIL stand with the suffix, and all others with the prefix. A row sees prefix, suffix, TAIL,
the keys in group LINE whose `left` is below its `line_tokens_seen`, and any other group it is in.

With an extent of zeros this is a whole-sequence pass: bidirectional if the rows form one group,
causal if they are in LINE. Either way their keys end up where the next pass's context is.
"""

import torch
from torch import Tensor

from midspan.kernels.rotary import Rotation

TAIL = -1
LINE = -2


def rotate_and_store(
    queries: Tensor, keys_values: Tensor, cache: Tensor, rows: Tensor, extent: Tensor, theta: float
) -> Tensor:
    """Write the rows' rotated keys and their values to `cache`, from slot `tokens` on.

    queries: [heads, rows, head_dim]. keys_values: [2, kv heads, rows, head_dim]. Both may be views.
    cache: [2, kv heads, slots, head_dim]
    returns: the queries rotated [2 (for the prefix, for the suffix), heads, rows, head_dim]
    """
    _, left, right, group, _ = rows
    positions = torch.stack([extent[0] + left, extent[1] + right])
    key_positions = torch.where(group == TAIL, positions[1], positions[0])
    head_dim = queries.shape[-1]
    keys = Rotation.at(key_positions, theta, head_dim, queries.dtype)(keys_values[0])
    slots = extent[2] + torch.arange(rows.shape[1], device=rows.device)
    cache.index_copy_(2, slots, torch.stack([keys, keys_values[1]]))
    return Rotation.at(positions[:, None], theta, head_dim, queries.dtype)(queries)


def packed_attention(
    queries: Tensor, cache: Tensor, rows: Tensor, extent: Tensor, max_distance: int | None
) -> Tensor:
    """queries and cache: as `rotate_and_store` left them. returns: [heads, rows, head_dim]"""
    _, left, right, group, line_tokens_seen = rows
    blank_start, blank_stop, tokens = extent
    slots = torch.arange(cache.shape[2], device=cache.device)
    own = slots - tokens
    is_own = (own >= 0) & (own < rows.shape[1])
    _, key_left, key_right, key_group, _ = rows[:, own.clamp(0, rows.shape[1] - 1)]

    is_after = torch.where(is_own, key_group == TAIL, slots >= blank_stop)
    own_positions = torch.where(is_after, blank_stop + key_right, blank_start + key_left)
    sees_own = (key_group == TAIL) | torch.where(
        key_group == LINE, key_left < line_tokens_seen[:, None], key_group == group[:, None]
    )
    in_context = (slots < blank_start) | ((slots >= blank_stop) & (slots < tokens))
    visible = in_context | (is_own & sees_own)
    if max_distance is not None:
        positions = torch.where(is_after, blank_stop + right[:, None], blank_start + left[:, None])
        distances = positions - torch.where(is_own, own_positions, slots)
        visible &= distances.abs() <= max_distance

    keys, values = cache.float().repeat_interleave(queries.shape[1] // cache.shape[1], 1)
    for_before, for_after = queries.float() @ keys.mT * queries.shape[-1] ** -0.5
    scores = torch.where(is_after, for_after, for_before).masked_fill(~visible, -torch.inf)
    attended: Tensor = scores.softmax(-1) @ values
    return attended.to(queries.dtype)
