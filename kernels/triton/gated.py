# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"
"""The gated activation between an MLP's two matrix products."""

import triton
import triton.language as tl
from torch import Tensor

from midspan.kernels.rowwise import Activation
from midspan.kernels.triton.strides import outer_strides

BLOCK = 1024
SQRT_HALF = tl.constexpr(0.5**0.5)


def gated(fused: Tensor, activation: Activation) -> Tensor:
    """As `rowwise.gated`, in one launch."""
    count, inner = len(fused), fused.shape[1] // 2
    product = fused.new_empty(count, inner)
    _gated_kernel[count, triton.cdiv(inner, BLOCK)](
        fused, outer_strides(fused), product, inner, is_gelu=activation == "gelu", block=BLOCK
    )
    return product


@triton.jit
def _gated_kernel(fused, fused_strides, product, inner, is_gelu: tl.constexpr, block: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    inside = columns < inner
    fused += row * fused_strides[0] + columns
    first = tl.load(fused, inside).to(tl.float32)
    second = tl.load(fused + inner, inside).to(tl.float32)
    gate = 0.5 + 0.5 * tl.erf(first * SQRT_HALF) if is_gelu else tl.sigmoid(first)
    tl.store(product + row * inner + columns, first * gate * second, inside)
