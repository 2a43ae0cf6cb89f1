"""Every kernel compiles for every supported card, as launched for the presets' shapes.

The tensors are on the meta device, so a launcher that read a value back would fail here too.
Each card is tried with one preset. With COMPILE_EVERY_CASE=1, it is tried with all.
"""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from midspan.bench.gpu_models import SHAPES
from midspan.engine.models.checkpoint import Checkpoint
from midspan.engine.models.llama import Llama
from midspan.kernels.reference import Rotation, Sight
from tests.kernels.triton.compiler import compiled_instead_of_launched, resources

MAX_SHARED_BYTES = 99 * 1024
ROW_COUNTS = [16, 48, 512, 2048]
SLOTS = 3000
EVERY_CASE = list(
    product([80, 86, 89, 90, 120], ["block-small", "code-small", "code-medium", "code-large"])
)
USUAL_CASES = [
    (80, "code-large"),
    (86, "code-small"),
    (89, "block-small"),
    (90, "code-medium"),
    (120, "code-medium"),
]


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def one_layer_of(preset):
    config = SHAPES[preset]._replace(num_hidden_layers=1)._asdict()
    config = AutoConfig.for_model("qwen2" if preset.startswith("code") else "llama", **config)
    with torch.device("meta"):
        weights = AutoModelForCausalLM.from_config(config).state_dict()
    checkpoint = Checkpoint.__new__(Checkpoint)
    checkpoint.config, checkpoint.token_kinds = config.to_dict(), []
    checkpoint.vocabulary = SimpleNamespace(ranks=[])
    checkpoint.tensors = {
        name: SimpleNamespace(shape=one.shape, read=lambda _, one=one: np.empty(one.shape, np.int8))
        for name, one in weights.items()
    }
    return Llama(checkpoint, "meta", torch.bfloat16)


def launch_pass(kernels, model, count, rank):
    sight = Sight(empty(3, count, dtype=torch.long), empty(9999, dtype=torch.long), 2048)
    rotation = Rotation.at(sight.spans[0], 1e5, model.head_dim, torch.float32)
    cache = model.empty_cache(SLOTS)[0]

    def attend(layer, queries, keys_values):
        queries = kernels.rotate_to_slots(queries, keys_values, rotation, cache, sight.spans[0])
        return kernels.tree_attention(queries, cache, sight)

    adapter = {"embeddings": empty(8, model.width)}
    for name, (outputs, inputs) in model.projection_shapes.items():
        adapter |= {f"{name}.down": empty(inputs, rank), f"{name}.up": empty(rank, outputs)}
    logits = model.logits(model.hidden(sight.spans[0], attend, adapter if rank else {}, kernels))
    ranks, asked = empty(logits.shape[1]).int(), empty(count, 5, dtype=torch.long)[:, 1:]
    kernels.top_logprobs(logits, asked, ranks, ranks, 8)


def compile_kernels(capability, preset, row_counts):
    """A drafting adapter changes the kernels. The presets with one here stand for the rest."""
    model, rank = one_layer_of(preset), {"block-small": 64, "code-small": 16}.get(preset, 0)
    with compiled_instead_of_launched(capability) as launches:
        from midspan.kernels.triton.suite import TRITON

        for count in row_counts:
            launch_pass(TRITON, model, count, rank)
    return set(launches)


@pytest.mark.parametrize(
    ("capability", "preset"), EVERY_CASE if os.environ.get("COMPILE_EVERY_CASE") else USUAL_CASES
)
def test_kernels_fit_the_card(capability, preset, tmp_path):
    compiled = compile_kernels(capability, preset, ROW_COUNTS)
    assert len({kernel.name for kernel in compiled}) == 6
    for kernel in compiled:
        used = resources(kernel, tmp_path)
        assert (used["STACK"], used["LOCAL"]) == (0, 0), f"{kernel.name} spills"
        assert kernel.metadata.shared <= MAX_SHARED_BYTES, kernel.name
        if kernel.name == "_tree_kernel":
            assert ("wgmma" if capability == 90 else "mma.sync") in kernel.asm["ptx"]
        if kernel.name in ("_tree_kernel", "_project_kernel"):
            assert "cp.async.cg" in kernel.asm["ptx"], "nothing is prefetched 16 bytes at a time"


def test_a_new_number_of_rows_compiles_nothing_new():
    every_size = compile_kernels(90, "code-medium", [16, 32, 48, 96, 128, 192, 384, 1024, 1536])
    assert every_size == compile_kernels(90, "code-medium", [16, 96, 1024])


def test_the_folder_does_not_hide_the_real_triton():
    triton = pytest.importorskip("triton")
    find = "import importlib.util; print(importlib.util.find_spec('triton').origin)"
    for folder in (Path(__file__).parents[1], Path(__file__).parents[3] / "kernels"):
        found = subprocess.check_output([sys.executable, "-c", find], cwd=folder, text=True)
        assert found.strip() == triton.__file__
