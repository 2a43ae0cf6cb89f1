"""Which forms of the linear layer work on this CPU, and how fast each is."""

import time
from collections.abc import Mapping, Sequence

import torch

from midspan.kernels.linear import PACKERS, Packer, plain

WORKLOAD_ROWS = (8, 12, 12, 16, 16, 96)
"""A typical answer: a few small passes, and its share of the context passes."""
TIMED_BYTES = 80 * 2**20
"""Enough weights to overflow a CPU's caches, as the whole model does."""
REPEATS = 3


def works(pack: Packer) -> bool:
    """Whether this build of torch has the form's back end, and it computes the right thing."""
    generator = torch.Generator().manual_seed(0)
    weight, rows = torch.randn(2, 64, 64, generator=generator)
    expected = plain(weight, None)(rows)
    try:
        error = pack(weight, None)(rows) - expected
    except (RuntimeError, AttributeError):
        return False
    return bool(error.norm() < 0.05 * expected.norm())


def time_forms(
    shapes: Sequence[tuple[int, int]], packers: Mapping[str, Packer] = PACKERS
) -> dict[str, float]:
    """Seconds for the workload, fastest first. shapes: (outputs, inputs) of a model's weights."""
    weights: list[torch.Tensor] = []
    for shape in shapes:
        if sum(weight.nbytes for weight in weights) < TIMED_BYTES:
            weights.append(torch.full(shape, 0.01))
    inputs = [[torch.ones(rows, weight.shape[1]) for weight in weights] for rows in WORKLOAD_ROWS]
    forms = {
        name: [pack(weight, None) for weight in weights]
        for name, pack in packers.items()
        if works(pack)
    }

    seconds = dict.fromkeys(forms, float("inf"))
    for _ in range(REPEATS):  # Taking turns spreads a burst of other work over all the forms.
        for name, linears in forms.items():
            began = time.perf_counter()
            for pass_inputs in inputs:
                for linear, rows in zip(linears, pass_inputs, strict=True):
                    linear(rows)
            seconds[name] = min(seconds[name], time.perf_counter() - began)
    return dict(sorted(seconds.items(), key=lambda item: item[1]))
