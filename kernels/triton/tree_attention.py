# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"
"""Flash attention that gathers its keys by slot, and reads who sees whom from bits.

A tile's lanes are (row, head) pairs that share one key head, so grouped heads read each key once
and a handful of rows still fills a matrix instruction. When the tiles are too few to fill the card,
several programs take a share of each tile's keys, and a second launch averages their results.

A tile walks the blocks from the first to the last that any of its rows sees, so it skips other
requests' keys and the causal future.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from midspan.kernels import reference
from midspan.kernels.triton.strides import MIN_DOT_SIZE, outer_strides

BLOCK_KEYS = tl.constexpr(reference.BLOCK_KEYS)
WARPS_WANTED = 8 * 132
"""What an H100's multiprocessors hold of these kernels at once."""
MAX_SPLITS = 16
NO_SCORE = tl.constexpr(-1e30)
"""Finite, so that a lane that has seen no key yet computes zeros rather than NaN."""
BLOCK_ENTRIES = 512
"""Of one split. A thread then holds the same four entries of every split, and sums them alone."""


def tree_attention(queries: Tensor, cache: Tensor, sight: reference.Sight) -> Tensor:
    """As `reference.tree_attention`, in one launch, or two if split.

    queries: [heads, rows, head_dim]. cache: [2, kv heads, slots, head_dim]
    returns: [heads, rows, head_dim], a view of [rows, heads, head_dim]
    """
    (heads, count, head_dim), kv_heads = queries.shape, cache.shape[1]
    block_dim = max(triton.next_power_of_2(head_dim), MIN_DOT_SIZE)
    block_lanes, block_keys, warps = _tiling(queries.dtype, block_dim)
    sharers = heads // kv_heads
    lanes = count * sharers
    tiles = triton.cdiv(lanes, block_lanes)
    splits = max(WARPS_WANTED // (tiles * kv_heads * warps), 1)
    splits = min(splits, MAX_SPLITS, triton.cdiv(sight.max_keys, block_keys))

    attended = queries.new_empty(count, heads, head_dim)
    # Unsplit, they go unused: one compiled kernel serves every number of rows.
    parts_shape = (splits, kv_heads, lanes) if splits > 1 else (1,)
    log_totals = queries.new_empty(parts_shape, dtype=torch.float32)
    parts = log_totals.new_empty(*parts_shape, head_dim)
    outputs, sizes = (attended, parts, log_totals), {"head_dim": head_dim, "block_dim": block_dim}
    _tree_kernel[tiles, kv_heads, splits](
        queries,
        outer_strides(queries),
        cache,
        outer_strides(cache),
        *outputs,
        count,
        sharers,
        math.log2(math.e) * head_dim**-0.5,
        sight.spans.contiguous(),
        sight.lists,
        **sizes,
        block_lanes=block_lanes,
        block_keys=block_keys,
        num_warps=warps,
        num_stages=3,
    )
    if splits > 1:
        merged_lanes = triton.cdiv(BLOCK_ENTRIES, block_dim)
        _merge_kernel[triton.cdiv(lanes, merged_lanes), kv_heads](
            *outputs,
            splits,
            lanes,
            sharers,
            **sizes,
            block_lanes=merged_lanes,
            block_splits=MAX_SPLITS,
        )
    return attended.transpose(0, 1)


def _tiling(dtype: torch.dtype, block_dim: int) -> tuple[int, int, int]:
    """A program's lanes, keys a step, and warps. Three steps' keys must fit in 99 KB.

    With fewer lanes than `block_dim`, Triton spreads each lane's softmax over all the warps on
    cards other than Hopper. fp32 runs without tensor cores, to stay exact.
    """
    if dtype == torch.float32:
        return 32, 32 if block_dim <= 64 else 16, 4
    return (64, 64, 4) if block_dim <= 64 else (128, 32, 8)


@triton.jit(do_not_specialize=["count", "sharers", "spans", "lists"])
def _tree_kernel(
    queries,
    query_strides,
    cache,
    cache_strides,
    attended,
    parts,
    log_totals,
    count,
    sharers,
    log2_scale,
    spans,
    lists,
    head_dim: tl.constexpr,
    block_dim: tl.constexpr,
    block_lanes: tl.constexpr,
    block_keys: tl.constexpr,
):
    """sharers: the query heads of one key head. block_keys: of a step; it divides BLOCK_KEYS."""
    kv_head, split, splits = tl.program_id(1), tl.program_id(2), tl.num_programs(2)
    # The last tiles start first, since in a prefill they take longest.
    first_lane = (tl.num_programs(0) - 1 - tl.program_id(0)) * block_lanes
    lanes = first_lane + tl.arange(0, block_lanes)
    row = tl.minimum(lanes // sharers, count - 1)  # Spare lanes repeat the last row.
    head = kv_head * sharers + lanes % sharers
    dims = tl.arange(0, block_dim)[None, :]
    queries += (head * query_strides[0] + row * query_strides[1])[:, None] + dims
    query = tl.load(queries, dims < head_dim, 0.0)
    cache += kv_head * cache_strides[1]

    first_block = tl.load(spans + row).to(tl.int32)
    stop_block = tl.load(spans + count + row).to(tl.int32)
    offset = tl.load(spans + 2 * count + row).to(tl.int32)
    stop = tl.max(stop_block) * (BLOCK_KEYS // block_keys)
    first = tl.min(tl.where(stop_block > 0, first_block * (BLOCK_KEYS // block_keys), stop))
    share = tl.cdiv(stop - first, splits)

    softmax = _begin(block_lanes, block_dim)
    for step in range(first + split * share, tl.minimum(first + (split + 1) * share, stop)):
        block, in_step = step * block_keys // BLOCK_KEYS, tl.arange(0, block_keys)
        slots = tl.load(lists + step * block_keys + in_step).to(tl.int32)
        bits = tl.load(lists + offset + block, (block >= first_block) & (block < stop_block), 0)
        bits >>= step * block_keys - block * BLOCK_KEYS
        # The card's integers have 32 bits.
        low, high = bits.to(tl.int32)[:, None], (bits >> 32).to(tl.int32)[:, None]
        visible = tl.where(in_step[None, :] < 32, low, high) & (1 << in_step % 32)[None, :] != 0
        entries = cache + slots[:, None] * cache_strides[2] + dims
        softmax = _add_block(
            softmax, query, entries, dims < head_dim, cache_strides[0], visible, log2_scale
        )
    outputs = attended, parts, log_totals
    _finish(softmax, outputs, first_lane, row, count, sharers, head_dim)


@triton.jit
def _begin(block_lanes: tl.constexpr, block_dim: tl.constexpr):
    """returns: the softmax of no keys: each lane's peak score, total weight and mixed values"""
    peak = tl.full([block_lanes], NO_SCORE, tl.float32)
    return peak, tl.zeros([block_lanes], tl.float32), tl.zeros([block_lanes, block_dim], tl.float32)


@triton.jit
def _add_block(softmax, query, entries, is_entry, values_offset, visible, log2_scale):
    """entries: pointers to keys [block_keys, block_dim]. visible: [block_lanes, block_keys]"""
    peak, total, mixed = softmax
    keys = tl.load(entries, is_entry, 0.0)
    scores = tl.dot(query, tl.trans(keys), input_precision="ieee")
    scores = tl.where(visible, scores, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1) * log2_scale)
    weights = tl.exp2(scores * log2_scale - new_peak[:, None])
    fade = tl.exp2(peak - new_peak)
    total = total * fade + tl.sum(weights, 1)
    mixed *= fade[:, None]
    # Named any earlier, the values take registers beside the keys, and spill.
    values = tl.load(entries + values_offset, is_entry, 0.0)
    return new_peak, total, tl.dot(weights.to(values.dtype), values, mixed, input_precision="ieee")


@triton.jit
def _finish(softmax, outputs, first_lane, row, count, sharers, head_dim: tl.constexpr):
    """Store the tile's result, or if split its part and log2 of its softmax's denominator."""
    peak, total, mixed = softmax
    attended, parts, log_totals = outputs
    kv_head, kv_heads = tl.program_id(1), tl.num_programs(1)
    in_tile, dims = tl.arange(0, mixed.shape[0]), tl.arange(0, mixed.shape[1])[None, :]
    total = tl.where(total == 0, 1.0, total)
    mixed *= (1 / total)[:, None]
    is_lane = in_tile < count * sharers - first_lane
    is_output = is_lane[:, None] & (dims < head_dim)
    if tl.num_programs(2) == 1:
        output = (row * (kv_heads - 1) + kv_head) * sharers + (first_lane + in_tile)
        tl.store(attended + output[:, None] * head_dim + dims, mixed, is_output)
    else:
        part = (tl.program_id(2) * kv_heads + kv_head) * count * sharers + first_lane
        tl.store(parts + part * head_dim + in_tile[:, None] * head_dim + dims, mixed, is_output)
        tl.store(log_totals + part + in_tile, peak + tl.log2(total), is_lane)


@triton.jit(do_not_specialize=["splits", "lane_count", "sharers"])
def _merge_kernel(
    attended,
    parts,
    log_totals,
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
