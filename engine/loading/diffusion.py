"""The sampler and the plain back end that a whole-span diffusion model gets."""

from pathlib import Path

from midspan.engine.diffusion.decoder import Sampler
from midspan.engine.diffusion.expanding import expand_and_delete
from midspan.engine.diffusion.length_search import LengthSearch, calibrated
from midspan.engine.diffusion.self_ending import slide_block
from midspan.engine.loading.presets import Preset
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.runner.backend_config import BackendConfig
from midspan.engine.runner.batch import Backend

SPARE_SLOTS = 3072
"""Beside the prefix and the suffix: for other files, the cursor's line, and one pass's rows."""


def torch_backend(
    checkpoint: Checkpoint, preset: Preset, adapter: Path | None, config: BackendConfig
) -> Backend:
    from midspan.engine.diffusion.torch_backend import TorchBackend

    slots = preset.prefix_tokens + preset.suffix_tokens + SPARE_SLOTS
    return TorchBackend(checkpoint, adapter, config.device, config.dtype, slots)


def sampler_for(checkpoint: Checkpoint, has_adapter: bool, device: str, cache: bool) -> Sampler:
    if has_adapter:
        return slide_block
    if checkpoint.markers.length == "expand":
        return expand_and_delete
    if checkpoint.markers.length == "search":
        return LengthSearch(shares_context=cache)
    return LengthSearch(calibrated, 24 if device == "cuda" else 16, shares_context=cache)
