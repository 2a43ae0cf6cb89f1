"""Every kernel compiles for every supported card, as launched for the presets' shapes.

The tensors are on the meta device, so a launcher that read a value back would fail here too.
"""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.kernels.triton.compiler import compiled_instead_of_launched, resources
from tests.kernels.triton.inputs import REAL_HEADS, projections, unaligned

MAX_SHARED_BYTES = 99 * 1024
ROW_COUNTS = [1, 16, 40, 512, 2048]
SLOTS = 3000


def launch_attention(kernels, dtype, count):
    rows, extent = unaligned(torch.zeros(5, count), "meta"), unaligned((0, 0, 0), "meta")
    for heads, kv_heads, head_dim in REAL_HEADS:
        cache = torch.empty(2, kv_heads, SLOTS, head_dim, dtype=dtype, device="meta")
        projected = projections(heads, kv_heads, head_dim, count, dtype, "meta")
        queries = kernels.rotate_and_store(*projected, cache, rows, extent, 1e6)
        kernels.packed_attention(queries, cache, rows, extent, None)
        if heads == kv_heads == 12:
            kernels.packed_attention(queries, cache, rows, extent, 64)


def launch_the_rest(kernels, dtype, count):
    def empty(*shape):
        return torch.empty(shape, dtype=dtype, device="meta")

    for width in (576, 768, 896, 1536, 3584, 4096):
        for update in (None, empty(count, width)):
            kernels.add_norm(empty(count, width), update, empty(width), 1e-5, width == 768)
    for inner in (1152, 1536, 4864, 8960, 12288, 18944):
        kernels.gated(empty(count, 2 * inner), "gelu" if inner == 1152 else "silu")
    questions = unaligned(torch.zeros(6, count), "meta")
    for vocab in (49152, 50368, 126464, 151936, 152064):
        ranks = empty(vocab).int()
        choices = kernels.top_tokens(empty(count, vocab), questions, ranks, ranks)
        kernels.commit(choices, questions, questions[0])


def compile_kernels(capability, dtype, launchers, row_counts):
    with compiled_instead_of_launched(capability) as launches:
        from midspan.kernels.triton.suite import TRITON

        for launch in launchers:
            for count in row_counts:
                launch(TRITON, dtype, count)
    return set(launches)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize("capability", [80, 86, 89, 90, 120], ids="sm_{}".format)
def test_kernels_fit_the_card(capability, dtype, tmp_path):
    compiled = compile_kernels(capability, dtype, [launch_attention, launch_the_rest], ROW_COUNTS)
    assert len({kernel.name for kernel in compiled}) == 8
    for kernel in compiled:
        used = resources(kernel, tmp_path)
        assert (used["STACK"], used["LOCAL"]) == (0, 0), f"{kernel.name} spills"
        assert kernel.metadata.shared <= MAX_SHARED_BYTES, kernel.name
        if kernel.name == "_attend_kernel":
            assert ("wgmma" if capability == 90 else "mma.sync") in kernel.asm["ptx"]
            assert "cp.async.cg" in kernel.asm["ptx"], "keys are not prefetched 16 bytes at a time"


def test_fp32_attention_fits_the_smallest_shared_memory():
    compiled = compile_kernels(86, torch.float32, [launch_attention], [16])
    assert max(kernel.metadata.shared for kernel in compiled) <= MAX_SHARED_BYTES


def test_a_new_number_of_rows_compiles_nothing_new():
    arguments = 90, torch.bfloat16, [launch_attention, launch_the_rest]
    assert compile_kernels(*arguments, [16]) == compile_kernels(*arguments, [1, 2, 7, 2048])


def test_the_folder_does_not_hide_the_real_triton():
    triton = pytest.importorskip("triton")
    find = "import importlib.util; print(importlib.util.find_spec('triton').origin)"
    for folder in (Path(__file__).parents[1], Path(__file__).parents[3] / "kernels"):
        found = subprocess.check_output([sys.executable, "-c", find], cwd=folder, text=True)
        assert found.strip() == triton.__file__
