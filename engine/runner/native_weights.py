"""A checkpoint and its adapters, laid out for the native kernels. No torch."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from midspan.core.completion import Progress
from midspan.engine.models.causal_adapter import Adapters
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.families import FUSED_PROJECTIONS, rope_theta
from midspan.engine.models.llama_weights import EMBEDDING, HEAD, LlamaWeights
from midspan.engine.models.stored_tensors import Embedding
from midspan.engine.runner.batch import Floats
from midspan.engine.runner.native_cache import huge_pages
from midspan.engine.runner.native_calibration import (
    SAMPLE,
    CalibrationPass,
    Projection,
    sink_tokens,
)
from midspan.kernels.cpu.layout import GROUP, PANEL, Shape, padded
from midspan.kernels.cpu.quantise import pack_head_vectors, pack_weights

NORM_BEFORE = {"qkv": "input_layernorm", "gate_up": "post_attention_layernorm"}
SLICE_ROWS = 8 * PANEL
"""So many rows of a matrix are packed at once. They stay in the processor's cache."""
HEAD_SAMPLE_TOKENS = 4096
SIZE_FLOOR, MIN_SIZE = 0.3, 1e-6

Places = NDArray[np.intp]


def shape_of(checkpoint: Checkpoint, adapters: Adapters) -> Shape:
    config, tensors, drafting = checkpoint.config, checkpoint.tensors, adapters.drafting
    heads, (vocabulary, width) = config["num_attention_heads"], tensors[EMBEDDING].shape
    return Shape(
        layers=config["num_hidden_layers"],
        true_width=width,
        inner=padded(checkpoint.projection_shapes["layers.0.down"][1]),
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        true_head_dim=config.get("head_dim") or width // heads,
        vocabulary=padded(vocabulary, PANEL),
        norm_eps=config["rms_norm_eps"],
        has_head_norms="model.layers.0.self_attn.q_norm.weight" in tensors,
        biased=tuple(
            name
            for name, parts in FUSED_PROJECTIONS
            if f"model.layers.0.{parts[0]}.bias" in tensors
        ),
        sinks=len(sink_tokens(checkpoint, adapters)),
        rank=padded(drafting.rank if drafting else 0),
    )


def embedding_of(checkpoint: Checkpoint, adapters: Adapters) -> Embedding:
    learnt: dict[int, Floats] = {}
    if filling := adapters.filling:
        learnt |= zip(filling.markers, filling.embeddings, strict=True)
    if drafting := adapters.drafting:
        learnt |= {-1 - n: row for n, row in enumerate(drafting.embeddings)}
    stored = checkpoint.tensors[EMBEDDING]
    return Embedding(stored.read_stored(), stored.decode, learnt)


def pack_model(
    checkpoint: Checkpoint, adapters: Adapters, shape: Shape, progress: Progress
) -> NDArray[np.uint8]:
    """returns: the bytes of a `shape.model` and its layers. One layer at a time is in float32."""
    content = huge_pages(shape.model.itemsize + shape.layers * shape.layer.itemsize)
    [model] = content[: shape.model.itemsize].view(shape.model)
    weights = LlamaWeights(checkpoint, adapters.filling)
    tokens = [*sink_tokens(checkpoint, adapters), *checkpoint.vocabulary.encode(SAMPLE)]
    embedded = embedding_of(checkpoint, adapters)[np.array(tokens, np.int32)]
    calibration = CalibrationPass(
        shape, rope_theta(checkpoint.config), embedded, checkpoint.is_causal
    )
    channels, drafting = head_places(shape, 1), adapters.drafting
    for index, packed in enumerate(content[shape.model.itemsize :].view(shape.layer)):
        progress(f"Packing {checkpoint.name} for this processor", index / shape.layers)
        prefix, head_gains = f"model.layers.{index}", []
        layer = dict(projections(weights, prefix))
        if shape.has_head_norms:
            head_gains = [weights[f"{prefix}.self_attn.{part}_norm.weight"] for part in "qk"]
            packed["head_gains"][:, channels] = head_gains
        for part, vectors in zip(
            ("key", "value"), calibration.layer(layer, head_gains), strict=True
        ):
            pack_head_vectors(vectors, channels, model["sinks"]["cached"][:, index][part])
        for name in shape.projections:
            factors = drafting.factors(f"layers.{index}.{name}") if drafting else None
            input_sizes = calibration.input_sizes[name]
            pack_projection(shape, name, layer.pop(name), input_sizes, factors, packed[name])
    model["sinks"]["stream"][:, : shape.true_width] = calibration.stream[: shape.sinks]
    pack_head(checkpoint, adapters, shape, calibration.head_input_sizes(), model["head"])
    return content


def projections(weights: LlamaWeights, prefix: str) -> Iterator[tuple[str, Projection]]:
    for name, parts in FUSED_PROJECTIONS:
        weight = np.concatenate([weights[f"{prefix}.{part}.weight"] for part in parts])
        bias, gains = np.zeros_like(weight[:, 0]), np.ones_like(weight[0])
        if f"{prefix}.{parts[0]}.bias" in weights:
            bias = np.concatenate([weights[f"{prefix}.{part}.bias"] for part in parts])
        if name in NORM_BEFORE:
            gains = weights[f"{prefix}.{NORM_BEFORE[name]}.weight"]
        yield name, Projection(weight, bias, gains)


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
    projection: Projection,
    input_sizes: Floats,
    factors: tuple[Floats, Floats] | None,
    packed: Any,
) -> None:
    weight, bias, gains = projection
    rows, columns = places(shape, name, *weight.shape)
    packed["smoothing"][columns] = smoothing = smoothing_for(weight, gains, input_sizes)
    pack(weight, gains / smoothing, rows, columns, packed["weights"])
    if name in shape.biased:
        packed["bias"][rows] = bias
    if factors:
        down, up = factors
        pack(down.T, gains / smoothing, np.arange(len(up)), columns, packed["lower"])
        pack(up.T, np.ones_like(up[:, 0]), rows, np.arange(len(up)), packed["lift"])


def pack_head(
    checkpoint: Checkpoint, adapters: Adapters, shape: Shape, input_sizes: Floats, packed: Any
) -> None:
    """What all tokens share is left out: it moves every logit alike, and would use up the bits."""
    tensors, gains = checkpoint.tensors, checkpoint.tensors["model.norm.weight"].read()
    is_tied = checkpoint.config.get("tie_word_embeddings", False) and HEAD not in tensors
    stored, filling = tensors[EMBEDDING if is_tied else HEAD], adapters.filling
    sample = stored.read(slice(HEAD_SAMPLE_TOKENS))
    shared = sample.mean(0)
    smoothing = smoothing_for(sample - shared, gains, input_sizes)
    packed["smoothing"][: shape.true_width] = smoothing
    for first in range(0, stored.shape[0], SLICE_ROWS):
        weight = stored.read(slice(first, first + SLICE_ROWS))
        if filling and is_tied:
            for token, row in zip(filling.markers, filling.embeddings, strict=True):
                if first <= token < first + len(weight):
                    weight[token - first] = row
        padding = (0, -len(weight) % PANEL), (0, shape.width - shape.true_width)
        weight = (weight - shared) * (gains / smoothing)
        pack_weights(np.pad(weight, padding), packed["weights"], first)
