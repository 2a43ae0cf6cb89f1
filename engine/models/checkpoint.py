"""Reading a checkpoint folder or a GGUF file. It never runs their code or unpickles anything."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from midspan.core.errors import MidspanError
from midspan.engine.models.families import FUSED_PROJECTIONS, markers_of, standard_tensor_name
from midspan.engine.models.files import Contents, Floats, StoredTensor, read_folder
from midspan.engine.models.vocabulary import BLANK, EXPAND, LINE_BREAK, NEVER, STOP, Vocabulary

DAMAGE = SafetensorError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError
ROUNDING_STEPS = 4
"""Rounding to b bits moves a row by about 2 / 2 ** b of its length. We allow twice that."""


class Original(NamedTuple):
    """The preset of which a GGUF file is a quantised copy. They share an adapter and a scorer."""

    preset: str
    fingerprint: str


class Checkpoint:
    """A model's configuration, vocabulary and tensors."""

    def __init__(
        self,
        name: str,
        folder: Path,
        overrides: Mapping[str, Any] | None = None,
        has_weights: bool = True,
    ) -> None:
        """`folder` may be a GGUF file. `overrides` replace fields of the implied `Markers`."""
        self.name, self.folder = name, folder
        with self.reading():
            try:
                contents = read_contents(folder, has_weights)
                self.config, tokenizer_config, tokenizer, tensors = contents
                added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
                implied = markers_of(self.config, tokenizer_config, added)
                self.markers = replace(implied, **overrides or {})
                self.vocabulary = Vocabulary(tokenizer, self.config["vocab_size"])
                self.tensors = {standard_tensor_name(tensor.name): tensor for tensor in tensors}
                self.original = original_of(self.tensors) if folder.is_file() else None
            except (MidspanError, OSError) as error:
                raise MidspanError(f"{name} is not a usable model: {error}") from error
        self.parameters = sum(math.prod(tensor.shape) for tensor in self.tensors.values())
        if not self.is_causal and not 0 <= self.markers.mask < len(self.vocabulary.pieces):
            raise MidspanError(f"{name} has no mask token in its vocabulary; set mask_id")

    @property
    def is_causal(self) -> bool:
        return self.markers.length == "causal"

    @cached_property
    def token_kinds(self) -> list[int]:
        vocabulary, kinds = self.vocabulary, [0] * len(self.vocabulary.pieces)
        for kind, ids in (
            (LINE_BREAK, vocabulary.line_break_ids),
            (LINE_BREAK | BLANK, vocabulary.blank_ids),
            (NEVER, vocabulary.textless_ids),
            (STOP, self.markers.stop),
            (EXPAND, [self.markers.expand] if self.markers.length == "expand" else []),
        ):
            for token in ids:
                kinds[token] = kind
        return kinds

    @cached_property
    def projection_shapes(self) -> dict[str, tuple[int, int]]:
        """(outputs, inputs) of each fused projection of a Llama-family model."""
        shapes = {}
        for layer in range(self.config["num_hidden_layers"]):
            for name, parts in FUSED_PROJECTIONS.items():
                sizes = [self.tensors[f"model.layers.{layer}.{one}.weight"].shape for one in parts]
                shapes[f"layers.{layer}.{name}"] = sum(size[0] for size in sizes), sizes[0][1]
        return shapes

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the weights wherever they are stored, by a sample of every tensor."""
        if self.original:
            return self.original.fingerprint
        digest = hashlib.sha256()
        for _, tensor in sorted(self.tensors.items()):
            digest.update(tensor.read(slice(1)).tobytes())
        return digest.hexdigest()[:16]

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except DAMAGE as error:
            # A hub snapshot is a folder of links: the damaged bytes lie beside `snapshots`.
            caches = [up.parent for up in self.folder.parents[:2] if up.name == "snapshots"]
            remedy = f"; delete {caches[0]} to download it again" if caches else ""
            raise MidspanError(
                f"{self.name} is damaged or incomplete ({type(error).__name__}: {error}){remedy}"
            ) from error


def read_contents(path: Path, has_weights: bool = True) -> Contents:
    if not path.is_file():
        return read_folder(path, has_weights)
    from midspan.engine.models.gguf_file import read_gguf  # A GPU host may lack `gguf`.

    return read_gguf(path)


def original_of(tensors: Mapping[str, StoredTensor]) -> Original | None:
    """A preset ships the first rows of some tensors. GGUF keeps norms in float32, so they must be
    equal. A fine-tune passes only if it also moved the matrices less than rounding does."""
    for path in sorted((Path(__file__).parents[1] / "data").glob("*.sample.safetensors")):
        with safe_open(path, "np") as sample:
            names = sample.offset_keys()
            if all(is_rounded(tensors.get(name), sample.get_tensor(name)) for name in names):
                return Original(path.name.split(".")[0], sample.metadata()["fingerprint"])
    return None


def is_rounded(tensor: StoredTensor | None, rows: Floats) -> bool:
    if tensor is None or tensor.shape[1:] != rows.shape[1:] or tensor.shape[0] < len(rows):
        return False
    bits = 8 * tensor.storage.itemsize / tensor.block_size
    error = np.linalg.norm(tensor.read(slice(len(rows))) - rows)
    return bool(error <= ROUNDING_STEPS / 2**bits * np.linalg.norm(rows))
