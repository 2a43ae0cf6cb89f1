"""A checkpoint and its adapters, laid out for the native kernels. No torch.

Meanwhile a calibration pass runs in float32, and yields two things.

*Sinks.* Every token attends to a prompt's first, whose activations are a hundred times theirs. In 8
bits, that one row causes most of a pass's error. But it sees only itself, so its whole row
can be had in advance, for the few tokens that begin prompts: markers, and the starts of comments.

*Sizes.* How large each channel's activations are on a sample of code decides how its share of the
rounding error is split between them and the weights.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from midspan.core.completion import Progress
from midspan.core.languages import SUFFIXES_BY_LANGUAGE, comment_in
from midspan.engine.models.llama_weights import FINAL_GAINS, LlamaWeights
from midspan.engine.models.numpy_llama import SAMPLE, NumpyPass
from midspan.engine.runner.batch import Floats
from midspan.engine.runner.native_cache import huge_pages
from midspan.kernels.cpu.layout import GROUP, PANEL, Shape, padded
from midspan.kernels.cpu.quantise import pack_head_vectors, pack_weights

SLICE_ROWS = 8 * PANEL
"""How many rows of a matrix are packed at once, so that they stay in the processor's cache."""
HEAD_SAMPLE_TOKENS = 4096
SIZE_FLOOR, MIN_SIZE = 0.3, 1e-6

Places = NDArray[np.intp]


def sink_tokens(weights: LlamaWeights) -> list[int]:
    comments = {comment_in(language, "path") for language in SUFFIXES_BY_LANGUAGE}
    markers, filling = weights.checkpoint.markers, weights.adapters.filling
    openers = (weights.checkpoint.vocabulary.encode(comment)[0] for comment in comments)
    return sorted({*markers.start, *markers.stop, *(filling.markers if filling else ()), *openers})


def shape_of(weights: LlamaWeights) -> Shape:
    drafting = weights.adapters.drafting
    return Shape(
        layers=weights.layers,
        true_width=weights.width,
        inner=padded(weights.checkpoint.projection_shapes["layers.0.down"][1]),
        heads=weights.heads,
        kv_heads=weights.kv_heads,
        true_head_dim=weights.head_dim,
        vocabulary=padded(weights.vocabulary),
        norm_eps=weights.norm_eps,
        has_head_norms=weights.has_head_norms,
        biased=weights.biased,
        sinks=len(sink_tokens(weights)),
        rank=padded(drafting.rank if drafting else 0),
    )


def pack_model(weights: LlamaWeights, shape: Shape, progress: Progress) -> NDArray[np.uint8]:
    """returns: the bytes of a `shape.model` and its layers. One layer at a time is in float32."""
    content = huge_pages(shape.model.itemsize + shape.layers * shape.layer.itemsize)
    [model] = content[: shape.model.itemsize].view(shape.model)
    checkpoint, drafting = weights.checkpoint, weights.adapters.drafting
    calibration = NumpyPass(weights, checkpoint.vocabulary.encode(SAMPLE), sink_tokens(weights))
    channels, sinks = head_places(shape, 1), model["sinks"]
    for index, packed in enumerate(content[shape.model.itemsize :].view(shape.layer)):
        progress(f"Packing {checkpoint.name} for this processor", index / shape.layers)
        layer = weights.layer(index)
        packed["head_gains"][:, channels] = layer.get("head_gains", 0)
        for part, vectors in zip(("key", "value"), calibration.run(layer), strict=True):
            pack_head_vectors(vectors, channels, sinks["cached"][:, index][part])
        for name, input_sizes in calibration.input_sizes.items():
            factors = drafting.factors(f"layers.{index}.{name}") if drafting else None
            pack_projection(shape, name, layer, input_sizes, factors, packed[name])
        layer.clear()  # Otherwise two layers would be in memory while the next is read.
    sinks["stream"][:, : shape.true_width] = calibration.stream[: shape.sinks]
    input_sizes = calibration.sizes(calibration.normed(calibration.stream))
    pack_head(weights, shape, input_sizes, model["head"])
    return content


def head_places(shape: Shape, heads: int) -> Places:
    """Each half of a head is padded by itself, since rotation pairs one half with the other."""
    halves = np.arange(2 * heads)[:, None] * (shape.head_dim // 2)
    return (halves + np.arange(shape.true_head_dim // 2)).ravel()


def places(shape: Shape, name: str, outputs: int, inputs: int) -> tuple[Places, Places]:
    """Where a fused projection's outputs and inputs lie among the kernels'."""
    rows, columns = np.arange(outputs), np.arange(inputs)
    if name == "qkv":
        rows = head_places(shape, shape.heads + 2 * shape.kv_heads)
    elif name == "out":
        columns = head_places(shape, shape.heads)
    elif name == "gate_up":
        is_up, channel = np.divmod(rows, outputs // 2)
        rows = (channel // GROUP * 2 + is_up) * GROUP + channel % GROUP
    return rows, columns


def pack(weight: Floats, scales: Floats, rows: Places, columns: Places, matrix: Any) -> None:
    """Packs `weight * scales`, in slices of the kernels' rows."""
    outputs, inputs = len(matrix["scales"]), matrix["lines"].shape[2] * GROUP
    for first in range(0, outputs, SLICE_ROWS):
        part = np.zeros((min(SLICE_ROWS, outputs - first), inputs), np.float32)
        is_here = (rows >= first) & (rows < first + len(part))
        here = rows[is_here] - first
        if len(columns) == inputs:  # Whole rows are copied many times faster.
            part[here] = weight[is_here] * scales
        else:
            part[np.ix_(here, columns)] = weight[is_here] * scales
        pack_weights(part, matrix, first)


def smoothing_for(weight: Floats, gains: Floats, input_sizes: Floats) -> Floats:
    """What to multiply inputs by, and divide columns by, for the least rounding error: it makes
    each input as large as its column, as SmoothQuant does."""

    def floored(sizes: Floats) -> Floats:
        """A channel that is idle in the sample, or in this matrix, need not be so elsewhere."""
        return sizes + np.float32(SIZE_FLOOR * np.median(sizes) + MIN_SIZE)

    column_sizes = np.sqrt(np.einsum("oi,oi->i", weight, weight)) * np.abs(gains)
    smoothing: Floats = np.sqrt(floored(column_sizes) / floored(input_sizes))
    return smoothing


def pack_projection(
    shape: Shape,
    name: str,
    layer: Mapping[str, Floats],
    input_sizes: Floats,
    factors: tuple[Floats, Floats] | None,
    packed: Any,
) -> None:
    weight, gains = layer[name], layer.get(f"{name}.gains", np.ones(1, np.float32))
    rows, columns = places(shape, name, *weight.shape)
    packed["smoothing"][columns] = smoothing = smoothing_for(weight, gains, input_sizes)
    pack(weight, gains / smoothing, rows, columns, packed["weights"])
    if name in shape.biased:
        packed["bias"][rows] = layer[f"{name}.bias"]
    if factors:
        down, up = factors
        pack(down.T, gains / smoothing, np.arange(len(up)), columns, packed["lower"])
        pack(up.T, np.ones_like(up[:, 0]), rows, np.arange(len(up)), packed["lift"])


def pack_head(weights: LlamaWeights, shape: Shape, input_sizes: Floats, packed: Any) -> None:
    """What all tokens share is left out: it moves every logit alike, and would use up the bits."""
    gains = weights[FINAL_GAINS]
    sample = weights.checkpoint.tensors[weights.head].read(slice(HEAD_SAMPLE_TOKENS))
    shared = sample.mean(0)
    smoothing = smoothing_for(sample - shared, gains, input_sizes)
    packed["smoothing"][: shape.true_width] = smoothing
    for first in range(0, weights.vocabulary, SLICE_ROWS):
        weight = weights.rows(weights.head, first, first + SLICE_ROWS)
        padding = (0, -len(weight) % PANEL), (0, shape.width - shape.true_width)
        weight = (weight - shared) * (gains / smoothing)
        pack_weights(np.pad(weight, padding), packed["weights"], first)
