"""A checkpoint's tensors as numpy arrays.

safetensors checks and describes a file. It cannot give numpy a bfloat16, so we read the bytes.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from midspan.core.errors import MidspanError

STORAGE_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"}

Decode = Callable[[NDArray[Any]], NDArray[np.float32]]


def as_float32(stored: NDArray[Any]) -> NDArray[np.float32]:
    if stored.dtype == np.uint16:  # A bfloat16 is the upper half of a float32.
        stored = np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
    return stored.astype(np.float32, copy=False)


@dataclass(frozen=True)
class StoredTensor:
    path: Path
    name: str
    storage: np.dtype[Any]
    """Of one weight, or of a quantised block of `block_size` neighbours in a row."""
    shape: tuple[int, ...]
    offset: int
    block_size: int = 1
    decode: Decode = as_float32

    def read(self, rows: slice = slice(None)) -> NDArray[np.float32]:
        return self.decode(self.read_stored(rows))

    def read_stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        """A copy, which nothing that later happens to the file can harm."""
        start, stop, _ = rows.indices(self.shape[0])
        row_size = math.prod(self.shape[1:]) // self.block_size
        offset = self.offset + start * row_size * self.storage.itemsize
        values = np.fromfile(self.path, self.storage, (stop - start) * row_size, offset=offset)
        return (
            values.reshape(stop - start, *self.shape[1:-1], row_size) if self.shape[1:] else values
        )


@dataclass(frozen=True)
class Embedding:
    table: NDArray[Any]
    """As it is stored, which takes less memory than float32."""
    decode: Decode
    learnt: Mapping[int, NDArray[np.float32]]
    """The rows that adapters add or replace. Masks have negative tokens."""

    def __getitem__(self, tokens: NDArray[np.int32]) -> NDArray[np.float32]:
        rows = self.decode(self.table[np.maximum(tokens, 0)])
        for index, token in enumerate(tokens.tolist()):
            if token < 0 or token in self.learnt:
                rows[index] = self.learnt[token]
        return rows


def stored_tensors(path: Path) -> Iterator[StoredTensor]:
    """The format allows no gaps: the tensors lie end to end, up to the end of the file."""
    with safe_open(path, "np") as file:
        offset = path.stat().st_size
        for name in reversed(file.offset_keys()):
            tensor = file.get_slice(name)
            if (dtype := tensor.get_dtype()) not in STORAGE_TYPES:
                raise MidspanError(f"{path} holds {dtype} weights, which are not supported")
            storage, shape = np.dtype(STORAGE_TYPES[dtype]), tuple(tensor.get_shape())
            offset -= math.prod(shape) * storage.itemsize
            yield StoredTensor(path, name, storage, shape, offset)
