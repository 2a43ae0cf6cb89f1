"""Rounding weights and activations to 8 bits, and attention's vectors to 16.

The first two are rotated by a Hadamard matrix, a group at a time. That changes no product, and
spreads an outlier over its group.

AVX2 has no instruction that sums byte products into 32 bits. `vpmaddubsw` sums pairs into 16, and
widening each result costs as much again. So the scales are chosen to let a whole group be summed in
16 bits. Each 16-bit lane meets half of a group's channels, and by Cauchy-Schwarz its sum is at most
WEIGHT_NORM * ACTIVATION_NORM, which is under 2 ** 15.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from midspan.kernels.cpu.builder import I8, I16, I32, Ref, Value
from midspan.kernels.cpu.layout import GROUP, PANEL, QUAD
from midspan.kernels.cpu.maths import rounded, sum_of_squares
from midspan.kernels.cpu.targets import Target

LEVELS = 127
WEIGHT_NORM, ACTIVATION_NORM = 215, 152
ROUNDING_NORM = 2
"""The most that rounding adds to the norm of 16 numbers."""
NORM = 32000
"""Of attention's 16-bit vectors, so that no sum of their products can leave 32 bits."""
TINY = 1e-20


def pack_weights(weights: NDArray[np.float32], matrix: Any, first_output: int = 0) -> None:
    """weights: [outputs, inputs], padded -> those outputs of a `layout.matrix`"""
    channels = np.arange(GROUP)
    hadamard = np.where(np.bitwise_count(channels[:, None] & channels) % 2, -1, 1) / GROUP
    halves = np.eye(2, dtype=np.float32)[channels // 2 % 2]
    turned = weights.reshape(-1, GROUP) @ hadamard.astype(np.float32)
    norms = np.sqrt((np.square(turned) @ halves).reshape(len(weights), -1).max(1))
    turned = turned.reshape(weights.shape)
    scales = np.maximum(np.abs(turned).max(1) / LEVELS, norms / (WEIGHT_NORM - ROUNDING_NORM))
    turned /= scales.clip(TINY)[:, None]
    quads = (np.rint(turned, out=turned) + 128).astype(np.uint8).view(np.uint32)
    stop = first_output + len(weights)
    lines = matrix["lines"][:, first_output // PANEL : stop // PANEL].view(np.uint32)
    planes, panels, groups, steps, _ = lines.shape
    lines[:] = quads.reshape(panels, PANEL, groups, planes, steps).transpose(3, 0, 2, 4, 1)
    matrix["scales"][first_output:stop] = scales


def partners(x: Value, distance: int) -> Value:
    return x.shuffle([lane ^ distance for lane in range(x.lanes)])


def store_activations(target: Target, x: Value, place: Ref) -> None:
    """x: [GROUP] -> place: ACTIVATIONS"""
    for distance in (16, 8, 4, 2, 1):
        x = x * [-1 if lane & distance else 1 for lane in range(GROUP)] + partners(x, distance)
    # `vpmaddubsw` saturates unless a pair's sum, too, is in a byte's range.
    peaks = abs(x).max(abs(x + partners(x, 1))).fold(Value.max, QUAD)
    squares = (x * x).sum(QUAD)
    norms = (squares + partners(squares, 1)).sqrt()
    scales = (peaks * (1 / LEVELS)).max(norms * (1 / (ACTIVATION_NORM - ROUNDING_NORM)))
    scale = scales.fold(Value.max).max(TINY)
    levels = rounded(x * (1 / scale))
    place.quads.store(levels.to(I8).view(I32))
    place.scale.store(scale)
    place.offset.store(target.offset(levels.sum(QUAD) * -128))


def pack_head_vectors(vectors: NDArray[np.float32], channels: NDArray[np.intp], out: Any) -> None:
    """vectors: [..., channels] -> out: [...] of `Shape.head_vector`"""
    out["scale"] = scales = (np.linalg.norm(vectors, axis=-1) / NORM).clip(TINY)
    out["levels"][..., channels] = np.rint(vectors / scales[..., None])


def store_head_vector(parts: list[Value], place: Ref) -> None:
    scale = (sum_of_squares(parts).sqrt() * (1 / NORM)).max(TINY)
    inverse = 1 / scale
    for index, part in enumerate(parts):
        place.levels[index * part.lanes].store(rounded(part * inverse).to(I16))
    place.scale.store(scale)
