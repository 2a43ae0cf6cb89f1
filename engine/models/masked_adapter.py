"""Low-rank adapters, which teach a masked model to end its own span, and their file format."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from midspan.core.errors import MidspanError
from midspan.engine.models.causal_adapter import METADATA_KEY, check_base, read_card
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.model import Model

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Adapter:
    """Adds `inputs @ down @ up` to each projection, for the hole's rows only."""

    tensors: dict[str, Tensor]
    """`NAME.down`: [inputs, rank] and `NAME.up`: [rank, outputs]."""
    card: dict[str, Any] = field(default_factory=dict)
    """The base model, and how far training went."""

    def __call__(self, name: str, inputs: Tensor, outputs: Tensor) -> Tensor:
        return outputs.addmm_(inputs @ self.tensors[f"{name}.down"], self.tensors[f"{name}.up"])

    @classmethod
    def blank(cls, model: Model, rank: int, seed: int) -> Self:
        """An adapter that changes nothing yet."""
        generator = torch.Generator().manual_seed(seed % 2**64)
        tensors = {}
        for name, (outputs, inputs) in model.projection_shapes.items():
            tensors[f"{name}.down"] = torch.randn(inputs, rank, generator=generator) * inputs**-0.5
            tensors[f"{name}.up"] = torch.zeros(rank, outputs)
        return cls({name: tensor.to(model.geometry.device) for name, tensor in tensors.items()})

    @classmethod
    def read(cls, path: Path, base: Checkpoint) -> Self:
        return cls(*read_tensors(path, base))

    def fitted_to(self, model: Model) -> "Adapter":
        """This adapter on the model's device and in its type."""
        for name, (outputs, inputs) in model.projection_shapes.items():
            down, up = (self.tensors.get(f"{name}.{part}") for part in ("down", "up"))
            if down is None or up is None or (len(down), up.shape[-1]) != (inputs, outputs):
                raise MidspanError(f"the adapter is not whole: nothing in it fits {name}")
        device, dtype = model.geometry.device, model.geometry.dtype
        return Adapter({name: t.to(device, dtype) for name, t in self.tensors.items()}, self.card)

    def save(self, path: Path, base: Checkpoint) -> None:
        write_tensors(path, {name: t.half() for name, t in self.tensors.items()}, self.card, base)


def read_tensors(path: Path, base: Checkpoint) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and card of a file that was made for `base`."""
    card = read_card(path)
    check_base(path, card, base)
    if card["version"] != FORMAT_VERSION:
        raise MidspanError(f"{path} is for a causal model, and {base.name} is used as a masked one")
    return {name: tensor.clone() for name, tensor in load_file(path).items()}, card


def write_tensors(
    path: Path, tensors: dict[str, Tensor], card: dict[str, Any], base: Checkpoint
) -> None:
    """Replace `path` in one step, so that a kill leaves the old file or the new one."""
    card = card | {
        "version": FORMAT_VERSION,
        "base": base.name,
        "base_fingerprint": base.fingerprint,
    }
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    partial = path.with_name(f"{path.name}.partial")
    partial.write_bytes(save(on_cpu, {METADATA_KEY: json.dumps(card)}))
    partial.replace(path)
