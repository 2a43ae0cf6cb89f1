"""How training runs on a device: its number format, and the size of a pass."""

from dataclasses import dataclass

import numpy as np
import torch

from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.backend_config import FIRST_AMPERE, Hardware

GPU_STEP_ROWS = 32_768
DENSE_ROWS = 1024
"""The rows of a pack without flex attention, where the cost grows with their square."""
USED_MEMORY_SHARE = 0.7


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device
    dtype: torch.dtype = torch.float32
    rows_per_pack: int = DENSE_ROWS
    packs_per_pass: int = 1
    default_step_rows: int = DENSE_ROWS
    compiles: bool = False
    """Whether attention and the loss are compiled, which flex attention needs."""

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)


def choose_config(hardware: Hardware, base: Checkpoint) -> DeviceConfig:
    device, card = hardware.best_device, hardware.card
    if card is None:
        return DeviceConfig(device)
    has_bf16 = card.capability >= FIRST_AMPERE
    dtype, compiles = (
        torch.bfloat16 if has_bf16 else torch.float32,
        has_bf16 and hardware.has_triton,
    )
    # An estimate: each projection's input and output and two rows of logits, all held twice.
    activations = sum(map(sum, base.projection_shapes.values())) + 2 * base.config["vocab_size"]
    total_bytes = torch.cuda.get_device_properties(device).total_memory
    spare_bytes = total_bytes * USED_MEMORY_SHARE - 4 * base.parameters
    pass_rows = int(min(GPU_STEP_ROWS, spare_bytes / (2 * activations * dtype.itemsize)))
    rows = next((rows for rows in (4096, 2048) if compiles and rows <= pass_rows), DENSE_ROWS)
    return DeviceConfig(device, dtype, rows, max(1, pass_rows // rows), GPU_STEP_ROWS, compiles)
