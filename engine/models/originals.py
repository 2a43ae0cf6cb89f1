"""Recognising a quantised copy of a preset's weights, which may use its adapter and scorer."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from midspan.engine.models.stored_tensors import StoredTensor

SUFFIX = ".sample.safetensors"
ROUNDING_STEPS = 4
"""Rounding to b bits moves a row by about 2 / 2 ** b of its length. We allow twice that."""


class Original(NamedTuple):
    preset: str
    fingerprint: str


def original_of(tensors: Mapping[str, StoredTensor]) -> Original | None:
    """A preset ships the first rows of some tensors. GGUF keeps norms in float32, so they must be
    equal. A fine-tune passes only if it also moved the matrices less than rounding does."""
    for path in sorted((Path(__file__).parents[1] / "data").glob(f"*{SUFFIX}")):
        with safe_open(path, "np") as sample:
            names = sample.offset_keys()
            if all(is_rounded(tensors.get(name), sample.get_tensor(name)) for name in names):
                return Original(path.name.removesuffix(SUFFIX), sample.metadata()["fingerprint"])
    return None


def is_rounded(tensor: StoredTensor | None, rows: NDArray[np.float32]) -> bool:
    if tensor is None or tensor.shape[1:] != rows.shape[1:] or tensor.shape[0] < len(rows):
        return False
    bits = 8 * tensor.storage.itemsize / tensor.block_size
    error = np.linalg.norm(tensor.read(slice(len(rows))) - rows)
    return bool(error <= ROUNDING_STEPS / 2**bits * np.linalg.norm(rows))
