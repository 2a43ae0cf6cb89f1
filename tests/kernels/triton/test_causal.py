"""Each Triton kernel against its torch reference."""

import numpy as np
import pytest
import torch

from midspan.engine.runner.batch import Segment
from midspan.engine.runner.static import pack_sight
from midspan.kernels.reference import NEVER, TORCH, LowRank, Norm, Projection, Rotation, Sight
from tests.kernels.triton.inputs import assert_agree, each_dtype, projections

SLOTS = 1500


@pytest.fixture
def multiplies(device, dtype):
    if (device, dtype) == ("cpu", torch.bfloat16):
        pytest.skip("the interpreter cannot multiply bf16 matrices")


@each_dtype
@pytest.mark.parametrize(
    ("count", "inputs", "outputs", "rank", "parts"),
    [
        (3, 37, 22, 5, "norm bias gate residual"),
        (19, 576, 96, 64, "norm"),
        (70, 160, 192, 48, "norm gate"),
        (200, 130, 80, 16, "residual"),
        (16, 64, 64, 0, "bias"),
    ],
)
def test_project(kernels, device, dtype, multiplies, count, inputs, outputs, rank, parts):
    def case(final_dtype):
        def normal(*shape, scale=1.0):
            return (torch.randn(shape) * scale).to(dtype).to(device, final_dtype)

        torch.manual_seed(0)
        is_gated, is_adapted = "gate" in parts, (torch.arange(count) % 3 == 1).to(device)
        down, up = normal(inputs, rank, scale=inputs**-0.5), normal(rank, outputs, scale=0.2)
        return normal(count, inputs + 8, scale=3)[:, :inputs], Projection(
            Norm(normal(inputs), 0.5) if "norm" in parts else None,
            normal(outputs, inputs, scale=inputs**-0.5),
            normal(outputs) if "bias" in parts else None,
            LowRank(down, up, is_adapted) if rank else None,
            is_gated,
            normal(count, outputs // (1 + is_gated)) if "residual" in parts else None,
        )

    assert_agree(kernels.project(*case(dtype)), TORCH.project(*case(torch.float32)), dtype)


@each_dtype
@pytest.mark.parametrize("heads", [(9, 3, 64), (28, 4, 128), (4, 4, 24)], ids=str)
def test_rotate_to_slots(kernels, device, dtype, heads):
    queries, keys_values = projections(*heads, 5, dtype, device)
    positions, slots = torch.tensor([[0, 1, 7, 7, 30000], [8, 2, 0, 9, 4]], device=device)
    rotation = Rotation.at(positions, 1e5, heads[2], torch.float32)
    cache = torch.randn(2, heads[1], 10, heads[2]).to(device, dtype)
    expected_cache = cache.to(torch.float32, copy=True)
    expected = TORCH.rotate_to_slots(
        queries.float(), keys_values.float(), rotation, expected_cache, slots
    )
    rotated = kernels.rotate_to_slots(queries, keys_values, rotation, cache, slots)
    assert_agree(rotated, expected, dtype)
    assert_agree(cache, expected_cache, dtype)


def scattered_segments(shapes):
    """shapes: each segment's (rows, shared keys, "tree" or "prefill"). Slot 0 is never a key."""
    generator, segments, start = np.random.default_rng(0), [], 0
    for rows, shared, kind in shapes:
        visible = np.tri(rows, dtype=np.bool_)
        if kind == "tree":
            visible = (generator.random((rows, rows)) < 0.3) | np.eye(rows, dtype=np.bool_)
        keys = 1 + generator.permutation(SLOTS - 1)[: shared + rows].astype(np.int32)
        segments.append(Segment(range(start, start := start + rows), keys, visible))
    return segments


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("heads", "shapes"),
    [
        ((9, 3, 64), [(20, 150, "tree")]),
        ((4, 2, 24), [(1, 63, "tree"), (3, 0, "prefill"), (9, 70, "tree")]),
        ((2, 1, 128), [(70, 30, "prefill"), (2, 5, "tree")]),
        pytest.param((9, 3, 64), [(1024, 300, "prefill"), (130, 1100, "tree")], id="full size"),
    ],
)
def test_tree_attention(kernels, device, dtype, multiplies, heads, shapes):
    if device == "cpu" and shapes[0][0] > 100:
        pytest.skip("too slow for the interpreter")
    segments = scattered_segments(shapes)
    count = segments[-1].rows.stop
    spans = np.zeros((3, count + 2), np.int64)
    lists = np.concatenate([*pack_sight(segments, spans), np.zeros(4096, np.int64)])
    max_keys = 4096 if device == "cuda" else 256
    sight = Sight(*(torch.tensor(part, device=device) for part in (spans, lists)), max_keys)
    queries = projections(*heads, count + 2, dtype, device)[0]
    cache = torch.randn(2, heads[1], SLOTS, heads[2]).to(device, dtype)
    cache[:, :, 0] = torch.nan

    expected = []
    for segment in segments:
        keys, values = cache[:, :, segment.keys].float().repeat_interleave(heads[0] // heads[1], 1)
        scores = queries[:, segment.rows].float() @ keys.mT * heads[2] ** -0.5
        hidden = ~torch.tensor(segment.whole_visibility(), device=device)
        expected.append(scores.masked_fill(hidden, -torch.inf).softmax(-1) @ values)
    for attention in (kernels.tree_attention, TORCH.tree_attention):
        assert_agree(attention(queries, cache, sight)[:, :count], torch.cat(expected, 1), dtype)


@each_dtype
@pytest.mark.parametrize("vocab", [37, 3001, 49152])
def test_top_logprobs(kernels, device, dtype, vocab):
    limits = [(vocab // 3, vocab // 2, 2), (0, 2**31 - 1, 0), (0, vocab, 6), (5, 9, 0), (9, 9, 0)]
    if device == "cpu" and vocab > 10000:
        limits = limits[:1]
    ranks = torch.randperm(vocab).to(device, torch.int32)
    kinds = torch.randint(8, (vocab,)).to(device, torch.int32)
    kinds[3], kinds[4], kinds[1024:2048] = NEVER, 0, NEVER
    logits = (torch.randn(len(limits), vocab + 16) * 4).to(device, dtype)[:, :vocab]
    logits[:, 3] = 6e4
    logits[0, ranks >= vocab // 2] += 200  # What is allowed underflows beside the rest.
    queries = torch.tensor([(*limit, 4 - index % 2) for index, limit in enumerate(limits)])
    arguments = logits, queries.to(device), ranks, kinds, 8

    found, expected = kernels.top_logprobs(*arguments), TORCH.top_logprobs(*arguments)
    torch.testing.assert_close(found[:, 8:], expected[:, 8:], rtol=1e-5, atol=1e-4)
    for index, (first_rank, stop_rank, banned_kinds) in enumerate(limits):
        is_real = expected[index, 8:16].isfinite()
        tokens, theirs = found[index, :8][is_real].long(), expected[index, :8][is_real].long()
        assert torch.equal(logits[index, tokens], logits[index, theirs])  # Ties may differ.
        assert len(tokens.unique()) == len(tokens)
        assert ((ranks[tokens] >= first_rank) & (ranks[tokens] < stop_rank)).all()
        assert not (kinds[tokens] & (banned_kinds | NEVER)).any()


def test_a_strided_last_dimension_is_refused(kernels, device):
    rows, weight = torch.randn(2, 16, 16, device=device)
    with pytest.raises(ValueError, match="last dimension must be contiguous"):
        kernels.project(rows.T, Projection(None, weight))


def test_nan_logits_show_but_still_name_real_tokens(kernels, device):
    logits = torch.randn(2, 2048, device=device)
    logits[0], logits[1, 5] = torch.nan, torch.nan
    ranks = torch.arange(2048, dtype=torch.int32, device=device)
    queries = torch.tensor([(0, 2048, 0, 7)] * 2, device=device)
    found = kernels.top_logprobs(logits, queries, ranks, torch.zeros_like(ranks), 8)
    assert found[:, -2:].isnan().all()
    assert ((found[:, :8] >= 0) & (found[:, :8] < 2048)).all()
