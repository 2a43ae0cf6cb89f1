"""The Arm kernels, chosen, compiled and run by an arm64 Python under qemu."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.engine.runner.trees import random_adapters
from tests.engine.tiny import open_checkpoint
from tests.kernels.cpu import pass_elsewhere

TOOLS = Path(os.environ.get("MIDSPAN_TEST_TOOLS") or Path.home() / ".cache/midspan-test-tools")
PREFIX = TOOLS / "arm-python"
INSTALLED_NAMES = Path(__file__).parents[3] / ".typecheck"

pytestmark = pytest.mark.skipif(
    not (PREFIX.exists() or os.environ.get("CI")), reason=".ci/install-arm-python has not run"
)


@pytest.fixture(scope="module")
def here(tiny, tmp_path_factory):
    """The script's arguments, and its logprobs on this processor."""
    model, folder = tiny("qwen2"), tmp_path_factory.mktemp("arm")
    checkpoint = open_checkpoint(model)
    random_adapters(checkpoint).drafting.save(folder / "drafting.safetensors", checkpoint)
    arguments = model, folder / "drafting.safetensors", folder / "cache"
    return arguments, pass_elsewhere.results(*arguments)["logprobs"]


@pytest.mark.parametrize(
    ("processor", "target"),
    [("cortex-a72", "portable"), ("neoverse-n1", "arm-dotprod"), ("max,sve=off", "arm-i8mm")],
)
def test_each_processor_gets_its_kernel_and_the_same_logprobs(here, processor, target):
    arguments, expected = here
    emulator = ["qemu-aarch64-static", "-cpu", processor, "-L", "/usr/aarch64-linux-gnu"]
    output = subprocess.check_output(
        [*emulator, PREFIX / "bin/python3.11", "-P", pass_elsewhere.__file__, *arguments],
        env={"PATH": os.environ["PATH"], "PYTHONPATH": f"{PREFIX}/packages:{INSTALLED_NAMES}"},
    )
    found = json.loads(output)
    assert found["target"] == target
    np.testing.assert_allclose(found["logprobs"], expected, atol=1e-4)
