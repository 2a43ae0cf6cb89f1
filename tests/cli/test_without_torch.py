"""The CPU path, in a Python that has every package but torch and those that need it."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

LEFT_OUT = ("torch", "functorch", "triton", "transformers")
INSTALLED_NAMES = Path(__file__).parents[2] / ".typecheck"


@pytest.fixture(scope="module")
def midspan(tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(LEFT_OUT):
            (packages / path.name).symlink_to(path)
    script = """
from midspan.engine.runner import backend_config
backend_config.may_have_gpu = lambda: True  # As on every Mac.
from midspan.cli.main import main
main()
"""
    return lambda *arguments: subprocess.run(
        [sys.executable, "-S", "-P", "-c", script, *arguments],
        env=os.environ | {"PYTHONPATH": f"{INSTALLED_NAMES}{os.pathsep}{packages}"},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.weights
def test_doctor_loads_the_default_model_and_fills_its_holes(midspan):
    result = midspan("doctor", "--model", "block-small")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "cpu, int8" in result.stdout and "3 of 3 easy holes" in result.stdout


def test_what_needs_torch_says_so_in_one_line(midspan):
    result = midspan("bench", "gpu")
    assert (result.returncode, result.stderr) == (
        1,
        "midspan: this needs torch, which is not installed\n",
    )
