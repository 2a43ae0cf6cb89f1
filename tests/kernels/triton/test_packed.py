import pytest
import torch

from midspan.kernels.packed import LINE, TAIL
from midspan.kernels.suite import TORCH
from tests.kernels.triton.inputs import (
    REAL_HEADS,
    assert_agree,
    bidirectional,
    causal,
    each_dtype,
    holes,
    projections,
    table,
    unaligned,
)

ODD_HEADS = [(4, 1, 8), (2, 2, 16), (3, 1, 24)]
each_shape = pytest.mark.parametrize("shape", REAL_HEADS + ODD_HEADS, ids=str)

# The interpreter cannot multiply bf16 matrices. fp16 takes the same tiles.
each_half_precision = pytest.mark.parametrize(
    ("device", "dtype"),
    [
        pytest.param("cpu", torch.float16, id="cpu-fp16"),
        pytest.param("cuda", torch.float16, id="cuda-fp16", marks=pytest.mark.gpu),
        pytest.param("cuda", torch.bfloat16, id="cuda-bf16", marks=pytest.mark.gpu),
    ],
    indirect=["device"],
)


def check_rotation(kernels, device, dtype, shape, rows, extent, theta, at_least):
    _, kv_heads, head_dim = shape
    count, tokens = rows.shape[1], extent[2]
    queries, keys_values = projections(*shape, count, dtype, device)
    cache = torch.randn(2, kv_heads, tokens + count + 3, head_dim).to(device, dtype)
    expected_cache = cache.to(torch.float32, copy=True)
    layout = unaligned(rows, device), unaligned(extent, device), theta

    rotated = kernels.rotate_and_store(queries, keys_values, cache, *layout)
    expected = TORCH.rotate_and_store(queries.float(), keys_values.float(), expected_cache, *layout)
    assert_agree(rotated, expected, dtype, at_least)
    assert_agree(cache, expected_cache, dtype, at_least)


@each_dtype
@each_shape
def test_rotate_and_store(kernels, device, dtype, shape):
    rows = holes([2], line=1, tail=1, padding=1)
    check_rotation(kernels, device, dtype, shape, rows, (3, 7, 12), 1e6, at_least=0)


@pytest.mark.parametrize("theta", [1e4, 1.6e5, 1e6])
def test_rotation_by_thousands_of_radians(kernels, device, theta):
    # In fp32 such an angle is itself rounded to 2e-4, in the reference too.
    rows = table([(0, -2999, 0, 0), (1571, 3, TAIL, 0), (-4000, 355, LINE, 0)])
    check_rotation(
        kernels, device, torch.float32, (2, 1, 128), rows, (2900, 2950, 2990), theta, 5e-4
    )


def test_rotation_is_exact_where_the_angle_is(kernels, device):
    # The first pair turns by one radian a position, so its angles are whole numbers.
    positions = torch.tensor([1, 2, 11, 355, -1571, 2999, 32767, 131071])
    rows = unaligned(table([(at, 0, 0, 0) for at in positions.tolist()]), device)
    unit = torch.tensor([1.0, 0.0], device=device).repeat(2, 1, len(positions), 1)
    extent = unaligned((0, 0, 0), device)
    rotated = kernels.rotate_and_store(unit[0], unit, torch.empty_like(unit), rows, extent, 1e4)
    expected = torch.stack([positions.double().cos(), positions.double().sin()], -1)
    assert (rotated[0, 0].cpu() - expected).abs().max() < 1e-5


def test_rows_past_the_cache_touch_nothing(kernels, device):
    queries, keys_values = projections(2, 1, 16, 4, torch.float32, device)
    memory = torch.zeros(2, 1, 12, 16, device=device)
    layout = unaligned(causal(4), device), unaligned((6, 6, 6), device)
    kernels.rotate_and_store(queries, keys_values, memory[:, :, :8], *layout, 1e4)
    assert memory.any(-1).nonzero()[:, 2].tolist() == [6, 7, 6, 7]


def check_attention(kernels, device, dtype, shape, rows, extent, max_distance=None, spare_slots=5):
    heads, kv_heads, head_dim = shape
    count, (blank_start, blank_stop, tokens) = rows.shape[1], extent
    queries = (torch.randn(2, heads, count, head_dim) * 2).to(device, dtype)
    cache = torch.randn(2, kv_heads, tokens + count + spare_slots, head_dim).to(device, dtype)
    layout = unaligned(rows, device), unaligned(extent, device), max_distance
    expected = TORCH.packed_attention(queries.float(), cache.float(), *layout)

    cache[:, :, blank_start:blank_stop] = torch.nan
    cache[:, :, tokens + count :] = torch.nan
    attended = kernels.packed_attention(queries, cache, *layout)
    assert attended.transpose(0, 1).is_contiguous()
    sees_a_key = ~expected.isnan().any(-1)
    assert_agree(attended[sees_a_key], expected[sees_a_key], dtype)
    assert not attended[~sees_a_key].any()


@each_shape
@each_half_precision
def test_attention_at_each_shape(kernels, device, dtype, shape):
    check_attention(kernels, device, dtype, shape, holes([3], line=1, tail=1), (30, 34, 50))


LAYOUTS = {
    "one causal row": (causal(1), (200, 200, 200)),
    "first token": (causal(1), (0, 0, 0)),
    "causal draft": (causal(9), (64, 64, 64)),
    "no prefix": (holes([4, 7]), (0, 5, 90)),
    "no suffix": (holes([4, 7]), (70, 75, 75)),
    "many holes": (holes(range(1, 12), padding=6), (131, 140, 215)),
    "bidirectional context": (bidirectional(150), (0, 0, 0)),
    "causal context": (causal(150), (0, 0, 0)),
}


@each_half_precision
@pytest.mark.parametrize("max_distance", [None, 5, 64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_attention_in_each_layout(kernels, device, dtype, layout, max_distance):
    check_attention(kernels, device, dtype, (1, 1, 16), *LAYOUTS[layout], max_distance)


@pytest.mark.parametrize("shape", [(2, 1, 8), (1, 1, 128)], ids=str)
@pytest.mark.parametrize("max_distance", [None, 5])
def test_attention_in_fp32(kernels, device, shape, max_distance):
    rows = holes([4, 9, 17], padding=1)
    check_attention(kernels, device, torch.float32, shape, rows, (33, 40, 60), max_distance)


@each_half_precision
def test_attention_of_grouped_heads_over_several_tiles(kernels, device, dtype):
    for extent in ((0, 0, 0), (20, 25, 40)):  # Without splits, and with.
        check_attention(kernels, device, dtype, (12, 2, 128), holes([7, 11]), extent)


@each_half_precision
def test_attention_over_a_full_cache(kernels, device, dtype):
    check_attention(kernels, device, dtype, (7, 1, 64), holes([3]), (2000, 2016, 2992), None, 0)


@pytest.mark.parametrize("seed", range(6))
def test_attention_with_rows_in_any_order(kernels, device, seed):
    torch.manual_seed(seed)
    count, max_distance = (40, 70, 100)[seed % 3], (None, 0, 9)[seed // 2]
    bounds = [(0, 1), (-5, 40), (-40, 5), (-4, 5), (0, 30)]
    rows = torch.stack([torch.randint(*bound, (count,)) for bound in bounds])
    extent = torch.randint(80, (3,)).sort().values.tolist()
    check_attention(kernels, device, torch.float16, (2, 1, 16), rows, extent, max_distance)


def test_attention_of_more_rows_than_one_scan(kernels, device):
    check_attention(kernels, device, torch.float16, (1, 1, 16), bidirectional(530), (0, 0, 0), 3)


def test_rows_that_see_no_key_get_zeros(kernels, device):
    rows = table([(0, 0, LINE, 0), (1, 0, LINE, 1)])
    for spare_slots in (0, 100):  # Without splits, and with.
        check_attention(
            kernels, device, torch.float32, (2, 1, 8), rows, (0, 0, 0), None, spare_slots
        )


@pytest.mark.parametrize(
    ("rows", "extent", "max_distance", "unseen_slots"),
    [
        (causal(128), (0, 0, 0), None, slice(64, 128)),
        (bidirectional(128), (0, 0, 0), 8, slice(72, 128)),
        (holes([61, 62], tail=2), (0, 0, 0), None, slice(64, 126)),
        (holes([4]), (100, 104, 110), 8, slice(0, 92)),
    ],
    ids=["later in the line", "beyond the window", "another hole", "distant prefix"],
)
def test_keys_that_a_tile_cannot_see_are_not_read(
    kernels, device, rows, extent, max_distance, unseen_slots
):
    count = rows.shape[1]
    queries = torch.randn(2, 1, count, 16).to(device, torch.float16)
    cache = torch.randn(2, 1, extent[2] + count, 16).to(device, torch.float16)
    cache[:, :, unseen_slots] = torch.nan  # A NaN value spoils the sum even with a weight of 0.
    layout = unaligned(rows, device), unaligned(extent, device), max_distance
    first_tile = kernels.packed_attention(queries, cache, *layout)[:, :64]
    assert first_tile.isfinite().all()


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@each_dtype
@pytest.mark.parametrize("shape", REAL_HEADS, ids=str)
@pytest.mark.parametrize(
    ("rows", "extent", "max_distance"),
    [
        (bidirectional(2048), (0, 0, 0), None),
        (bidirectional(2048), (0, 0, 0), 64),
        (causal(2048), (0, 0, 0), None),
        (holes(range(1, 32), padding=11), (1500, 1516, 2048), None),
        (holes([11]), (1500, 1516, 2048), None),
        (causal(1), (2047, 2047, 2047), None),
    ],
    ids=["context", "local context", "causal context", "512 rows", "16 rows", "1 row"],
)
def test_attention_at_full_size(kernels, device, dtype, shape, rows, extent, max_distance):
    check_attention(kernels, device, dtype, shape, rows, extent, max_distance)
