"""The Triton kernels under the interpreter, usable from any test.

Triton decides at import whether it interprets, so the kernels run in a process of their own. torch
sends tensors there as shared memory, which keeps strides, alignment and writes in place.
"""

import dataclasses
import multiprocessing
import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest


@contextmanager
def interpreted_kernels():
    """Yields `TRITON` for CPU tensors. Attention in bf16 is garbage there: use fp32 or fp16."""
    pytest.importorskip("triton")
    from midspan.kernels.triton.suite import TRITON

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with (
            mock.patch.dict(os.environ, TRITON_INTERPRET="1", OMP_NUM_THREADS="1"),
            mock.patch.object(sys, "path", [*sys.path, str(Path(__file__).parents[3])]),
        ):
            pool.submit(_prepare_process).result()

        def remote(launcher):
            return lambda *arguments: pool.submit(launcher, *arguments).result()

        launchers = {name: remote(value) for name, value in vars(TRITON).items() if callable(value)}
        yield dataclasses.replace(TRITON, **launchers)


def _prepare_process():
    from triton.runtime import interpreter

    # numpy warns of overflow to infinity, which a card does in silence.
    warnings.simplefilter("ignore", RuntimeWarning)

    # Two thirds of the interpreter's time go to overflow checks whose results it ignores, and to
    # patching its language anew for each device function. In this process the patches can stay.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
    patch, patched_modules = interpreter._patch_lang, set()

    def patch_once(function):
        if function.__module__ not in patched_modules:
            patched_modules.add(function.__module__)
            patch(function)
        return SimpleNamespace(restore=lambda: None)

    interpreter._patch_lang = patch_once
