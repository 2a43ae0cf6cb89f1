# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"
"""The residual sum and its norm in one trip through memory. A program holds one whole row."""

import triton
import triton.language as tl
from torch import Tensor

from midspan.kernels.triton.strides import outer_strides

COLUMNS_PER_WARP = 256
"""One 16-byte access a thread, in half precision."""


def add_norm(
    stream: Tensor, update: Tensor | None, weight: Tensor, eps: float, is_centred: bool
) -> tuple[Tensor, Tensor]:
    """As `rowwise.add_norm`, in one launch."""
    count, width = stream.shape
    total = stream if update is None else stream.new_empty(count, width)
    normalised = stream.new_empty(count, width)
    block = triton.next_power_of_2(width)
    _add_norm_kernel[(count,)](
        stream,
        outer_strides(stream),
        update,
        None if update is None else outer_strides(update),
        weight.contiguous(),
        total,
        normalised,
        width,
        eps,
        is_centred=is_centred,
        block=block,
        num_warps=min(triton.cdiv(block, COLUMNS_PER_WARP), 16),
    )
    return total, normalised


@triton.jit
def _add_norm_kernel(
    stream,
    stream_strides,
    update,
    update_strides,
    weight,
    total,
    normalised,
    width,
    eps,
    is_centred: tl.constexpr,
    block: tl.constexpr,
):
    row = tl.program_id(0)
    columns = tl.arange(0, block)
    inside = columns < width
    gains = tl.load(weight + columns, inside).to(tl.float32)
    values = tl.load(stream + row * stream_strides[0] + columns, inside, 0.0)
    if update is not None:
        added = tl.load(update + row * update_strides[0] + columns, inside, 0.0)
        # The norm is of the rounded sum, as in the reference.
        values = (values.to(tl.float32) + added.to(tl.float32)).to(values.dtype)
        tl.store(total + row * width + columns, values, inside)

    values = values.to(tl.float32)
    if is_centred:
        values = tl.where(inside, values - tl.sum(values) / width, 0.0)
    scale = tl.rsqrt(tl.sum(values * values) / width + eps)
    tl.store(normalised + row * width + columns, values * scale * gains, inside)
