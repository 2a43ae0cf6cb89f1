"""Each kernel against its torch reference, on the very calls that real passes make."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from midspan.engine.runner.backend_config import BackendConfig
from midspan.engine.runner.batch import TOP_K
from midspan.engine.runner.graphs import GraphCapture
from midspan.kernels.suite import TORCH

TOLERANCES = {torch.float32: 1e-3, torch.float16: 3e-3, torch.bfloat16: 2e-2}
REPLAYS = 100


class KernelResult(NamedTuple):
    """Times are of a mean call, among all of that kernel's calls in one graph."""

    kernel: str
    case: str
    calls: int
    error: float
    """The largest relative distance of an output from the reference's, computed in fp32."""
    agrees: bool
    seconds: float
    reference_seconds: float


class KernelChecker:
    """Run passes, uncaptured, with its `kernels`. Then ask for the `results`."""

    def __init__(self, config: BackendConfig) -> None:
        self._checked = checked = config.kernels
        self._uses_graphs, self._tolerance = config.uses_graphs, TOLERANCES[config.dtype]
        self._calls: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._errors: dict[str, list[Tensor]] = defaultdict(list)
        checking: dict[str, Any] = {name: partial(self._call, name) for name in vars(checked)}
        self.kernels = replace(checked, **checking)

    def results(self, case: str) -> list[KernelResult]:
        """Of the calls since it was last asked."""
        results = []
        for name, calls in sorted(self._calls.items()):
            error = float(torch.stack(self._errors[name]).max())  # Unlike Python's, it keeps a NaN.
            times = (self._seconds(getattr(suite, name), calls) for suite in (self._checked, TORCH))
            agrees = error <= self._tolerance
            results.append(KernelResult(name, case, len(calls), error, agrees, *times))
        self._calls.clear()
        self._errors.clear()
        return results

    def _call(self, name: str, *arguments: Any) -> Any:
        before, copies = in_fp32(arguments), in_fp32(arguments)
        expected = getattr(TORCH, name)(*copies)
        result = getattr(self._checked, name)(*arguments)
        self._calls[name].append(arguments)
        first = TOP_K if name == "top_logprobs" else 0  # Its tokens may differ, in near ties.
        pairs = [(result[:, first:], expected[:, first:])]
        for ours, theirs, old in zip(arguments, copies, before, strict=True):
            if isinstance(old, Tensor) and not torch.equal(theirs, old):
                is_written = theirs != old
                pairs.append((ours[is_written], theirs[is_written]))
        self._errors[name] += [distance(*pair) for pair in pairs]
        return result

    def _seconds(self, kernel: Callable[..., Tensor], calls: list[tuple[Any, ...]]) -> float:
        def launch() -> Tensor:
            for arguments in calls:
                result = kernel(*arguments)
            return result

        replay = GraphCapture()(launch) if self._uses_graphs else launch
        replay().sum().item()  # Reading a number waits for the card.
        began_s = time.perf_counter()
        for _ in range(REPLAYS):
            result = replay()
        result.sum().item()
        return (time.perf_counter() - began_s) / (REPLAYS * len(calls))


def distance(ours: Tensor, theirs: Tensor) -> Tensor:
    errors = torch.where(ours == theirs, 0, ours.float() - theirs)
    return errors.norm() / theirs.float().nan_to_num(neginf=0).norm().clamp(min=1e-30)  # type: ignore[no-any-return]


def in_fp32(value: Any) -> Any:
    """A deep copy of the tensors in nested tuples."""
    if isinstance(value, Tensor):
        return value.to(torch.float32 if value.is_floating_point() else value.dtype, copy=True)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(in_fp32, value))
    return value
