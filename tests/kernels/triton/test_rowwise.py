import pytest
import torch

from midspan.kernels.suite import TORCH
from tests.kernels.triton.inputs import assert_agree, each_dtype


@each_dtype
@pytest.mark.parametrize("is_centred", [False, True], ids=["rms", "layer"])
@pytest.mark.parametrize(("count", "width"), [(3, 37), (1, 576), (5, 896), (2, 3584), (2, 4096)])
def test_add_norm(kernels, device, dtype, is_centred, count, width):
    stream, update = (torch.randn(2, count, width + 16) + 0.5).to(device, dtype)[..., :width]
    weight = torch.randn(width).to(device, dtype)
    before = stream.clone()
    for added in (update, None):
        total, normalised = kernels.add_norm(stream, added, weight, 1e-5, is_centred)
        upcast = None if added is None else added.float()
        expected = TORCH.add_norm(before.float(), upcast, weight.float(), 1e-5, is_centred)
        assert_agree(total, expected[0], dtype)
        assert_agree(normalised, expected[1], dtype)
        assert torch.equal(stream, before)


@pytest.mark.parametrize("is_centred", [False, True], ids=["rms", "layer"])
@pytest.mark.parametrize("scale", [1e-3, 1e4], ids=["below eps", "squares overflow fp16"])
def test_add_norm_at_extreme_scales(kernels, device, is_centred, scale):
    stream = (torch.randn(2, 768) * scale).to(device, torch.float16)
    weight = torch.ones_like(stream[0])
    _, normalised = kernels.add_norm(stream, None, weight, 1e-5, is_centred)
    _, expected = TORCH.add_norm(stream.float(), None, weight.float(), 1e-5, is_centred)
    assert_agree(normalised, expected, torch.float16)


@each_dtype
@pytest.mark.parametrize("activation", ["gelu", "silu"])
@pytest.mark.parametrize(("count", "inner"), [(3, 37), (2, 1152), (2, 4864), (1, 18944)])
def test_gated(kernels, device, dtype, activation, count, inner):
    fused = (torch.randn(count, 2 * inner + 16) * 2).to(device, dtype)[:, : 2 * inner]
    fused[:, 0] = -200  # exp(200) overflows fp32.
    assert_agree(kernels.gated(fused, activation), TORCH.gated(fused.float(), activation), dtype)


def test_a_strided_last_dimension_is_refused(kernels, device):
    with pytest.raises(ValueError, match="last dimension must be contiguous"):
        kernels.gated(torch.randn(8, 4, device=device).T, "silu")
