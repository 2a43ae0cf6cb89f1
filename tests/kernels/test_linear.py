import os
import subprocess
import sys

import pytest
import torch

from midspan.kernels.linear import PACKERS, plain
from midspan.kernels.linear_timing import time_forms, works

TOLERANCES = {"fp32": 1e-5, "fp16": 1e-3, "bf16": 1e-2, "int8": 3e-2}


@pytest.fixture(params=TOLERANCES)
def form(request):
    if not works(PACKERS[request.param]):
        pytest.skip("this build of torch lacks the back end")
    torch.manual_seed(0)
    return request.param


@pytest.mark.parametrize("rows", [1, 7, 130])
@pytest.mark.parametrize("has_bias", [False, True])
def test_each_form_agrees_with_the_reference(form, rows, has_bias):
    weight, inputs = torch.randn(301, 768), torch.randn(rows, 768)
    bias = 30 * torch.randn(301) if has_bias else None
    expected = plain(weight, bias)(inputs)
    error = PACKERS[form](weight, bias)(inputs) - expected
    assert error.norm() < TOLERANCES[form] * expected.norm()


def test_one_huge_channel_does_not_drown_the_others(form):
    weight, inputs = torch.randn(64, 768), torch.randn(8, 768)
    weight[:, 5], inputs[:, 5] = 0, 40
    expected = plain(weight, None)(inputs)
    error = PACKERS[form](weight, None)(inputs) - expected
    assert error.norm() < 2 * TOLERANCES[form] * expected.norm()


@pytest.mark.parametrize("form", ["int8"], indirect=True)
def test_int8_leaves_room_on_a_cpu_without_vnni(form):
    program = "from midspan.kernels.linear import input_levels; print(input_levels())"
    environment = os.environ | {"FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"63\n"


def test_packed_rows_cannot_change_each_other(form):
    linear, rows = PACKERS[form](torch.randn(64, 96), None), torch.randn(3, 96)
    together = linear(torch.cat([rows, 1e4 * torch.randn(1, 96), torch.zeros(1, 96)]))
    torch.testing.assert_close(together[:3], linear(rows), atol=1e-4, rtol=1e-5)
    assert together.isfinite().all()


def test_without_x86_back_ends_the_reference_remains(monkeypatch):
    class NoEngine:
        def __getattr__(self, name):
            raise RuntimeError(f"Didn't find engine for operation quantized::{name}")

    monkeypatch.setattr(torch.ops, "mkldnn", object())
    monkeypatch.setattr(torch.ops, "quantized", NoEngine())
    assert list(time_forms([(8, 8)])) == ["plain"]


def test_a_form_that_computes_the_wrong_thing_is_left_out():
    packers = {"plain": plain, "wrong": lambda weight, bias: plain(weight.T, bias)}
    assert list(time_forms([(8, 8)], packers)) == ["plain"]
