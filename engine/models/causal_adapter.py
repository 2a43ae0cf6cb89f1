"""Adapter files. No torch.

An adapter adds `inputs @ down @ up` to each projection. Version 2 of the format is for causal
models. A *drafting* adapter acts on mask rows alone, so it changes how fast the model answers and
never what. A *filling* adapter acts on every row, and teaches the model to read the suffix.
Version 1 is for diffusion models, and has only each `NAME.down` and `NAME.up`, in float16.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from midspan.core.errors import MidspanError
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.files import Floats

FORMAT_VERSION = 2
METADATA_KEY = "midspan"
LEVELS = 127

Kind = Literal["drafting", "filling"]
Arrays = dict[str, NDArray[Any]]


class FillMarkers(NamedTuple):
    """The control tokens that a filling adapter gives a meaning. The defaults are SmolLM2's."""

    end: int = 0
    file: int = 6
    suffix: int = 8
    resume: int = 9
    hole: int = 10
    tail: int = 11
    old: int = 13
    rewrite: int = 14
    """The last two keep their rows in the file, but no prompt has them."""


@dataclass(frozen=True)
class CausalAdapter:
    kind: Kind
    tensors: Arrays
    """`embeddings`; and for each projection, such as `layers.0.qkv`, `.down`: int8 [inputs, rank],
    `.up`: int8 [rank, outputs] and `.scale`: float32 [rank]."""
    card: Mapping[str, Any] = field(default_factory=dict)
    """The base model, a filling adapter's `markers`, whom to credit, and how far training went."""

    @classmethod
    def quantised(
        cls,
        kind: Kind,
        embeddings: Floats,
        factors: Mapping[str, tuple[Floats, Floats]],
        card: Mapping[str, Any],
    ) -> Self:
        tensors: Arrays = {"embeddings": embeddings}
        for name, (down, up) in factors.items():
            down_step = np.abs(down).max(0).clip(1e-12) / LEVELS
            up_step = np.abs(up).max(1).clip(1e-12) / LEVELS
            tensors[f"{name}.down"] = np.rint(down / down_step).astype(np.int8)
            tensors[f"{name}.up"] = np.rint(up / up_step[:, None]).astype(np.int8)
            tensors[f"{name}.scale"] = down_step * up_step
        return cls(kind, tensors, card)

    @classmethod
    def read(cls, path: Path, base: Checkpoint) -> Self:
        tensors, card = read_adapter(path, base, base.projection_shapes)
        return cls(card["kind"], tensors, card)

    def save(self, path: Path, base: Checkpoint) -> None:
        card = {**self.card, "version": FORMAT_VERSION, "kind": self.kind}
        write_with_card(path, self.tensors, card, base)

    @property
    def embeddings(self) -> Floats:
        """[masks, width]: of each mask in a block. Or [markers, width], in `markers`' order."""
        return self.tensors["embeddings"]

    @property
    def markers(self) -> FillMarkers:
        return FillMarkers(**self.card["markers"])

    @property
    def projections(self) -> list[str]:
        return [name.removesuffix(".scale") for name in self.tensors if name.endswith(".scale")]

    @property
    def rank(self) -> int:
        return max((len(self.tensors[f"{name}.scale"]) for name in self.projections), default=0)

    def factors(self, projection: str) -> tuple[Floats, Floats]:
        """returns: down [inputs, rank], up [rank, outputs], of like magnitude for half precision"""
        down, up, scale = (self.tensors[f"{projection}.{part}"] for part in ("down", "up", "scale"))
        return down * np.sqrt(scale), up * np.sqrt(scale)[:, None]

    def in_float32(self) -> dict[str, Floats]:
        arrays = {"embeddings": self.embeddings}
        for name in self.projections:
            arrays[f"{name}.down"], arrays[f"{name}.up"] = self.factors(name)
        return arrays


class Adapters(NamedTuple):
    drafting: CausalAdapter | None = None
    filling: CausalAdapter | None = None

    @property
    def max_masks(self) -> int:
        return len(self.drafting.embeddings) if self.drafting else 0


NO_ADAPTERS = Adapters()


def read_card(path: Path) -> dict[str, Any]:
    """Reads the metadata of an adapter in any version of the format."""
    if not path.is_file():
        raise MidspanError(f"there is no adapter file at {path}")
    try:
        with safe_open(path, "np") as file:
            card: dict[str, Any] = json.loads((file.metadata() or {})[METADATA_KEY])
        version, _, _ = card["version"], card["base"], card["base_fingerprint"]
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise MidspanError(f"{path} is damaged, or was not made by `midspan train`") from error
    if version not in range(1, FORMAT_VERSION + 1):
        raise MidspanError(f"{path} needs a newer midspan: this one reads version {FORMAT_VERSION}")
    return card


def read_with_card(path: Path, base: Checkpoint) -> tuple[Arrays, dict[str, Any]]:
    card = read_card(path)
    if card["base_fingerprint"] != base.fingerprint:
        lack = f"whose weights {base.name} lacks"
        raise MidspanError(f"{path} was trained for {card['base']}, {lack}")
    return load_file(path), card


def write_with_card(path: Path, tensors: Arrays, card: dict[str, Any], base: Checkpoint) -> None:
    """Replaces `path` in one step, so that a kill leaves the old file or the new one."""
    card = card | {"base": base.name, "base_fingerprint": base.fingerprint}
    tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(save(tensors, {METADATA_KEY: json.dumps(card)}))
    partial.replace(path)


def read_adapter(
    path: Path, base: Checkpoint, projection_shapes: Mapping[str, Sequence[int]]
) -> tuple[Arrays, dict[str, Any]]:
    """Refuses an adapter that does not fit `base`. Each shape is (outputs, inputs)."""
    tensors, card = read_with_card(path, base)
    if card.get("kind") == "scorer":
        raise MidspanError(f"{path} is no adapter: name it as `scorer` in a preset file")
    is_causal = card["version"] == FORMAT_VERSION and card.get("kind") in ("drafting", "filling")
    if is_causal != base.is_causal:
        own, other = ("causal", "diffusion") if base.is_causal else ("diffusion", "causal")
        raise MidspanError(f"{base.name} is a {own} model, and {path} is for a {other} model")
    for name, (outputs, inputs) in projection_shapes.items():
        rank = len(tensors.get(f"{name}.up", ()))
        wanted: dict[str, tuple[int, ...]] = {"down": (inputs, rank), "up": (rank, outputs)}
        wanted |= {"scale": (rank,)} if is_causal else {}
        found = {part: np.shape(tensors.get(f"{name}.{part}", ())) for part in wanted}
        if found != wanted or (is_causal and "embeddings" not in tensors):
            raise MidspanError(f"{path} is not whole: nothing in it fits {name}")
    return tensors, card
