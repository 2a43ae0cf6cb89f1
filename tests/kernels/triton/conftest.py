import pytest
import torch

from tests.kernels.triton.interpreter import interpreted_kernels


@pytest.fixture(scope="session")
def interpreted():
    with interpreted_kernels() as kernels:
        yield kernels


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA card")
    return request.param


@pytest.fixture
def kernels(request, device):
    """The Triton kernels for `device`. Tests draw their inputs from torch's seeded generator."""
    pytest.importorskip("triton")
    from midspan.kernels.triton.suite import TRITON

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        yield TRITON if device == "cuda" else request.getfixturevalue("interpreted")
