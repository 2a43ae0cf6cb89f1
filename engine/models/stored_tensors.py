"""A checkpoint's tensors as numpy arrays.

safetensors checks and describes a file. It cannot give numpy a bfloat16, so we read the bytes.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from midspan.core.errors import MidspanError

STORAGE_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"}


class StoredTensor(NamedTuple):
    path: Path
    name: str
    storage: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int

    def read(self, rows: slice = slice(None)) -> NDArray[np.float32]:
        return as_float32(self.read_stored(rows))

    def read_stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        """A copy, which nothing that later happens to the file can harm."""
        (start, stop, _), row_size = rows.indices(self.shape[0]), math.prod(self.shape[1:])
        offset = self.offset + start * row_size * self.storage.itemsize
        values = np.fromfile(self.path, self.storage, (stop - start) * row_size, offset=offset)
        return values.reshape(stop - start, *self.shape[1:])


@dataclass(frozen=True)
class Embedding:
    table: NDArray[Any]
    """As it is stored, which takes half the memory of float32."""
    learnt: Mapping[int, NDArray[np.float32]]
    """The rows that adapters add or replace. Masks have negative tokens."""

    def __getitem__(self, tokens: NDArray[np.int32]) -> NDArray[np.float32]:
        rows = as_float32(self.table[np.maximum(tokens, 0)])
        for index, token in enumerate(tokens.tolist()):
            if token < 0 or token in self.learnt:
                rows[index] = self.learnt[token]
        return rows


def as_float32(stored: NDArray[Any]) -> NDArray[np.float32]:
    if stored.dtype == np.uint16:  # A bfloat16 is the upper half of a float32.
        stored = np.left_shift(stored, 16, dtype=np.uint32).view(np.float32)
    return stored.astype(np.float32, copy=False)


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
