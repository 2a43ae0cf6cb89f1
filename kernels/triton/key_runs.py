# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"
"""Which cache slots a tile of attention has to visit.

Keys fall into five runs, each with one rule of sight and one rotation of the queries: prefix,
suffix, and this pass's rows in LINE, in TAIL and in other groups. A run is narrowed to the span
from the first to the last key that the tile might see. Attention masks what is left exactly.
"""

import triton
import triton.language as tl

from midspan.kernels import packed

TAIL = tl.constexpr(packed.TAIL)
LINE = tl.constexpr(packed.LINE)
PREFIX_RUN, SUFFIX_RUN, LINE_RUN, TAIL_RUN, GROUP_RUN, RUNS = map(tl.constexpr, range(6))
FAR = tl.constexpr(2**30)
"""Beyond every position, with room to add one to it."""
BLOCK_SCAN = tl.constexpr(512)


@triton.jit
def find_runs(
    tile,
    rows,
    rows_stride,
    count,
    blank_start,
    blank_stop,
    tokens,
    max_distance,
    block_keys: tl.constexpr,
):
    """tile: its rows' (left, right, group, line_tokens_seen). returns: five (start, stop) slots"""
    left, right, group, line_tokens_seen = tile
    min_left, max_left = _reach(left, max_distance)
    min_right, max_right = _reach(right, max_distance)
    prefix = tl.maximum(blank_start + min_left, 0), blank_start + tl.minimum(max_left + 1, 0)
    suffix = blank_stop + tl.maximum(min_right, 0), tl.minimum(blank_stop + max_right + 1, tokens)

    line = tokens, tokens + count
    tail = line
    grouped = line
    if count > block_keys:  # Visiting a single block is quicker than finding out whether to.
        max_line_left = tl.minimum(max_left, tl.max(line_tokens_seen) - 1)
        is_grouped = (group != LINE) & (group != TAIL)
        min_group = tl.min(tl.where(is_grouped, group, FAR))
        max_group = tl.max(tl.where(is_grouped, group, -FAR))

        nothing = tl.full([BLOCK_SCAN], FAR, tl.int32), tl.zeros([BLOCK_SCAN], tl.int32)
        in_line, in_tail, in_group = nothing, nothing, nothing
        for start in range(0, count, BLOCK_SCAN):
            own = tl.minimum(start + tl.arange(0, BLOCK_SCAN), count - 1)
            key_left = tl.load(rows + rows_stride + own)
            key_right = tl.load(rows + 2 * rows_stride + own)
            key_group = tl.load(rows + 3 * rows_stride + own)
            is_line = (key_group == LINE) & _within(key_left, min_left, max_line_left)
            is_tail = (key_group == TAIL) & _within(key_right, min_right, max_right)
            is_group = (key_group != LINE) & (key_group != TAIL)
            is_group &= _within(key_group, min_group, max_group)
            is_group &= _within(key_left, min_left, max_left)
            in_line = _widen(in_line, tokens + own, is_line)
            in_tail = _widen(in_tail, tokens + own, is_tail)
            in_group = _widen(in_group, tokens + own, is_group)
        line = tl.min(in_line[0]), tl.max(in_line[1])
        tail = tl.min(in_tail[0]), tl.max(in_tail[1])
        grouped = tl.min(in_group[0]), tl.max(in_group[1])
    return prefix, suffix, line, tail, grouped


@triton.jit
def pick_run(runs, run):
    """`runs[run]`, for an index that is known only at run time."""
    start, stop = runs[0]
    for index in tl.static_range(1, RUNS):
        start = tl.where(run == index, runs[index][0], start)
        stop = tl.where(run == index, runs[index][1], stop)
    return start, stop


@triton.jit
def count_blocks(start, stop, block_keys: tl.constexpr):
    return tl.cdiv(tl.maximum(stop - start, 0), block_keys)


@triton.jit
def _reach(positions, max_distance):
    if max_distance is None:
        lowest, highest = -FAR, FAR
    else:
        lowest, highest = tl.min(positions) - max_distance, tl.max(positions) + max_distance
    return lowest, highest


@triton.jit
def _within(values, lowest, highest):
    return (values >= lowest) & (values <= highest)


@triton.jit
def _widen(spans, slots, is_seen):
    starts = tl.where(is_seen, tl.minimum(spans[0], slots), spans[0])
    return starts, tl.where(is_seen, slots + 1, spans[1])
