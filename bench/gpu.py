"""The GPU benchmark. On a host without the command line's libraries: python -m midspan.bench.gpu"""

import argparse
import json
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch

from midspan.bench.gpu_checks import check_kernels, distance_from
from midspan.bench.gpu_decoding import (
    own_holes,
    own_sources,
    prompt_for,
    time_clients,
    time_completions,
)
from midspan.bench.gpu_models import SHAPES, made_up, transformers_model
from midspan.bench.passes import time_passes, typical_passes
from midspan.bench.report import describe
from midspan.bench.serve_sweep import CLIENTS
from midspan.core.errors import MidspanError
from midspan.core.estimates import Figures
from midspan.engine.decoding.pipeline import Pipeline
from midspan.engine.loading.causal import CausalBuilder
from midspan.engine.loading.download import fetch_checkpoint
from midspan.engine.loading.presets import causal_adapters, find_preset
from midspan.engine.runner.backend_config import BackendConfig, Hardware, plan_backends

REPORT_VERSION = 2
CONTEXT_TOKENS = 1024
HOLES, WARM_UP_HOLES = 24, 4
MAX_DISTANCE = 0.1
DIFFUSION_MODELS = ("dcoder", "dreamon")


@torch.inference_mode()
def measure(
    builder: CausalBuilder,
    config: BackendConfig,
    tokens: int = CONTEXT_TOKENS,
    clients: Sequence[int] = CLIENTS,
) -> Figures:
    builder = replace(builder, preset=replace(builder.preset, prefix_tokens=tokens))
    checkpoint, holes = builder.checkpoint, own_holes(tokens, WARM_UP_HOLES + HOLES)
    text = tuple(checkpoint.vocabulary.encode("".join(hole.prompt for hole in holes))[:tokens])
    kernels = list(check_kernels(builder, config, text))

    began_s = time.perf_counter()
    runner = builder.torch_runner(config)
    load_s, peer = time.perf_counter() - began_s, transformers_model(builder, config)
    distance = distance_from(peer, runner, checkpoint.token_kinds, text)
    passes = time_passes(runner, typical_passes(text, runner.backend.max_masks), HOLES)
    pipeline = Pipeline(builder.decoder(runner), lambda text, language: 0)  # No parser is needed.
    return {
        "version": REPORT_VERSION,
        "route": str(config),
        "agrees": distance <= MAX_DISTANCE and all(kernel["agrees"] for kernel in kernels),
        "kernels": kernels,
        "distance_from_transformers": distance,
        "load_s": load_s,
        "pass_ms": {name: times["with_host_ms"] for name, times in passes.items()},
        "prompt_tokens": fmean(len(prompt_for(pipeline, hole)) for hole in holes),
        "completions": list(time_completions(pipeline, peer, holes, WARM_UP_HOLES)),
        "clients": time_clients(pipeline, config, holes[WARM_UP_HOLES:], clients),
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

    if not torch.cuda.is_available():
        raise MidspanError(f"torch {torch.__version__} finds no cuda device; try `bench cpu`")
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
