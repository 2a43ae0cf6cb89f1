"""What the kernels require of their tensors' layout."""

from torch import Tensor

MIN_DOT_SIZE = 16


def outer_strides(tensor: Tensor) -> tuple[int, ...]:
    """The strides of all dimensions but the last, which must be contiguous."""
    if tensor.shape[-1] > 1 and tensor.stride(-1) != 1:
        raise ValueError(f"the last dimension must be contiguous; strides are {tensor.stride()}")
    return tensor.stride()[:-1]
