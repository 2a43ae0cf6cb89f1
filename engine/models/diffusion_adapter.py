"""The adapters of diffusion models, in version 1 of the adapter format.

Each projection has `NAME.down` [inputs, rank] and `NAME.up` [rank, outputs], in float16.
"""

from pathlib import Path

import torch
from safetensors.torch import load_file

from midspan.core.errors import MidspanError
from midspan.engine.models.causal_adapter import check_base, read_card
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama import Llama
from midspan.engine.models.modernbert import ModernBert
from midspan.kernels.projection import LowRank

FORMAT_VERSION = 1


def read_low_ranks(path: Path, base: Checkpoint, model: Llama | ModernBert) -> dict[str, LowRank]:
    """By projection, on the model's device and in its type. They act on every row."""
    check_base(path, card := read_card(path), base)
    if card["version"] != FORMAT_VERSION:
        raise MidspanError(f"{path} is for a causal model, and {base.name} is a diffusion model")
    device, dtype = model.geometry.device, model.geometry.dtype
    tensors = {name: one.to(device, dtype, copy=True) for name, one in load_file(path).items()}
    low_ranks, every_row = {}, torch.ones(1, dtype=torch.bool, device=device)
    for name, weight in model.weights.items():
        down, up = tensors.get(f"{name}.down"), tensors.get(f"{name}.up")
        if down is None or up is None or (up.shape[-1], len(down)) != weight.shape:
            raise MidspanError(f"{path} is not whole: nothing in it fits {name}")
        low_ranks[name] = LowRank(down, up, every_row)
    return low_ranks
