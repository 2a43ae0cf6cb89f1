"""The arithmetic between a layer's matrix products."""

from typing import Literal

from torch import Tensor
from torch.nn import functional

Activation = Literal["gelu", "silu"]


def add_norm(
    stream: Tensor, update: Tensor | None, weight: Tensor, eps: float, is_centred: bool
) -> tuple[Tensor, Tensor]:
    """Add `update` to the residual stream, and normalise the sum: LayerNorm if centred, else RMS.

    stream, update: [rows, width]. weight: [width]. returns: (the sum, the sum normalised)
    """
    if update is not None:
        stream = stream + update
    norm = functional.layer_norm if is_centred else functional.rms_norm
    return stream, norm(stream, list(weight.shape), weight, eps=eps)


def gated(fused: Tensor, activation: Activation) -> Tensor:
    """fused: [rows, 2 * inner], whose activated first half scales its second. -> [rows, inner]"""
    first, second = fused.chunk(2, -1)
    return (functional.gelu(first) if activation == "gelu" else functional.silu(first)) * second
