"""Every kernel compiles for every supported card, as launched for the presets' shapes.

The tensors are on the meta device, so a launcher that read a value back would fail here too.
"""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from midspan.kernels.projection import LowRank, Norm, Projection
from midspan.kernels.rotary import Rotation
from midspan.kernels.tree import Sight
from tests.kernels.triton.compiler import compiled_instead_of_launched, resources
from tests.kernels.triton.inputs import projections

MAX_SHARED_BYTES = 99 * 1024
ROW_COUNTS = [1, 16, 40, 512, 2048]
SLOTS = 3000


def launch_pass(kernels, dtype, count):
    def empty(*shape, dtype=dtype):
        return torch.empty(shape, dtype=dtype, device="meta")

    sight = Sight(empty(3, count, dtype=torch.long), empty(9999, dtype=torch.long), 2048)
    for heads, kv_heads, head_dim in [(9, 3, 64), (12, 2, 128)]:
        cache = empty(2, kv_heads, SLOTS, head_dim)
        rotation = Rotation.at(sight.spans[0], 1e5, head_dim, torch.float32)
        projected = projections(heads, kv_heads, head_dim, count, dtype, "meta")
        queries = kernels.rotate_to_slots(*projected, rotation, cache, sight.spans[0])
        kernels.tree_attention(queries, cache, sight)
    for vocab in (49152, 151936):
        ranks, asked = empty(vocab).int(), empty(count, 5, dtype=torch.long)[:, 1:]
        kernels.top_logprobs(empty(count, vocab), asked, ranks, ranks, 8)
    for outputs, inputs, is_gated in [(3072, 576, True), (576, 1536, False)]:
        low_rank = LowRank(empty(inputs, 64), empty(64, outputs), empty(count).bool())
        norm, stream = (Norm(empty(576), 1e-5), None) if is_gated else (None, empty(count, 576))
        projection = Projection(norm, empty(outputs, inputs), None, low_rank, is_gated, stream)
        kernels.project(empty(count, inputs), projection)


def compile_kernels(capability, row_counts):
    with compiled_instead_of_launched(capability) as launches:
        from midspan.kernels.triton.suite import TRITON

        for count in row_counts:
            launch_pass(TRITON, torch.bfloat16, count)
    return set(launches)


@pytest.mark.parametrize("capability", [80, 86, 89, 90, 120], ids="sm_{}".format)
def test_kernels_fit_the_card(capability, tmp_path):
    compiled = compile_kernels(capability, ROW_COUNTS)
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
    every_size = compile_kernels(90, [16, 32, 48, 96, 128, 192, 384, 1024, 1536])
    assert every_size == compile_kernels(90, [16, 96, 1024])


def test_the_folder_does_not_hide_the_real_triton():
    triton = pytest.importorskip("triton")
    find = "import importlib.util; print(importlib.util.find_spec('triton').origin)"
    for folder in (Path(__file__).parents[1], Path(__file__).parents[3] / "kernels"):
        found = subprocess.check_output([sys.executable, "-c", find], cwd=folder, text=True)
        assert found.strip() == triton.__file__
