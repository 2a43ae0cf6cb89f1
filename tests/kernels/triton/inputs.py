"""Inputs laid out as the engine lays them out, and the measure of agreement."""

import pytest
import torch

TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.2e-2}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES, ids=["fp32", "fp16", "bf16"])


def assert_agree(actual, expected, dtype, at_least=0.0):
    """Every last-dimension vector is close, so that one wrong row cannot hide among many."""
    assert actual.dtype == dtype
    assert actual.shape == expected.shape
    errors = (actual.float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert errors.max() < max(TOLERANCES[dtype], at_least)


def projections(heads, kv_heads, head_dim, count, dtype, device):
    """Queries, and keys with values, as views of one fused projection."""
    fused = torch.randn(count, heads + 2 * kv_heads, head_dim, dtype=dtype, device=device)
    by_head = fused.transpose(0, 1)
    return by_head[:heads], by_head[heads:].unflatten(0, (2, kv_heads))
