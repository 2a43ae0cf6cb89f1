"""The GPU benchmark. On a host without the command line's libraries: python -m midspan.bench.gpu"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from midspan.bench.gpu_decoding import Trial, draw_cursors, own_sources
from midspan.bench.gpu_kernels import KernelChecker, KernelResult
from midspan.bench.gpu_models import SHAPES, made_up, transformers_model
from midspan.bench.report import describe
from midspan.bench.serve_sweep import CLIENTS
from midspan.core.errors import MidspanError
from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.loading.download import fetch_checkpoint
from midspan.engine.loading.presets import causal_adapters, find_preset
from midspan.engine.models.causal_model import CausalModel
from midspan.engine.models.vocabulary import NEVER
from midspan.engine.runner.backend_config import BackendConfig, Hardware, plan_backends
from midspan.engine.runner.causal_runner import CausalRunner, Prediction, Query, Tokens, masks
from midspan.engine.runner.static import StaticBackend
from midspan.engine.runner.steps import Meter, run_alone

REPORT_VERSION = 2
CONTEXT_TOKENS = 1024
CURSORS, WARM_UP_CURSORS = 24, 4
TYPED_KEYS = 6
TREE_DRAFTS = 8
CHECKED_TOKENS = 32
MAX_DISTANCE = 0.1
DIFFUSION_MODELS = ("dcoder", "dreamon")


def predict(runner: CausalRunner, prompt: Tokens, queries: Sequence[Query]) -> list[Prediction]:
    return run_alone(runner.predict(Meter(), prompt, queries))


def typical_passes(text: Tokens, max_masks: int) -> dict[str, tuple[Tokens, list[Query]]]:
    """To be run in order, from an empty cache."""
    prompt, drafts = text[: -TREE_DRAFTS - 1], text[-TREE_DRAFTS - 1 :]
    paths = [drafts[: n + 1] for n in range(TREE_DRAFTS + 1)]
    tree = [Query(path + masks(n)) for path in paths for n in range(max_masks + 1)]
    return {
        f"prefill of {len(prompt)}": (prompt, [Query()]),
        f"tree of {len(tree)}": (prompt, tree),
        "one token": (text, [Query(text[:1])]),
    }


def check_kernels(
    builder: CausalBuilder, config: BackendConfig, text: Tokens
) -> Iterator[KernelResult]:
    device, checker = torch.device(config.device), KernelChecker(config)
    model = CausalModel(builder.checkpoint, device, config.dtype, builder.adapters)
    runner = CausalRunner(StaticBackend(model, len(text) + 256, checker.kernels), len(text))
    for case, asked in typical_passes(text, model.max_masks).items():
        predict(runner, *asked)
        yield from checker.results(case)


def time_passes(runner: CausalRunner, text: Tokens, repeats: int) -> dict[str, float]:
    """Median milliseconds, with the host's share."""
    passes = typical_passes(text, runner.backend.max_masks)
    times_ms: dict[str, list[float]] = {case: [] for case in passes}
    for _ in range(repeats):
        runner.cache.clear()
        for case, asked in passes.items():
            began_s = time.perf_counter()
            predict(runner, *asked)
            times_ms[case].append(1000 * (time.perf_counter() - began_s))
    return {case: statistics.median(samples) for case, samples in times_ms.items()}


def distance_from(peer: Any, runner: CausalRunner, kinds: list[int], text: Tokens) -> float:
    """Between our logprobs of the text's last tokens and the peer's, as a share of their spread."""
    prompt, last = text[:-CHECKED_TOKENS], text[-CHECKED_TOKENS:]
    queries = [Query(last[:index], target=token) for index, token in enumerate(last)]
    ours = torch.tensor([found.target_logprob for found in predict(runner, prompt, queries)])
    logits = peer(torch.tensor([text[:-1]], device=peer.device), logits_to_keep=len(last)).logits
    logits = logits[0].float().cpu().masked_fill(torch.tensor(kinds) == NEVER, -torch.inf)
    theirs = logits.log_softmax(-1)[range(len(last)), last]
    return float((ours - theirs).norm() / (theirs - theirs.mean()).norm())


@torch.inference_mode()
def measure(
    builder: CausalBuilder,
    config: BackendConfig,
    tokens: int = CONTEXT_TOKENS,
    cursor_counts: tuple[int, int] = (WARM_UP_CURSORS, CURSORS),
    clients: Sequence[int] = CLIENTS,
) -> dict[str, Any]:
    builder = replace(builder, preset=replace(builder.preset, prefix_tokens=tokens))
    cursors = draw_cursors(own_sources(), tokens, sum(cursor_counts))
    warm_up, timed = cursors[: cursor_counts[0]], cursors[cursor_counts[0] :]
    checkpoint = builder.checkpoint
    text = tuple(checkpoint.vocabulary.encode("".join(c.request.prefix for c in cursors))[:tokens])
    kernels = list(check_kernels(builder, config, text))

    began_s = time.perf_counter()
    runner = builder.torch_runner(config)
    load_s, peer = time.perf_counter() - began_s, transformers_model(builder, config)
    distance = distance_from(peer, runner, checkpoint.token_kinds, text)
    trial = Trial(builder, runner, peer)
    return {
        "version": REPORT_VERSION,
        "route": str(config),
        "agrees": distance <= MAX_DISTANCE and all(kernel.agrees for kernel in kernels),
        "kernels": [kernel._asdict() for kernel in kernels],
        "distance_from_transformers": distance,
        "load_s": load_s,
        "pass_ms": time_passes(runner, text, len(timed)),
        "prompt_tokens": statistics.mean(len(trial.prompt(cursor.request)) for cursor in timed),
        "completions": list(trial.timings(warm_up, timed)),
        "clients": trial.clients(config, timed, clients, TYPED_KEYS),
    }


def builder_for(model: str, has_random_weights: bool) -> CausalBuilder:
    if has_random_weights:
        if model not in SHAPES:
            raise MidspanError(f"--random-weights knows the shapes of {', '.join(SHAPES)}")
        with TemporaryDirectory() as folder:
            return made_up(SHAPES[model], own_sources().values(), Path(folder))
    preset = find_preset(model)
    checkpoint = fetch_checkpoint(preset, lambda message, fraction: None)
    if not checkpoint.is_causal:
        raise MidspanError(f"{model} is a diffusion model, and this times only causal ones")
    return CausalBuilder(checkpoint, preset, causal_adapters(preset, "auto", checkpoint))


def main(arguments: Sequence[str]) -> int:
    """Returns 1 if anything disagrees with its reference."""
    parser = argparse.ArgumentParser(
        "midspan bench gpu", description="Check and time the GPU path."
    )
    parser.add_argument(
        "--model",
        default="block-small",
        help="a causal model: a preset, a preset file, a folder or a Hugging Face id. "
        f"{' and '.join(DIFFUSION_MODELS)} stand for their shapes, with random weights",
    )
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options = parser.parse_args(arguments)
    options.random_weights |= options.model in DIFFUSION_MODELS

    hardware = Hardware.probe("cuda")
    (config, *_), problems = plan_backends(hardware, parameters=0, cache=True)
    for problem in problems:
        print(f"midspan: {problem}", file=sys.stderr)
    try:
        report = measure(builder_for(options.model, options.random_weights), config)
    except torch.OutOfMemoryError as error:
        raise MidspanError(f"the card cannot hold {options.model} and its baselines") from error
    card = hardware.card and hardware.card.name
    report |= {"card": card, "torch": torch.__version__, **vars(options)}
    print(json.dumps(report, indent=2) if options.json else "\n\n".join(describe(report)))
    return 0 if report["agrees"] else 1


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except MidspanError as error:
        sys.exit(f"midspan: {error}")
