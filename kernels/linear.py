"""Ways to multiply rows by a fixed weight matrix: the reference, and packed forms for CPUs.

With a handful of rows, `torch.nn.functional.linear` spends most of its time repacking the
weights. The other forms pack them once. Each needs a back end that some builds of torch lack.
"""

import warnings
from collections.abc import Callable, Mapping
from types import MappingProxyType

import torch
from torch import Tensor

Linear = Callable[[Tensor], Tensor]
"""[rows, inputs] -> [rows, outputs]"""

Packer = Callable[[Tensor, Tensor | None], Linear]
"""Takes a weight [outputs, inputs] and a bias [outputs]."""

TYPICAL_ROWS = 16
# Without VNNI, x86 adds pairs of 8-bit products in 16 bits, which 8-bit inputs could overflow.
INPUT_LEVELS = 63
WEIGHT_LEVELS = 127


def plain(weight: Tensor, bias: Tensor | None) -> Linear:
    """The reference. It runs on every device and passes gradients."""
    return lambda rows: torch.nn.functional.linear(rows, weight, bias)


def packed_fp32(weight: Tensor, bias: Tensor | None) -> Linear:
    """oneDNN's blocked layout."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROWS)
    return lambda rows: torch.ops.mkldnn._linear_pointwise(rows, packed, bias, "none", [], "")


def packed_fp16(weight: Tensor, bias: Tensor | None) -> Linear:
    """FBGEMM: weights stored in half the bytes, arithmetic in fp32."""
    packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)
    # The bare operator. Its wrapper searches the arguments in Python at every call.
    multiply = torch.ops.quantized.linear_dynamic_fp16.op
    return lambda rows: multiply(rows, packed)


def packed_int8(weight: Tensor, bias: Tensor | None) -> Linear:
    """FBGEMM in integers. Each row has its own scale, so packed rows cannot change each other."""
    scales = weight.abs().amax(1).clamp_min(1e-12).double() / WEIGHT_LEVELS
    with warnings.catch_warnings(action="ignore"):  # Quantised tensors are deprecated.
        zero_points = torch.zeros(len(weight), dtype=torch.long)
        quantised = torch.quantize_per_channel(weight, scales, zero_points, 0, torch.qint8)
    packed = torch.ops.quantized.linear_prepack(quantised, None)
    multiply = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32

    def linear(rows: Tensor) -> Tensor:
        peaks = rows.abs().amax(1, keepdim=True).clamp_min_(1e-12)
        product: Tensor = multiply(rows / peaks, 1 / INPUT_LEVELS, INPUT_LEVELS + 1, packed)
        return product.mul_(peaks) if bias is None else bias.addcmul(product, peaks)

    return linear


PACKERS: Mapping[str, Packer] = MappingProxyType(
    {"plain": plain, "fp32": packed_fp32, "fp16": packed_fp16, "int8": packed_int8}
)
