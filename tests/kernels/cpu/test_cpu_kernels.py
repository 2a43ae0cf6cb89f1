import ctypes
import threading

import numpy as np
import pytest
from llvmlite import ir

from midspan.kernels.cpu.builder import F32, I64, Code, array, pointer, record
from midspan.kernels.cpu.compiler import Forward, Processor, optimised
from midspan.kernels.cpu.forward import ENTRY, define_forward
from midspan.kernels.cpu.layout import ACTIVATIONS, GROUP, Shape, matrix
from midspan.kernels.cpu.maths import exp, log
from midspan.kernels.cpu.matmul import Multiply
from midspan.kernels.cpu.quantise import pack_weights, store_activations
from midspan.kernels.cpu.targets import Target
from midspan.kernels.cpu.team import Team, define_share

HOST = Processor.host()
X86, ARM = "x86_64-unknown-linux-gnu", "arm64-apple-darwin"
CHANNELS = np.arange(GROUP)
HADAMARD = np.where(np.bitwise_count(CHANNELS[:, None] & CHANNELS) % 2, -1.0, 1.0)


def linked(module):
    machine = HOST.machine()
    return Forward(machine.emit_object(optimised(module, machine)))


def entry(module, job):
    return Code(module, ENTRY, pointer(job), I64, I64)


@pytest.mark.parametrize(
    ("processor", "name", "instruction"),
    [
        (Processor(X86, "haswell", "+avx2,+fma,-avxvnni"), "avx2", "vpmaddubsw"),
        (Processor(X86, "skylake-avx512", "+avx2,+fma,+avx512vl,+avx512bw"), "avx512", "zmm"),
        (Processor(X86, "alderlake", "+avx2,+fma,+avxvnni"), "avx-vnni", "{vex}\tvpdpbusd"),
        (
            Processor(
                "x86_64-pc-windows-msvc", "znver4", "+avx2,+fma,+avx512vl,+avx512bw,+avx512vnni"
            ),
            "avx512-vnni",
            "{1to16}",
        ),
        (Processor(ARM, "apple-m1", ""), "arm-dotprod", "sdot"),
        (Processor("aarch64-pc-windows-msvc", "generic", "+dotprod,+i8mm"), "arm-i8mm", "usmmla"),
        (Processor(X86, "x86-64", "+sse2"), "portable", "pmaddwd"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_processor_gets_its_instructions_and_needs_no_library(processor, name, instruction):
    shape = Shape(2, 96, 64, 4, 2, 128, 512, 1e-5, True, ("qkv",), sinks=3, rank=32)
    target, machine, module = processor.targets[0], processor.machine(), ir.Module()
    define_forward(module, shape, target)
    assembly = machine.emit_assembly(optimised(module, machine))
    assert target.name == name
    assert instruction in assembly
    assert not any(
        symbol in assembly for symbol in ("memset", "memcpy", "bzero", "chkstk", "sqrtf")
    )


@pytest.mark.parametrize("target", HOST.targets, ids=lambda target: target.name)
def test_products_neither_saturate_nor_overflow(target):
    """Rows that line up with the weights after the turn make the largest 16-bit sums."""
    rows, groups, random = 32, 3, np.random.default_rng(0)
    job = record(
        weights=matrix(rows, groups * GROUP),
        inputs=array(F32, rows, groups, GROUP),
        rounded=array(ACTIVATIONS, groups, rows),
        out=array(F32, rows, rows),
    )
    module = ir.Module()
    multiply = Multiply(module, target)
    with entry(module, job) as code:
        place, count, _ = code.arguments
        with code.range(count) as row, code.range(groups) as group:
            x = place.inputs[row][group].load(GROUP)
            store_activations(target, x, place.rounded[group][row])
        outputs = code.value(0, I64), code.value(rows, I64)
        multiply(code, place.weights, outputs, place.rounded[0][0], rows, count, place.out[0])
    kernel = linked(module)

    signs = np.where(
        np.arange(rows)[:, None, None] % 2, 1, random.choice([-1, 1], (rows, groups, 1))
    )
    turned = (signs * (np.arange(rows)[:, None, None] >= CHANNELS)).astype(np.float32)
    turned[-4:] = random.normal(size=(4, groups, GROUP))
    turned[5] = 0
    weights = (turned @ HADAMARD).reshape(rows, -1).astype(np.float32)
    norms = np.linalg.norm(weights, axis=1)
    for count in (*range(1, 14), rows):
        data = np.zeros(1, job)
        pack_weights(weights, data[0]["weights"])
        data["inputs"] = weights.reshape(rows, groups, GROUP)
        kernel(data.ctypes.data, count, 0)
        errors = np.abs(data["out"][0] - weights @ weights.T)
        assert (errors <= 0.02 * np.outer(norms, norms) + 1e-6)[:count].all()
        assert not data["out"][0, count:].any()


@pytest.mark.parametrize(
    ("function", "reference", "inputs"),
    [
        (exp, np.exp, [*np.linspace(-59, 60, 62), -61, -np.inf]),
        (log, np.log, np.logspace(0, 6, 64)),
    ],
    ids=["exp", "log"],
)
def test_a_function_agrees_with_numpys(function, reference, inputs):
    module, inputs = ir.Module(), np.array(inputs, np.float32)
    with entry(module, array(F32, len(inputs))) as code:
        code.arguments[0].store(function(code.arguments[0].load(len(inputs))))
    outputs = inputs.copy()
    linked(module)(outputs.ctypes.data, 0, 0)
    np.testing.assert_allclose(outputs, reference(inputs), rtol=2e-5, atol=1e-26)


@pytest.fixture
def one_phase():
    """A pass of ten tasks for three threads. Each task counts its runs."""
    job = record(threads=I64, phases=I64, rows=I64, counters=pointer(I64), runs=array(I64, 10))
    module = ir.Module()
    with Code(module, "task", pointer(job), I64, I64, I64) as task:
        task.arguments[0].runs[task.arguments[3]].fetch_add(1)
    share = define_share(module, "share", job, Target(), task)
    with entry(module, job) as code:
        place, thread, awaited = code.arguments
        with code.when(code.call(share, place, thread, 1, awaited, 10, 0) > 0):
            code.finish(1)
    kernel, counters = linked(module), (ctypes.c_int64 * 4)()
    data = np.array([(3, 1, 0, ctypes.addressof(counters), 0)], job)
    # A worker that wakes after the test still adds to the counters.
    return (lambda *turn, _=counters: kernel(data.ctypes.data, *turn)), counters, data["runs"][0]


def test_a_pass_does_not_wait_for_threads_that_never_come(one_phase):
    work, _, runs = one_phase
    is_over = threading.Event()

    def late_work(thread, awaited):
        if thread:
            is_over.wait()
        return work(thread, awaited)

    Team().run(late_work, 3)
    is_over.set()
    assert work(1, 0) == 0
    assert runs.tolist() == [1] * 10


def test_a_thread_stops_spinning_for_a_task_that_has_stalled(one_phase):
    work, counters, runs = one_phase
    counters[1] = 1  # The second thread has begun its first task.
    assert work(0, 0) == work(0, 1) == 1
    assert runs.tolist() == [1, 1, 1, 0, 1, 1, 1, 1, 1, 1]
    counters[3] += 1
    assert work(0, 1) == 0
