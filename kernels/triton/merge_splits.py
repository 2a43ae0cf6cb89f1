# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"
"""The second half of split attention: averaging the splits by their shares of the softmax."""

import triton
import triton.language as tl
from torch import Tensor

MAX_SPLITS = 16
BLOCK_ENTRIES = 512
"""Of one split. A thread then holds the same four entries of every split, and sums them alone."""


def merge_splits(parts: Tensor, log_totals: Tensor, attended: Tensor) -> None:
    """All three are contiguous, and lanes are as in `packed_attention`.

    parts: [splits, kv heads, lanes, head_dim], attention over each split's keys alone
    log_totals: [splits, kv heads, lanes], log2 of the denominator of each split's softmax
    attended: [rows, heads, head_dim], written
    """
    splits, kv_heads, lane_count, head_dim = parts.shape
    block_dim = triton.next_power_of_2(head_dim)
    block_lanes = triton.cdiv(BLOCK_ENTRIES, block_dim)
    _merge_kernel[triton.cdiv(lane_count, block_lanes), kv_heads](
        parts,
        log_totals,
        attended,
        splits,
        lane_count,
        attended.shape[1] // kv_heads,
        head_dim=head_dim,
        block_dim=block_dim,
        block_lanes=block_lanes,
        block_splits=MAX_SPLITS,
    )


@triton.jit(do_not_specialize=["splits", "lane_count", "sharers"])
def _merge_kernel(
    parts,
    log_totals,
    attended,
    splits,
    lane_count,
    sharers,
    head_dim: tl.constexpr,
    block_dim: tl.constexpr,
    block_lanes: tl.constexpr,
    block_splits: tl.constexpr,
):
    kv_head, kv_heads = tl.program_id(1), tl.num_programs(1)
    split = tl.arange(0, block_splits)[:, None]
    lanes = tl.program_id(0) * block_lanes + tl.arange(0, block_lanes)
    dims = tl.arange(0, block_dim)

    part = (split * kv_heads + kv_head) * lane_count + tl.minimum(lanes, lane_count - 1)[None, :]
    log_total = tl.load(log_totals + part, split < splits, float("-inf"))
    is_entry = (split < splits)[:, :, None] & (dims < head_dim)[None, None, :]
    mixed = tl.load(parts + part[:, :, None] * head_dim + dims[None, None, :], is_entry, 0.0)
    weights = tl.exp2(log_total - tl.max(log_total, 0)[None, :])
    merged = tl.sum(mixed * weights[:, :, None], 0) / tl.sum(weights, 0)[:, None]

    output = (lanes // sharers * kv_heads + kv_head) * sharers + lanes % sharers
    is_output = (lanes < lane_count)[:, None] & (dims < head_dim)[None, :]
    tl.store(attended + output[:, None] * head_dim + dims[None, :], merged, is_output)
