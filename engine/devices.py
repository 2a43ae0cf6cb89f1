"""Choosing where the model runs."""

import torch

from midspan.core.errors import MidspanError


def choose_device(name: str) -> torch.device:
    """`name` is cpu, cuda, mps or auto."""
    available = {
        "cuda": torch.cuda.is_available(),
        "mps": torch.backends.mps.is_available(),
        "cpu": True,
    }
    if name == "auto":
        name = next(kind for kind, is_there in available.items() if is_there)
    if not available.get(name):
        raise MidspanError(f"torch {torch.__version__} finds no {name} device; try --device cpu")
    return torch.device(name)
