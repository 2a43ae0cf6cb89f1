"""One pass as arrays: the contract between the runner and a device's back end.

A *slot* is one token's place in the KV cache. A back end owns the slots' tensors: each layer's
keys and values, and the final hidden state, so that a cached token can be asked about again at the
cost of the output head alone. The runner decides what is in which slot, and who sees whom.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int32]
Floats = NDArray[np.float32]

TOP_K = 8
QUERY_FIELDS = ("slot", "first_rank", "stop_rank", "banned_kinds", "target")
"""A query asks what follows the token in `slot`. It allows the tokens whose rank is in the range,
and whose kind shares no bit with `banned_kinds`; `models/vocabulary.py` has ranks and kinds."""


class Segment(NamedTuple):
    """One request's rows, and what they attend to."""

    rows: range
    keys: Ints
    """Slots, each once and in no set order. The rows' own are among them."""
    visible: NDArray[np.bool_]
    """[rows, n]: which of the last n keys each row sees. Every row sees all the keys before those.

    A key may be another segment's row, so a layer stores all rows before any attends.
    """

    def whole_visibility(self) -> NDArray[np.bool_]:
        """returns: [rows, keys]"""
        shared = len(self.keys) - self.visible.shape[1]
        return np.pad(self.visible, ((0, 0), (shared, 0)), constant_values=True)


@dataclass(frozen=True)
class Batch:
    """It may have no rows or no queries."""

    tokens: Ints
    """[rows]. -1 - n is mask number n of a block: the drafting adapter embeds it and acts on it."""
    positions: Ints
    slots: Ints
    segments: Sequence[Segment]
    """In row order, covering all rows. Every segment has at least one row."""
    queries: Ints
    """[queries, QUERY_FIELDS]"""


class Logprobs(NamedTuple):
    """The log-softmax over the vocabulary, leaving out tokens of the kind NEVER."""

    top_tokens: Ints
    """[queries, TOP_K]: the likeliest allowed tokens, best first."""
    top: Floats
    """[queries, TOP_K]. Where fewer tokens are allowed: -inf, beside any token."""
    allowed: Floats
    """[queries]: of all the allowed tokens together."""
    target: Floats
    """[queries]: of the query's target, allowed or not."""

    @classmethod
    def of(cls, table: Floats) -> Self:
        """table: [queries, 2 * TOP_K + 2], as the `top_logprobs` kernel returns it"""
        return cls(table[:, :TOP_K].astype(np.int32), table[:, TOP_K:-2], *table[:, -2:].T)


class Backend(Protocol):
    slots: int
    slot_bytes: int
    max_masks: int
    """The most masks in a block of drafts, or 0 without a drafting adapter."""

    def run(self, batch: Batch) -> Logprobs: ...
