"""Training an adapter, for a model of any kind."""

from collections.abc import Iterator

import torch

from midspan.core.completion import Progress
from midspan.core.errors import MidspanError
from midspan.engine.loading.checkpoints import fetch_checkpoint
from midspan.engine.loading.presets import AUTOMATIC, find_preset, model_for_adapter
from midspan.engine.training.causal import run as causal
from midspan.engine.training.plan import Plan
from midspan.engine.training.report import Report


def train(plan: Plan, progress: Progress) -> Iterator[Report]:
    """Report after every step. The last report's `latest` scores the adapter that was written."""
    preset = find_preset(model_for_adapter(plan.adapter) if plan.model == AUTOMATIC else plan.model)
    progress(f"Finding {preset.name}", None)
    base = fetch_checkpoint(preset, progress, plan.agrees_to)
    if base.markers.length != "causal":
        raise MidspanError(
            f"{preset.name} is a masked model, and only causal models can be trained now. Its "
            "adapters still load. Use --model block-small, or train it with midspan 0.1.0"
        )
    plan.check_flags(preset.name)
    threads = torch.get_num_threads()
    torch.set_num_threads(plan.threads or threads)
    try:
        yield from causal.train(plan, preset, base, progress)
    except torch.OutOfMemoryError as error:
        raise MidspanError(
            f"the card has too little free memory to train {preset.name}: close other programs"
        ) from error
    finally:
        torch.set_num_threads(threads)
