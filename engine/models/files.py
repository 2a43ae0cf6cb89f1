"""The files that make a checkpoint, and the tensors in them as numpy arrays.

safetensors checks and describes a file. It cannot give numpy a bfloat16, so we read the bytes.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from midspan.core.errors import MidspanError
from midspan.engine.models.families import standard_config
from midspan.engine.models.vocabulary import read_tokenizer

WEIGHTS = "model.safetensors"
WEIGHT_INDEX = "model.safetensors.index.json"
CONFIG = "config.json"
CONFIGS = (CONFIG, "tokenizer_config.json")
TOKENIZER = "tokenizer.json"
TOKENIZER_PARTS = ("vocab.json", "merges.txt")
DESCRIPTIONS = (*CONFIGS, TOKENIZER, *TOKENIZER_PARTS, WEIGHT_INDEX)
WANTED = (*DESCRIPTIONS, WEIGHTS, "model-*.safetensors")
GGUF_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
"""The end of `model-00002-of-00003.gguf`."""
STORAGE_TYPES = {"BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"}

Floats = NDArray[np.float32]


def as_float32(stored: NDArray[Any]) -> Floats:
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
    decode: Callable[[NDArray[Any]], Floats] = as_float32

    def read(self, rows: slice = slice(None)) -> Floats:
        return self.decode(self.read_stored(rows))

    def read_stored(self, rows: slice = slice(None)) -> NDArray[Any]:
        """A copy, which nothing that later happens to the file can harm."""
        start, stop, _ = rows.indices(self.shape[0])
        row_size = math.prod(self.shape[1:]) // self.block_size
        offset = self.offset + start * row_size * self.storage.itemsize
        values = np.fromfile(self.path, self.storage, (stop - start) * row_size, offset=offset)
        return values.reshape(stop - start, row_size) if self.shape[1:] else values


class Contents(NamedTuple):
    """What the files hold, in the names that transformers uses."""

    config: dict[str, Any]
    tokenizer_config: dict[str, Any]
    tokenizer: dict[str, Any]
    tensors: list[StoredTensor]


def weight_files(folder: Path) -> list[Path]:
    if (index := folder / WEIGHT_INDEX).is_file():
        shards = json.loads(index.read_bytes())["weight_map"].values()
        return [folder / name for name in sorted(set(shards))]
    return [folder / WEIGHTS]


def missing_files(folder: Path) -> list[str]:
    has_parts = all((folder / name).is_file() for name in TOKENIZER_PARTS)
    paths = [folder / name for name in (CONFIGS if has_parts else (*CONFIGS, TOKENIZER))]
    return [path.name for path in [*paths, *weight_files(folder)] if not path.is_file()]


def read_folder(folder: Path, has_weights: bool) -> Contents:
    if missing := [name for name in missing_files(folder) if has_weights or name in DESCRIPTIONS]:
        raise MidspanError(f"it has no {missing[0]}")
    config, tokenizer_config = (json.loads((folder / name).read_bytes()) for name in CONFIGS)
    tokenizer = read_tokenizer(folder, tokenizer_config)
    paths = weight_files(folder) if has_weights else []
    tensors = [tensor for path in paths for tensor in stored_tensors(path)]
    return Contents(standard_config(config), tokenizer_config, tokenizer, tensors)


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


def gguf_parts(name: str) -> list[str]:
    """The files of a model that may be split, from the name of any of them."""
    if not (found := GGUF_PART.search(name)):
        return [name]
    stem, count = name[: found.start()], found[1]
    return [f"{stem}-{part + 1:05}-of-{count}.gguf" for part in range(int(count))]
