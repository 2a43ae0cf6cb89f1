# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"
"""A matrix product with its norm, low-rank term, gate and residual sum, in one launch.

A small model's products take microseconds, so launches set its time. Here each program repeats the
cheap parts for its own rows: their sum of squares, and their product with `down`. The norm's scale
is one number a row, so it can wait until after the product.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from midspan.kernels.reference import Projection
from midspan.kernels.triton.strides import MIN_DOT_SIZE, outer_strides

SHARED_BYTES = 90 * 1024
"""For `up` and the steps being prefetched. Every supported card has 99 KB, and Triton adds some."""
MAX_STAGES = 6


class Tile(NamedTuple):
    rows: int
    outputs: int
    inputs: int
    warps: int


def tile_for(count: int, projection: Projection) -> Tile:
    """Few rows need narrow tiles, to spread the weights over the whole card."""
    if projection.weight.itemsize == 4:  # Runs without tensor cores, to stay exact.
        return Tile(16, 32, 32, 4)
    return Tile(16, 32, 64, 4) if count <= 128 else Tile(64, 64, 32, 4)


def project(rows: Tensor, projection: Projection) -> Tensor:
    """As `reference.project`."""
    norm, weight, bias, low_rank, is_gated, residual = projection
    (count, inputs), outputs = rows.shape, len(weight) // (1 + is_gated)
    rank = len(low_rank.up) if low_rank else 0
    block_rank = max(triton.next_power_of_2(rank), MIN_DOT_SIZE) if rank else 0
    tile = tile_for(count, projection)
    columns = tile.outputs * (1 + is_gated)
    free_entries = SHARED_BYTES // rows.itemsize - block_rank * columns
    stages = free_entries // ((tile.rows + columns + block_rank) * tile.inputs)
    projected = rows.new_empty(count, outputs)
    _project_kernel[triton.cdiv(count, tile.rows), triton.cdiv(outputs, tile.outputs)](
        rows,
        *outer_strides(rows),
        *(norm or (None, None)),
        weight,
        bias,
        *(low_rank or (None, None, None)),
        residual,
        projected,
        count,
        inputs=inputs,
        outputs=outputs,
        rank=rank,
        is_gated=is_gated,
        block_rows=tile.rows,
        block_outputs=tile.outputs,
        block_inputs=tile.inputs,
        block_rank=block_rank,
        num_warps=tile.warps,
        num_stages=min(max(stages, 1), MAX_STAGES),
    )
    return projected


@triton.jit(do_not_specialize=["count"])
def _project_kernel(
    rows,
    rows_stride,
    gains,
    eps,
    weight,
    bias,
    down,
    up,
    is_adapted,
    residual,
    projected,
    count,
    inputs: tl.constexpr,
    outputs: tl.constexpr,
    rank: tl.constexpr,
    is_gated: tl.constexpr,
    block_rows: tl.constexpr,
    block_outputs: tl.constexpr,
    block_inputs: tl.constexpr,
    block_rank: tl.constexpr,
):
    """outputs: after the gate, whose two factors are the `first` and `second` halves."""
    row = tl.program_id(0) * block_rows + tl.arange(0, block_rows)
    output = tl.program_id(1) * block_outputs + tl.arange(0, block_outputs)[None, :]
    is_row, is_output = (row < count)[:, None], output < outputs
    rows += row[:, None] * rows_stride
    places = row[:, None] * outputs + output

    # What the end needs is asked for first, so that it arrives during the loop.
    if residual is not None:
        stream = tl.load(residual + places, is_row & is_output)
    if rank:
        ranks = tl.arange(0, block_rank)
        adapts = tl.load(is_adapted + row[:, None], is_row, False)
        ups = up + ranks[:, None] * (outputs * (1 + is_gated)) + output
        is_up = (ranks < rank)[:, None] & is_output
        first_up = tl.load(ups, is_up, 0.0)
        if is_gated:
            second_up = tl.load(ups + outputs, is_up, 0.0)
        low = tl.zeros([block_rows, block_rank], tl.float32)

    first = tl.zeros([block_rows, block_outputs], tl.float32)
    second = tl.zeros([block_rows, block_outputs], tl.float32)
    squares = tl.zeros([block_rows], tl.float32)
    for start in range(0, inputs, block_inputs):
        column = start + tl.arange(0, block_inputs)
        across, along = column[None, :], column[:, None]
        values = tl.load(rows + across, is_row & (across < inputs), 0.0)
        if gains is not None:
            wide = values.to(tl.float32)
            squares += tl.sum(wide * wide, 1)
            values *= tl.load(gains + across, across < inputs, 0.0)
        weights, is_weight = weight + output * inputs + along, is_output & (along < inputs)
        first = _dot(values, tl.load(weights, is_weight, 0.0), first)
        if is_gated:
            second = _dot(values, tl.load(weights + outputs * inputs, is_weight, 0.0), second)
        if rank:
            is_down = (along < inputs) & (ranks < rank)[None, :]
            low = _dot(values, tl.load(down + along * rank + ranks[None, :], is_down, 0.0), low)

    scale = 1.0 if gains is None else tl.rsqrt(squares / inputs + eps)[:, None]
    first *= scale
    second *= scale
    if rank:
        adapted = tl.where(adapts, low * scale, 0.0).to(first_up.dtype)
        first = _dot(adapted, first_up, first)
        if is_gated:
            second = _dot(adapted, second_up, second)
    if bias is not None:
        first += tl.load(bias + output, is_output)
        if is_gated:
            second += tl.load(bias + outputs + output, is_output)
    if is_gated:
        first *= tl.sigmoid(first) * second
    if residual is not None:
        first += stream
    tl.store(projected + places, first, is_row & is_output)


@triton.jit
def _dot(left, right, total):
    return tl.dot(left, right, total, input_precision="ieee")
