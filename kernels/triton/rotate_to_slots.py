# mypy: disable-error-code="import-untyped, no-untyped-def, untyped-decorator"
"""Rotary embedding and the cache write. A program turns a block of one row's heads."""

import triton
import triton.language as tl
from torch import Tensor

from midspan.kernels.reference import Rotation
from midspan.kernels.triton.strides import outer_strides

BLOCK_HEADS = 16


def rotate_to_slots(
    queries: Tensor, keys_values: Tensor, rotation: Rotation, cache: Tensor, slots: Tensor
) -> Tensor:
    """As `reference.rotate_to_slots`, in one launch."""
    heads, count, head_dim = queries.shape
    rotated = queries.new_empty(heads, count, head_dim)
    _rotate_to_slots_kernel[count, triton.cdiv(heads, BLOCK_HEADS)](
        queries,
        outer_strides(queries),
        keys_values,
        outer_strides(keys_values),
        cache,
        outer_strides(cache),
        rotated,
        *(part.contiguous() for part in (*rotation, slots)),
        heads,
        cache.shape[1],
        half=head_dim // 2,
        block_half=triton.next_power_of_2(head_dim // 2),
        block_heads=BLOCK_HEADS,
    )
    return rotated


@triton.jit(do_not_specialize=["slots", "heads", "kv_heads"])
def _rotate_to_slots_kernel(
    queries,
    query_strides,
    keys_values,
    key_strides,
    cache,
    cache_strides,
    rotated,
    cosines,
    signed_sines,
    slots,
    heads,
    kv_heads,
    half: tl.constexpr,
    block_half: tl.constexpr,
    block_heads: tl.constexpr,
):
    row, count = tl.program_id(0), tl.num_programs(0)
    head = tl.program_id(1) * block_heads + tl.arange(0, block_heads)[:, None]
    pairs = tl.arange(0, block_half)[None, :]
    is_query = (head < heads) & (pairs < half)
    is_key = (head < kv_heads) & (pairs < half)

    queries += head * query_strides[0] + row * query_strides[1] + pairs
    keys_values += head * key_strides[1] + row * key_strides[2] + pairs
    query = _load_halves(queries, is_query, half)
    key = _load_halves(keys_values, is_key, half)
    value = _load_halves(keys_values + key_strides[0], is_key, half)
    angles = (2 * row + 1) * half + pairs  # In the second half, sines are not negated.
    cos, sin = tl.load(cosines + angles, pairs < half), tl.load(signed_sines + angles, pairs < half)
    cache += head * cache_strides[1] + tl.load(slots + row) * cache_strides[2] + pairs

    rotated += (head * count + row) * 2 * half + pairs
    _store_halves(rotated, _turn(query, cos, sin), is_query, half)
    _store_halves(cache, _turn(key, cos, sin), is_key, half)
    _store_halves(cache + cache_strides[0], value, is_key, half)


@triton.jit
def _turn(halves, cos, sin):
    first, second = halves[0].to(tl.float32), halves[1].to(tl.float32)
    return first * cos - second * sin, second * cos + first * sin


@triton.jit
def _load_halves(pointers, mask, half: tl.constexpr):
    return tl.load(pointers, mask), tl.load(pointers + half, mask)


@triton.jit
def _store_halves(pointers, halves, mask, half: tl.constexpr):
    tl.store(pointers, halves[0], mask)
    tl.store(pointers + half, halves[1], mask)
