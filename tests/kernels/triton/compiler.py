"""Compiles, without a card, exactly what a launcher would launch on one."""

import re
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest


@contextmanager
def compiled_instead_of_launched(capability):
    """Yields a list that gains a compiled kernel for each launch.

    Triton's own launch path picks the specialisation, so alignment and constants are the real ones.
    """
    triton = pytest.importorskip("triton")
    if triton.knobs.runtime.interpret:
        pytest.skip("TRITON_INTERPRET is set")
    from triton.backends.compiler import GPUTarget

    card = SimpleNamespace(
        get_current_device=lambda: f"sm_{capability}",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    launches, run = [], triton.JITFunction.run

    def compile_only(kernel, *arguments, warmup, **options):
        launches.append(run(kernel, *arguments, warmup=True, **options))

    with (
        mock.patch("triton.runtime.jit.driver", SimpleNamespace(active=card)),
        mock.patch.object(triton.JITFunction, "run", compile_only),
    ):
        yield launches


def resources(kernel, folder):
    """cuobjdump's figures for a thread, such as REG. Spilled bytes show as STACK."""
    from triton import knobs

    cubin = folder / "kernel.cubin"
    cubin.write_bytes(kernel.asm["cubin"])
    report = subprocess.check_output([knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True)
    return {name: int(value) for name, value in re.findall(r"\b([A-Z]+):(\d+)", report)}
