"""Each kernel against its torch reference, and a whole pass against transformers'."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from midspan.bench.passes import typical_passes
from midspan.core.estimates import Figures
from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.models.llama import Llama
from midspan.engine.models.vocabulary import NEVER
from midspan.engine.runner.backend_config import BackendConfig
from midspan.engine.runner.batch import TOP_K
from midspan.engine.runner.causal_runner import CausalRunner, Query, Tokens
from midspan.engine.runner.graphs import GraphCapture
from midspan.engine.runner.static import StaticBackend
from midspan.engine.runner.steps import Meter, run_alone
from midspan.kernels.reference import TORCH

TOLERANCES = {torch.float32: 1e-3, torch.float16: 3e-3, torch.bfloat16: 2e-2}
REPLAYS = 100
CHECKED_TOKENS = 32


def check_kernels(builder: CausalBuilder, config: BackendConfig, text: Tokens) -> Iterator[Figures]:
    """Repeats real passes' calls in fp32 torch. `error` is the largest relative difference."""
    calls: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    errors: dict[str, list[Tensor]] = defaultdict(list)

    def checked(name: str, *arguments: Any) -> Any:
        before, copies = in_fp32(arguments), in_fp32(arguments)
        expected = getattr(TORCH, name)(*copies)
        result = getattr(config.kernels, name)(*arguments)
        calls[name].append(arguments)
        first = TOP_K if name == "top_logprobs" else 0  # Its tokens may differ, in near ties.
        errors[name].append(distance(result[:, first:], expected[:, first:]))
        for ours, theirs, old in zip(arguments, copies, before, strict=True):
            if isinstance(old, Tensor) and not torch.equal(theirs, old):
                is_written = theirs != old
                errors[name].append(distance(ours[is_written], theirs[is_written]))
        return result

    checking: dict[str, Any] = {name: partial(checked, name) for name in vars(config.kernels)}
    device = torch.device(config.device)
    model = Llama(builder.checkpoint, device, config.dtype, builder.adapters)
    backend = StaticBackend(model, len(text) + 256, replace(config.kernels, **checking))
    runner = CausalRunner(backend, len(text))
    for case, asked in typical_passes(text, model.max_masks).items():
        run_alone(runner.predict(Meter(), *asked))
        for name in sorted(calls):
            error = float(torch.stack(errors.pop(name)).max())  # Unlike Python's, it keeps a NaN.
            made = calls.pop(name)
            yield {
                "kernel": name,
                "case": case,
                "calls": len(made),
                "error": error,
                "agrees": error <= TOLERANCES[config.dtype],
                "seconds": call_seconds(getattr(config.kernels, name), made, config),
                "reference_seconds": call_seconds(getattr(TORCH, name), made, config),
            }


def call_seconds(
    kernel: Callable[..., Tensor], calls: list[tuple[Any, ...]], config: BackendConfig
) -> float:
    """The time of a mean call, when all of them are in one graph."""

    def launch() -> Tensor:
        for arguments in calls:
            result = kernel(*arguments)
        return result

    replay = GraphCapture()(launch) if config.uses_graphs else launch
    replay().sum().item()  # Reading a number waits for the card.
    began_s = time.perf_counter()
    for _ in range(REPLAYS):
        result = replay()
    result.sum().item()
    return (time.perf_counter() - began_s) / (REPLAYS * len(calls))


def distance_from(peer: Any, runner: CausalRunner, kinds: list[int], text: Tokens) -> float:
    """How far our logprobs of the last tokens are from the peer's, relative to their spread."""
    prompt, last = text[:-CHECKED_TOKENS], text[-CHECKED_TOKENS:]
    queries = [Query(last[:index], target=token) for index, token in enumerate(last)]
    predictions = run_alone(runner.predict(Meter(), prompt, queries))
    ours = torch.tensor([found.target_logprob for found in predictions])
    logits = peer(torch.tensor([text[:-1]], device=peer.device), logits_to_keep=len(last)).logits
    logits = logits[0].float().cpu().masked_fill(torch.tensor(kinds) == NEVER, -torch.inf)
    theirs = logits.log_softmax(-1)[range(len(last)), last]
    return float((ours - theirs).norm() / (theirs - theirs.mean()).norm())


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
