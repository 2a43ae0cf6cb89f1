"""Every buffer of a pass, as a numpy dtype that Python and the kernels both go by."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from midspan.kernels.cpu.builder import F32, I8, I16, I32, I64, DType, array, pointer, record

GROUP = 32
"""So many channels share one Hadamard rotation, and their activations share a scale."""
QUAD = 4
"""Channels that one step of a dot product takes."""
PANEL = 16
"""Outputs whose weights are interleaved: a quad of each fills a cache line."""
STEPS = GROUP // QUAD
PLANES = 4
"""A group's lines are dealt among planes, far apart: a core reads four streams faster than one."""
LANES = 8
"""An attention tile's (row, head) pairs. All of them read the same KV head."""
BLOCK_KEYS = 64
"""So many keys' values stay in the L1 cache while each tile of channels reads them."""
TOP_K = 8
HEAD_QUERIES = 32
"""Queries that share one read of the head. More would gain nothing, and their logits take room."""
HEAD_TASK_TOKENS = 256

ACTIVATIONS = record(quads=array(I32, STEPS), scale=F32, offset=I32)
"""One group of one row. A matrix of them is [groups, rows], so a tile's rows are adjacent."""
LINE = array(I8, PANEL * QUAD)
"""A quad of each of a panel's outputs. Each weight is stored plus 128."""
TILE = record(
    first_lane=I64,
    stop_lane=I64,
    keys=pointer(I32),
    key_count=I64,
    visible=pointer(I8),
    first_row=I64,
    tail_keys=I64,
    first_seen=I64,
    seen_count=I64,
)
"""Lanes are numbered row * sharing + head. `visible` is [rows from first_row, the tail's keys]."""
SEEN = record(slot=I32, lane_bits=I32)
QUERY = record(slot=I32, first_rank=I32, stop_rank=I32, banned_kinds=I32, target=I32)
CHOICE = record(top_tokens=array(I32, TOP_K), top=array(F32, TOP_K), allowed=F32, target=F32)
"""One query's share of the runner's `Logprobs`."""


def padded(size: int, multiple: int = GROUP) -> int:
    return -(-size // multiple) * multiple


def matrix(outputs: int, inputs: int) -> DType:
    lines = array(LINE, PLANES, outputs // PANEL, inputs // GROUP, STEPS // PLANES)
    return record(scales=array(F32, outputs), lines=lines)


@dataclass(frozen=True)
class Shape:
    """All that the kernels are specialised for. Sizes are padded, unless they are called true."""

    layers: int
    true_width: int
    inner: int
    heads: int
    kv_heads: int
    true_head_dim: int
    vocabulary: int
    norm_eps: float
    has_head_norms: bool
    biased: tuple[str, ...]
    sinks: int
    """How many tokens have their row at position 0 precomputed, as attention sinks."""
    rank: int
    """The drafting adapter's rank, or 0."""

    @property
    def width(self) -> int:
        return padded(self.true_width)

    @property
    def head_dim(self) -> int:
        return padded(self.true_head_dim)

    @property
    def sharing(self) -> int:
        return self.heads // self.kv_heads

    @property
    def projections(self) -> dict[str, tuple[int, int]]:
        """(outputs, inputs). In `gate_up`, a group of gates and its group of ups alternate."""
        return {
            "qkv": ((self.heads + 2 * self.kv_heads) * self.head_dim, self.width),
            "out": (self.width, self.heads * self.head_dim),
            "gate_up": (2 * self.inner, self.width),
            "down": (self.width, self.inner),
        }

    @cached_property
    def layer(self) -> DType:
        """`smoothing` multiplies a matrix's inputs, and has been divided out of its weights."""
        projections = {
            name: record(
                smoothing=array(F32, inputs),
                bias=array(F32, outputs * (name in self.biased)),
                lower=matrix(self.rank, inputs),
                weights=matrix(outputs, inputs),
                lift=matrix(outputs * bool(self.rank), self.rank),
            )
            for name, (outputs, inputs) in self.projections.items()
        }
        return record(**projections, head_gains=array(F32, 2, self.head_dim))

    @cached_property
    def model(self) -> DType:
        """The layers lie past its end, as in C, since a dtype cannot hold over 2 GiB."""
        head = record(smoothing=array(F32, self.width), weights=matrix(self.vocabulary, self.width))
        cached = array(self.cached, self.layers, self.kv_heads)
        sinks = array(record(cached=cached, stream=array(F32, self.width)), self.sinks)
        padding = array(I8, -sinks.itemsize % LINE.itemsize)
        return record(head=head, sinks=sinks, padding=padding, layers=array(self.layer, 0))

    @cached_property
    def head_vector(self) -> DType:
        """A query, key or value."""
        return record(levels=array(I16, self.head_dim), scale=F32, padding=I32)

    @cached_property
    def cached(self) -> DType:
        return record(key=self.head_vector, value=self.head_vector)

    @cached_property
    def attention_scratch(self) -> DType:
        """Not on the stack: on Windows, a frame of over a page calls into a library."""
        return record(
            queries=array(I32, self.head_dim // 2, LANES),
            scores=array(F32, BLOCK_KEYS, LANES),
            probabilities=array(I32, BLOCK_KEYS // 2, LANES),
            outputs=array(F32, LANES, self.head_dim),
            value_offsets=array(I64, BLOCK_KEYS),
            factors=array(F32, 2, LANES),
            query_scales=array(F32, 2 * LANES),  # Half is padding, to a whole cache line.
        )

    def buffers(self, rows: int, threads: int) -> dict[str, tuple[DType, int]]:
        """What phases hand to each other: the type of an element, and how many there are."""
        return {
            "stream": (array(F32, self.width), rows),
            "squares": (F32, self.width // GROUP * rows + LANES),
            "normed": (ACTIVATIONS, self.width // GROUP * max(rows, HEAD_QUERIES)),
            "lowered": (ACTIVATIONS, self.rank // GROUP * rows),
            "head_queries": (array(self.head_vector, self.heads), rows),
            "attended": (ACTIVATIONS, self.heads * self.head_dim // GROUP * rows),
            "gated": (ACTIVATIONS, self.inner // GROUP * rows),
            "logits": (array(F32, self.vocabulary), HEAD_QUERIES),
            "products": (array(F32, max(self.head_dim, 2 * GROUP)), threads * rows),
            "attention": (self.attention_scratch, threads),
            "inverse_rms": (F32, threads * (rows + 4 * LANES)),
        }

    @cached_property
    def job(self) -> DType:
        """The argument of a pass. Masks lie among the `mask_rows` rows from `first_mask` on."""
        return record(
            **dict.fromkeys(("threads", "slot_count", "rows", "first_mask", "mask_rows"), I64),
            **dict.fromkeys(("tile_count", "query_count", "phases"), I64),
            model=pointer(self.model),
            ranks=pointer(I32),
            kinds=pointer(I32),
            cache=pointer(self.cached),  # [layers, kv_heads, slots]
            hidden=pointer(array(ACTIVATIONS, self.width // GROUP)),  # [slots]
            tokens=pointer(I32),
            slots=pointer(I32),
            sinks=pointer(I32),  # [rows]: which sink each is, or -1
            rotations=pointer(array(F32, 2, self.head_dim // 2)),  # [rows]: cosines, sines
            tiles=pointer(TILE),
            seen=pointer(SEEN),
            queries=pointer(QUERY),
            choices=pointer(CHOICE),
            counters=pointer(I64),
            **{name: pointer(element) for name, (element, _) in self.buffers(0, 0).items()},
        )


def rotations(shape: Shape, theta: float, positions: NDArray[np.int32]) -> NDArray[np.float32]:
    """returns: [positions, cosines then sines], each for half of a padded head"""
    pairs = np.arange(shape.head_dim // 2, dtype=np.float32)
    angles = positions.astype(np.float32)[:, None] * theta ** (-2 * pairs / shape.true_head_dim)
    return np.concatenate([np.cos(angles), np.sin(angles)], 1)
