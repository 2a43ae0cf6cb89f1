"""From the kernels' Python to machine code in this process."""

import ctypes
import platform
import sys
from typing import Any, NamedTuple, Self

from llvmlite import binding as llvm
from llvmlite import ir

from midspan.kernels.cpu.forward import ENTRY, define_forward
from midspan.kernels.cpu.layout import Shape
from midspan.kernels.cpu.targets import TARGETS, Target

AT_HWCAP, AT_HWCAP2 = 16, 26
ARM_FEATURE_BITS = {"dotprod": (AT_HWCAP, 20), "i8mm": (AT_HWCAP2, 13)}
"""Where Linux reports them. LLVM does not look."""


class Processor(NamedTuple):
    triple: str
    name: str
    features: str
    """As LLVM spells them: `+avx2,-avx512f`."""

    @classmethod
    def host(cls) -> Self:
        try:
            features = llvm.get_host_cpu_features()
        except RuntimeError:  # On some systems LLVM knows only the processor's name.
            features = llvm.FeatureMap()
        if (sys.platform, platform.machine()) == ("linux", "aarch64"):
            for name, (entry, bit) in ARM_FEATURE_BITS.items():
                features[name] = bool(ctypes.CDLL(None).getauxval(entry) >> bit & 1)
        return cls(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten())

    @property
    def targets(self) -> list[Target]:
        """Those that it can run, fastest first."""
        features = {one[1:] for one in self.features.split(",") if one.startswith("+")}
        if self.name.startswith("apple-m"):
            features.add("dotprod")
        return [target for target in TARGETS if features.issuperset(target.features)]

    def machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple(self.triple)
        return target.create_target_machine(self.name, self.features, opt=2, jit=True)


def optimised(source: Any, machine: Any) -> Any:
    source.triple, source.data_layout = machine.triple, str(machine.target_data)
    module = llvm.parse_assembly(str(source))
    module.verify()
    # The kernels are vectorised and unrolled as written, so a few passes are enough.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def compile_forward(shape: Shape, target: Target, processor: Processor) -> bytes:
    """returns: an object file"""
    machine, source = processor.machine(), ir.Module()
    define_forward(source, shape, target)
    return bytes(machine.emit_object(optimised(source, machine)))


class Forward:
    """An object file, linked into this process. ctypes releases the GIL while it runs."""

    def __init__(self, object_file: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), Processor.host().machine()
        )
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        self._engine.finalize_object()
        signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.c_int64] * 2)
        self._function = signature(self._engine.get_function_address(ENTRY))

    def __call__(self, job_address: int, thread: int, awaited: int) -> int:
        return int(self._function(job_address, thread, awaited))
