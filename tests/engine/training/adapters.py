import torch

from midspan.engine.models.causal_adapter import CausalAdapter, FillMarkers
from midspan.engine.training.learner import blank_state


def random_adapter(base, kind):
    generator = torch.Generator().manual_seed(len(kind))
    noisy = {
        name.removeprefix("live/"): (
            torch.tensor(tensor) + 0.1 * torch.randn(tensor.shape, generator=generator)
        ).numpy()
        for name, tensor in blank_state(base, rank=4, seed=0).items()
    }
    factors = {
        name: (noisy[f"{name}.down"], noisy[f"{name}.up"]) for name in base.projection_shapes
    }
    markers = FillMarkers(*sorted(base.vocabulary.textless_ids)[-len(FillMarkers._fields) :])
    return CausalAdapter.quantised(
        kind, noisy["embeddings"], factors, {"markers": markers._asdict()}
    )
