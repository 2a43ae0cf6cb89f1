"""An adapter's tensors under AdamW, and saving them so that a killed run can go on."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from midspan.core.errors import MidspanError
from midspan.engine.models.causal_adapter import (
    METADATA_KEY,
    CausalAdapter,
    check_base,
    read_card,
)
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama_weights import EMBEDDING, LlamaWeights

MAX_MASKS = 8
DOWN_RATE_SHARE = 0.25
"""`down` starts with columns of length 1, which the full rate would soon drown in noise."""
OPTIMISER_STATE = ("step", "exp_avg", "exp_avg_sq")


class Learner:
    def __init__(self, start: Mapping[str, Tensor], device: torch.device) -> None:
        self.tensors = {name: t.to(device, copy=True).requires_grad_() for name, t in start.items()}
        downs = [tensor for name, tensor in self.tensors.items() if name.endswith(".down")]
        others = [tensor for name, tensor in self.tensors.items() if not name.endswith(".down")]
        groups = [{"params": downs, "share": DOWN_RATE_SHARE}, {"params": others, "share": 1.0}]
        self._optimiser = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), weight_decay=0.01, fused=True
        )

    def step(self, rate: float) -> None:
        """Applies the gradients that have built up since the last step."""
        torch.nn.utils.clip_grad_norm_(self.tensors.values(), 1.0)
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group["share"]
        self._optimiser.step()
        self._optimiser.zero_grad()

    def adapter(self, card: Mapping[str, Any]) -> CausalAdapter:
        if not torch.nn.utils.get_total_norm(self.tensors.values()).isfinite():
            raise MidspanError("training diverged: try a lower --learning-rate")
        arrays = {name: tensor.detach().cpu().numpy() for name, tensor in self.tensors.items()}
        names = [name.removesuffix(".up") for name in arrays if name.endswith(".up")]
        factors = {name: (arrays[f"{name}.down"], arrays[f"{name}.up"]) for name in names}
        return CausalAdapter.quantised("drafting", arrays["embeddings"], factors, card)

    def save_state(self, path: Path, base: Checkpoint, notes: dict[str, Any]) -> None:
        tensors = {f"live/{name}": tensor for name, tensor in self.tensors.items()}
        for name, tensor in self.tensors.items():
            tensors |= {f"{key}/{name}": t for key, t in self._optimiser.state[tensor].items()}
        card = {"version": 1, "base": base.name, "base_fingerprint": base.fingerprint}
        on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        partial = path.with_name(f"{path.name}.partial")
        partial.write_bytes(save(on_cpu, {METADATA_KEY: json.dumps(card | {"notes": notes})}))
        partial.replace(path)

    @classmethod
    def from_state(
        cls, path: Path, base: Checkpoint, device: torch.device
    ) -> tuple["Learner", dict[str, Any]]:
        """The learner and notes that `save_state` wrote."""
        card = read_card(path)
        check_base(path, card, base)
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
        names = [name.removeprefix("live/") for name in tensors if name.startswith("live/")]
        learner = cls({name: tensors[f"live/{name}"] for name in names}, device)
        for name, tensor in learner.tensors.items():
            stored = (key for key in OPTIMISER_STATE if f"{key}/{name}" in tensors)
            learner._optimiser.state[tensor] = {
                k: tensors[f"{k}/{name}"].to(device) for k in stored
            }
        return learner, card["notes"]


def blank_tensors(base: Checkpoint, rank: int, seed: int) -> dict[str, Tensor]:
    """The factors change nothing yet, and each mask's embedding is near the average token's."""
    generator = torch.Generator().manual_seed(seed % 2**64)
    table = torch.from_numpy(LlamaWeights(base)[EMBEDDING])
    noise = torch.randn(MAX_MASKS, table.shape[1], generator=generator)
    tensors = {"embeddings": table.mean(0) + noise * table.std() / 4}
    for name, (outputs, inputs) in base.projection_shapes.items():
        tensors[f"{name}.down"] = torch.randn(inputs, rank, generator=generator) * inputs**-0.5
        tensors[f"{name}.up"] = torch.zeros(rank, outputs)
    return tensors


def trained_tensors(adapter: CausalAdapter) -> dict[str, Tensor]:
    """They are rescaled to be like blank ones, so that the same learning rates suit them."""
    tensors = {"embeddings": torch.tensor(adapter.embeddings)}
    for name in adapter.projections:
        down, up = map(torch.tensor, adapter.factors(name))
        lengths = down.norm(dim=0).clamp(min=1e-12)
        tensors |= {f"{name}.down": down / lengths, f"{name}.up": up * lengths[:, None]}
    return tensors
