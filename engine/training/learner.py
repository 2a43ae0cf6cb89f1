"""A drafting adapter's tensors under AdamW."""

from typing import Any

import torch

from midspan.core.errors import MidspanError
from midspan.engine.models.causal_adapter import Arrays, CausalAdapter
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama_weights import EMBEDDING

MAX_MASKS = 8
DOWN_RATE_SHARE = 0.25
"""`down` starts with columns of length 1, which the full rate would soon drown in noise."""


class Learner:
    """Its state has `live/NAME` for each tensor, and AdamW's moments, such as `exp_avg/NAME`."""

    def __init__(self, state: Arrays, device: torch.device) -> None:
        self.tensors, moments = {}, []
        for key, array in state.items():
            (kind, name), tensor = key.split("/"), torch.tensor(array, device=device)
            if kind == "live":
                self.tensors[name] = tensor.requires_grad_()
            else:
                moments.append((name, kind, tensor))
        downs = [tensor for name, tensor in self.tensors.items() if name.endswith(".down")]
        others = [tensor for name, tensor in self.tensors.items() if not name.endswith(".down")]
        groups = [{"params": downs, "share": DOWN_RATE_SHARE}, {"params": others, "share": 1.0}]
        self._adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
        for name, kind, tensor in moments:
            self._adam.state[self.tensors[name]][kind] = tensor

    def state(self) -> Arrays:
        return {
            f"{kind}/{name}": tensor.detach().cpu().numpy()
            for name, live in self.tensors.items()
            for kind, tensor in {"live": live, **self._adam.state[live]}.items()
        }

    def step(self, rate: float) -> None:
        """Applies the gradients that have built up since the last step."""
        torch.nn.utils.clip_grad_norm_(self.tensors.values(), 1.0)
        for group in self._adam.param_groups:
            group["lr"] = rate * group["share"]
        self._adam.step()
        self._adam.zero_grad()

    def adapter(self, card: dict[str, Any]) -> CausalAdapter:
        if not torch.nn.utils.get_total_norm(self.tensors.values()).isfinite():
            raise MidspanError("training diverged: try a lower --learning-rate")
        arrays = {name: tensor.detach().cpu().numpy() for name, tensor in self.tensors.items()}
        names = [name.removesuffix(".up") for name in arrays if name.endswith(".up")]
        factors = {name: (arrays[f"{name}.down"], arrays[f"{name}.up"]) for name in names}
        return CausalAdapter.quantised("drafting", arrays["embeddings"], factors, card)


def blank_state(base: Checkpoint, rank: int, seed: int) -> Arrays:
    """The factors change nothing yet, and each mask's embedding is near the average token's."""
    generator = torch.Generator().manual_seed(seed % 2**64)
    table = torch.from_numpy(base.tensors[EMBEDDING].read())
    noise = torch.randn(MAX_MASKS, table.shape[1], generator=generator)
    tensors = {"embeddings": table.mean(0) + noise * table.std() / 4}
    for name, (outputs, inputs) in base.projection_shapes.items():
        tensors[f"{name}.down"] = torch.randn(inputs, rank, generator=generator) * inputs**-0.5
        tensors[f"{name}.up"] = torch.zeros(rank, outputs)
    return {f"live/{name}": tensor.numpy() for name, tensor in tensors.items()}


def state_of(adapter: CausalAdapter) -> Arrays:
    """The factors are rescaled to be like blank ones, so that the same learning rates suit them."""
    state = {"live/embeddings": adapter.embeddings}
    for name in adapter.projections:
        down, up = adapter.factors(name)
        lengths = torch.tensor(down).norm(dim=0).clamp(min=1e-12).numpy()
        state |= {f"live/{name}.down": down / lengths, f"live/{name}.up": up * lengths[:, None]}
    return state
