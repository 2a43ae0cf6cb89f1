"""Inputs laid out as the engine lays them out, and the measure of agreement."""

import pytest
import torch

from midspan.kernels.packed import LINE, TAIL

REAL_HEADS = [(14, 2, 64), (12, 2, 128), (28, 4, 128), (32, 32, 128), (12, 12, 64), (9, 3, 64)]
"""Heads, kv heads and head_dim of the presets."""
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.2e-2}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES, ids=["fp32", "fp16", "bf16"])


def assert_agree(actual, expected, dtype, at_least=0.0):
    """Every last-dimension vector is close, so that one wrong row cannot hide among many."""
    assert actual.dtype == dtype
    assert actual.shape == expected.shape
    errors = (actual.float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    assert errors.max() < max(TOLERANCES[dtype], at_least)


def unaligned(values, device):
    """int32, 4 bytes into a buffer and with gaps between its rows."""
    values = torch.as_tensor(values, dtype=torch.int32)
    buffer = torch.full((*values.shape[:-1], values.shape[-1] + 2), -77, dtype=torch.int32)
    return buffer.to(device)[..., 1:-1].copy_(values)


def projections(heads, kv_heads, head_dim, count, dtype, device):
    """Queries, and keys with values, as views of one fused projection."""
    fused = torch.randn(count, heads + 2 * kv_heads, head_dim, dtype=dtype, device=device)
    by_head = fused.transpose(0, 1)
    return by_head[:heads], by_head[heads:].unflatten(0, (2, kv_heads))


def table(entries):
    """entries: each row's (left, right, group, line_tokens_seen). returns: `rows`"""
    return torch.tensor([(0, *entry) for entry in entries]).T


def holes(lengths, line=3, tail=2, padding=0):
    """A typed line, candidate holes of several lengths, the line's tail, and padding."""
    entries = [(at, at - line - 8 - tail, LINE, at + 1) for at in range(line)]
    for group, length in enumerate(lengths):
        entries += [(line + at, at - length - tail, group, line) for at in range(length)]
    entries += [(line + 8 + at, at - tail, TAIL, line) for at in range(tail)]
    return table(entries + [(0, 0, -3, 0)] * padding)


def causal(count):
    return table([(at, 0, LINE, at + 1) for at in range(count)])


def bidirectional(count):
    return table([(at, 0, 0, 0) for at in range(count)])
