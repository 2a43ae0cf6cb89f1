"""The ways to run a model on this machine, fastest first. Each later one needs less to work."""

import math
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from midspan.core.errors import MidspanError

if TYPE_CHECKING:
    import torch

    from midspan.kernels.reference import Kernels

GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd", "/dev/nvgpu", "/dev/nvhost-gpu")
"""The Linux device files of NVIDIA's, WSL's, AMD's and Jetson's drivers."""
WEIGHT_BYTES = {"int8": 1, "float16": 2, "bfloat16": 2, "float32": 4}
TORCH_BYTES = 2**30
"""What torch takes for any model: its libraries on the host, or workspaces and graphs on a card."""
BYTES_PER_ROOT_PARAMETER = 32_000
"""Embeddings, the KV cache and activations grow with the width, so as the parameters' root does."""
FIRST_AMPERE = (8, 0)


@dataclass(frozen=True)
class BackendConfig:
    device: str
    precision: str = "float32"
    is_static: bool = False
    """Whether passes run on fixed buffers, as kernels and graphs need."""
    uses_triton: bool = False
    uses_graphs: bool = False

    def __str__(self) -> str:
        extras = {"Triton": self.uses_triton, "CUDA graphs": self.uses_graphs}
        used = [name for name, is_used in extras.items() if is_used]
        return ", ".join([self.device, self.precision, *used])

    def needed_bytes(self, parameters: int) -> int:
        """An estimate of the most memory that a model takes on the device, loading or running."""
        working_bytes = BYTES_PER_ROOT_PARAMETER * math.isqrt(parameters)
        library_bytes = 0 if self == NATIVE else TORCH_BYTES
        return parameters * WEIGHT_BYTES[self.precision] + working_bytes + library_bytes

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        dtype: torch.dtype = getattr(torch, self.precision)
        return dtype

    @property
    def kernels(self) -> "Kernels":
        if not self.uses_triton:
            from midspan.kernels.reference import TORCH

            return TORCH
        from midspan.kernels.triton.suite import TRITON

        return TRITON


NATIVE = BackendConfig("cpu", "int8")
"""One call for each pass, and no torch. Only Llama-like models have it."""


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    free_bytes: int


@dataclass(frozen=True)
class Hardware:
    card: Card | None
    has_mps: bool
    has_triton: bool
    """Whether it can run here. If not, and the card could use it, `problem` says why."""
    problem: str = ""

    @classmethod
    def probe(cls, device: str) -> "Hardware":
        """Asking about a card takes some of its memory, so it is left alone unless wanted."""
        if device not in ("auto", "cpu", "cuda", "mps"):
            raise MidspanError(f"unknown device {device!r}: give auto, cpu, cuda or mps")
        if device == "cpu" or (device == "auto" and not (may_have_gpu() and find_spec("torch"))):
            return cls(None, False, False)
        import torch

        card, problem, lack = None, "", what_triton_lacks()
        if device in ("auto", "cuda") and torch.cuda.is_available():
            try:
                name, capability = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
                card = Card(name, capability, torch.cuda.mem_get_info()[0])
            except RuntimeError as error:  # It is full, or another program holds it exclusively.
                problem = f"the CUDA card cannot be used: {str(error).splitlines()[0]}"
        has_mps = device in ("auto", "mps") and torch.backends.mps.is_available()
        if (device == "cuda" and not card and not problem) or (device == "mps" and not has_mps):
            raise MidspanError(
                f"torch {torch.__version__} finds no {device} device; try --device cpu"
            )
        if lack and card and card.capability >= FIRST_AMPERE:
            problem = f"torch's slower kernels are used, since {lack}"
        return cls(card, has_mps, not lack, problem)

    def memory_shortage(self, config: BackendConfig, parameters: int) -> str:
        """Why a model does not fit on `config`, or nothing if it does. MPS uses host memory."""
        if self.card and config.device == "cuda":
            owner, free_bytes = f"the {self.card.name}", self.card.free_bytes
        else:
            from midspan.engine.runner.host import host_memory  # A bare GPU host lacks psutil.

            owner, _, free_bytes = host_memory()
        if (needed_bytes := config.needed_bytes(parameters)) <= free_bytes:
            return ""
        return (
            f"on {config.device} in {config.precision}, the model needs "
            f"{needed_bytes / 2**30:.1f} GiB, and {owner} has {free_bytes / 2**30:.1f} GiB free"
        )


def may_have_gpu() -> bool:
    """Asking torch means importing it, which takes seconds and 200 MB."""
    if sys.platform == "linux":
        return any(Path(driver).exists() for driver in GPU_DRIVERS)
    return sys.platform == "darwin" or shutil.which("nvidia-smi") is not None


def what_triton_lacks() -> str:
    """Triton builds its launchers from C when they are first used. This looks where it does."""
    if not find_spec("triton"):
        return "Triton is not installed"
    if not any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"])):
        return "Triton needs a C compiler: install gcc (apt install gcc), or set CC to one"
    if not Path(sysconfig.get_path("include", "posix_prefix"), "Python.h").exists():
        package = f"python{sysconfig.get_python_version()}-dev"
        return f"Triton needs Python.h: install Python's headers (apt install {package})"
    return ""


def plan_backends(
    hardware: Hardware, parameters: int, cache: bool
) -> tuple[list[BackendConfig], list[str]]:
    """The back ends to try in turn, and why any faster one is not among them."""
    configs, problems = [], [hardware.problem] if hardware.problem else []
    if card := hardware.card:
        half = "bfloat16" if card.capability >= FIRST_AMPERE else "float16"
        if shortage := hardware.memory_shortage(BackendConfig("cuda", half), parameters):
            return [BackendConfig("cpu")], [*problems, shortage]
        if cache:
            if card.capability < FIRST_AMPERE:
                problems.append(f"the {card.name} is too old for bfloat16 and our Triton kernels")
            elif hardware.has_triton:
                configs += [
                    BackendConfig("cuda", half, True, True, graphs) for graphs in (True, False)
                ]
            configs.append(BackendConfig("cuda", half, is_static=True, uses_graphs=True))
        configs.append(BackendConfig("cuda", half))
        if not hardware.memory_shortage(BackendConfig("cuda"), parameters):
            configs.append(BackendConfig("cuda"))
    elif hardware.has_mps:
        mps = BackendConfig("mps", "bfloat16")
        if shortage := hardware.memory_shortage(mps, parameters):
            return [BackendConfig("cpu")], [*problems, shortage]
        configs.append(mps)
    return [*configs, BackendConfig("cpu")], problems
