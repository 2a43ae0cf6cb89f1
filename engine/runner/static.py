"""The GPU's back end: passes of a few fixed sizes over fixed buffers, which CUDA graphs can replay.

A pass is one upload, one launch and one read-back. The same code runs uncaptured on any device.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from midspan.engine.models.llama import Llama
from midspan.engine.runner.batch import QUERY_FIELDS, TOP_K, Batch, Logprobs, Segment
from midspan.engine.runner.graphs import Capture, CaptureError, Launch, uncaptured
from midspan.kernels.reference import BLOCK_KEYS, TORCH, Kernels, Rotation, Sight

Longs = NDArray[np.int64]

ROW_FIELDS = 6
"""Token, position, slot, and the three of `Sight.spans`."""
WARMED_ROWS = 2048
"""Enough for a prefill chunk and the draft trees that share its pass."""
PREFILL_QUERIES = 128
MIN_KEYS = 2048
UPLOAD_LENGTH = 2**18


class Bucket(NamedTuple):
    rows: int
    queries: int
    keys: int

    @property
    def table_lengths(self) -> tuple[int, int]:
        return ROW_FIELDS * self.rows, len(QUERY_FIELDS) * self.queries


class StaticBackend:
    def __init__(
        self,
        model: Llama,
        slots: int,
        kernels: Kernels = TORCH,
        capture: Capture = uncaptured,
    ) -> None:
        self._model, self.slots, self._kernels, self._capture = model, slots, kernels, capture
        self.max_masks, device = model.max_masks, model.device
        # Padding rows write to one more slot, which no real row sees.
        self._keys_values = model.empty_cache(slots + 1).zero_()
        self._hidden = self._keys_values.new_zeros(slots + 1, model.width)
        self.slot_bytes = (self._keys_values.nbytes + self._hidden.nbytes) // (slots + 1)
        self._staged = torch.zeros(UPLOAD_LENGTH, dtype=torch.long, pin_memory=self._hidden.is_cuda)
        self._uploaded = torch.zeros_like(self._staged, device=device)
        self._launches: dict[Bucket, Launch] = {}
        if capture is not uncaptured:
            self._warm_up()

    @torch.inference_mode()
    def run(self, batch: Batch) -> Logprobs:
        keys = sum(whole_blocks(len(segment.keys)) for segment in batch.segments)
        bucket = self._bucket_for(len(batch.tokens), len(batch.queries), keys)
        parts = pack(batch, bucket, self.slots)
        try:
            result = self._launch(bucket, parts)
        except CaptureError:  # The model has loaded, so only this rare size goes without a graph.
            self._launches[bucket] = partial(self.step, bucket, self._uploaded)
            result = self._launch(bucket, parts)
        return Logprobs.of(result[: len(batch.queries)])

    def _bucket_for(self, rows: int, queries: int, keys: int) -> Bucket:
        """In a tree, nearly every row has a query. In a prefill, few have."""
        size = round_up(max(rows, queries))
        # Only torch's attention pays for padded keys, so only it is bucketed by key count.
        pads_keys = self._kernels.tree_attention is TORCH.tree_attention and keys > MIN_KEYS
        return Bucket(
            size if rows else 0,
            min(size, PREFILL_QUERIES) if queries <= PREFILL_QUERIES else size,
            round_up(keys) if pads_keys else MIN_KEYS,
        )

    @torch.inference_mode()
    def _warm_up(self) -> None:
        """Capture one client's buckets now, largest first so that the rest fit in its memory."""
        buckets = {self._bucket_for(count, 0, 0) for count in range(1, WARMED_ROWS + 1)}
        for count in range(2 * PREFILL_QUERIES + 1):
            buckets |= {self._bucket_for(count, count, 0), self._bucket_for(0, count, 0)}
        nothing = np.zeros(0, np.int32)
        padding = Batch(nothing, nothing, nothing, [], nothing.reshape(0, len(QUERY_FIELDS)))
        for bucket in sorted(buckets, reverse=True):
            self._launch(bucket, pack(padding, bucket, self.slots))

    def _launch(self, bucket: Bucket, parts: list[Longs]) -> NDArray[np.float32]:
        length = sum(map(len, parts))
        if length + bucket.keys > UPLOAD_LENGTH:  # So large a pass hardly notices its launches.
            inputs = torch.from_numpy(np.concatenate([*parts, np.zeros(bucket.keys, np.int64)]))
            return self.step(bucket, inputs.to(self._uploaded.device)).cpu().numpy()
        staged = self._staged[:length]
        np.concatenate(parts, out=staged.numpy())
        self._uploaded[:length].copy_(staged, non_blocking=True)
        if bucket not in self._launches:
            self._launches[bucket] = self._capture(partial(self.step, bucket, self._uploaded))
        # Reading waits for the card, so the next pass finds `_staged` free.
        return self._launches[bucket]().cpu().numpy()

    def step(self, bucket: Bucket, inputs: Tensor) -> Tensor:
        """Everything that happens on the device. Running it twice changes nothing.

        inputs: as `pack` lays them out. returns: [bucket.queries, 2 * TOP_K + 2]
        """
        model, kernels = self._model, self._kernels
        lengths = bucket.table_lengths
        rows, queries, lists = inputs.split([*lengths, len(inputs) - sum(lengths)])
        if bucket.rows:
            rows = rows.view(ROW_FIELDS, -1)
            (tokens, positions, slots), sight = rows[:3], Sight(rows[3:], lists, bucket.keys)
            rotation = Rotation.at(positions, model.reaches[0].theta, model.head_dim, torch.float32)

            def attend(layer: int, queries: Tensor, keys_values: Tensor) -> Tensor:
                cache = self._keys_values[layer]
                queries = kernels.rotate_to_slots(queries, keys_values, rotation, cache, slots)
                return kernels.tree_attention(queries, cache, sight)

            hidden = model.hidden(tokens, attend, model.drafting, kernels)
            self._hidden.index_copy_(0, slots, hidden)
        queries = queries.view(bucket.queries, -1)
        logits = model.logits(self._hidden.index_select(0, queries[:, 0]))
        return kernels.top_logprobs(logits, queries[:, 1:], model.ranks, model.kinds, TOP_K)


def round_up(count: int) -> int:
    """To 16, 32, 48, 64, 96, 128, 192 ...: each size is a graph, and padding is wasted work."""
    if count <= 32:
        return 16 if count <= 16 else 32
    power = 1 << (count - 1).bit_length()
    return power * 3 // 4 if count <= power * 3 // 4 else power


def whole_blocks(keys: int) -> int:
    return keys + -keys % BLOCK_KEYS


def pack(batch: Batch, bucket: Bucket, spare_slot: int) -> list[Longs]:
    """The upload's parts: rows [ROW_FIELDS, rows], queries [queries, fields], `Sight.lists`."""
    count = len(batch.tokens)
    rows = np.zeros((ROW_FIELDS, bucket.rows), np.int64)
    rows[:3, :count] = batch.tokens, batch.positions, batch.slots
    rows[2, count:] = spare_slot
    queries = np.zeros((bucket.queries, len(QUERY_FIELDS)), np.int64)
    queries[: len(batch.queries)] = batch.queries
    return [rows.ravel(), queries.ravel(), *pack_sight(batch.segments, rows[3:])]


def pack_sight(segments: Sequence[Segment], spans: Longs) -> list[Longs]:
    """Fills in the segments' rows of `Sight.spans`, and returns the parts of `Sight.lists`."""
    key_lists, bit_lists = [], []
    first_block, offset = 0, sum(whole_blocks(len(segment.keys)) for segment in segments)
    for rows, keys, own_visible in segments:
        padded = np.full(whole_blocks(len(keys)), keys[0], np.int64)
        padded[: len(keys)] = keys
        visible = np.zeros((len(rows), len(padded)), np.bool_)
        shared = len(keys) - own_visible.shape[1]
        visible[:, :shared], visible[:, shared : len(keys)] = True, own_visible
        bits = np.packbits(visible, axis=1, bitorder="little").view(np.int64)

        blocks, span = bits.shape[1], spans[:, rows.start : rows.stop]
        span[0] = first_block
        span[1] = first_block + blocks - (bits[:, ::-1] != 0).argmax(1)
        span[2] = np.arange(offset, offset + bits.size, blocks) - first_block
        key_lists.append(padded)
        bit_lists.append(bits.ravel())
        first_block, offset = first_block + blocks, offset + bits.size
    return key_lists + bit_lists
